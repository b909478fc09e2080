"""Train a small Transformer to translate.

python examples/translate.py                  on a corpus that it makes up
python examples/translate.py SOURCE TARGET    on two files, aligned by line
"""

import random
import tempfile
from pathlib import Path

import keras
import numpy as np
from absl import app, flags
from keras import layers

import tfseq

MAX_TOKENS = 40
VOCAB_SIZE = 4000
WIDTH = 64
INPUTS = ("source_text_ids", "target_input_ids")
TEACHER_FORCING = (INPUTS, "target_label_ids", "target_label_weights")


def made_up_pairs(count):
    """English, and a Spanish in which adjectives follow their nouns and agree with them."""
    rng = random.Random(0)
    nouns = {"cat": "gato", "dog": "perro", "duck": "pato", "bear": "oso", "monkey": "mono"}
    nouns |= {"cow": "vaca", "goat": "cabra", "frog": "rana", "sheep": "oveja", "bee": "abeja"}
    adjectives = {"red": "roj", "white": "blanc", "old": "viej", "small": "pequeñ", "slow": "lent"}
    verbs = {"sees": "ve", "follows": "sigue", "greets": "saluda", "calls": "llama", "hears": "oye"}

    def phrase():
        noun, adjective = rng.choice(list(nouns)), rng.choice([None, *adjectives])
        ending = nouns[noun][-1]
        translated = f"{'el' if ending == 'o' else 'la'} {nouns[noun]}"
        if adjective is None:
            return f"the {noun}", translated
        return f"the {adjective} {noun}", f"{translated} {adjectives[adjective]}{ending}"

    pairs = {}
    while len(pairs) < count:
        parts = [phrase(), rng.choice(list(verbs.items())), phrase()]
        if rng.random() < 0.5:
            parts += [("and", "y"), phrase()]
        source, target = map(" ".join, zip(*parts, strict=True))
        pairs[source] = target
    return [(f"{source}\n".encode(), f"{target}\n".encode()) for source, target in pairs.items()]


def read_pairs(source, target):
    """The lines of two files, side by side and as bytes."""
    counts = [tfseq.count_file_lines(path) for path in (source, target)]
    if counts[0] != counts[1] or counts[0] < 10:
        raise tfseq.DataError(f"Need equally many lines, at least 10; the files have {counts}")
    with source.open("rb") as source_lines, target.open("rb") as target_lines:
        return list(zip(source_lines, target_lines, strict=True))


def write_splits(pairs, folder):
    """Hold every tenth pair out, and make the vocabularies from the rest."""
    train = [pair for number, pair in enumerate(pairs) if number % 10 != 9]
    splits = {"train": train, "val": pairs[9::10]}
    for column, side in enumerate(("source", "target")):
        for split, rows in splits.items():
            (folder / f"{split}.{side}").write_bytes(b"".join(row[column] for row in rows))
        words = tfseq.make_vocab(folder / f"train.{side}", VOCAB_SIZE)
        lines = [f"{word}\n" for word in words if word not in ("<PAD>", "<BOS>", "<EOS>", "<UNK>")]
        (folder / f"vocab.{side}").write_text("".join(lines), "utf-8")


def paired_data(folder, split):
    sides = {
        f"{side}_dataset": {
            "files": folder / f"{split}.{side}",
            "vocab_file": folder / f"vocab.{side}",
            "delimiter": None,  # any whitespace, as make_vocab splits
            "max_seq_length": MAX_TOKENS,
        }
        for side in ("source", "target")
    }
    return tfseq.PairedTextData(
        {**sides, "batch_size": 32, "bucket_boundaries": [10, 20], "seed": 0}
    )


class Embed(layers.Layer):
    """Tokens and their positions. Id 0 is masked."""

    def __init__(self, vocab_size):
        super().__init__()
        self.tokens = layers.Embedding(vocab_size, WIDTH)
        self.positions = layers.Embedding(MAX_TOKENS + 2, WIDTH)

    def build(self, shape):
        self.tokens.build(shape)
        self.positions.build(shape)

    def call(self, ids):
        return self.tokens(ids) + self.positions(keras.ops.cumsum(keras.ops.ones_like(ids), 1) - 1)

    def compute_mask(self, ids, mask=None):
        return keras.ops.not_equal(ids, 0)


def attend(x, memory, causal=False):
    attended = layers.MultiHeadAttention(4, WIDTH // 4)(x, memory, use_causal_mask=causal)
    return layers.LayerNormalization()(layers.Add()([x, attended]))


def make_model(data):
    source, target = (keras.Input((None,), dtype="int64") for _ in INPUTS)
    encoded, decoded = Embed(data.source_vocab.size)(source), Embed(data.target_vocab.size)(target)
    decoded = attend(attend(decoded, decoded, causal=True), attend(encoded, encoded))
    logits = layers.Dense(data.target_vocab.size)(layers.Dense(2 * WIDTH, "relu")(decoded))
    model = keras.Model((source, target), logits)
    # With the default reduction, the loss would depend on the amount of padding.
    loss = keras.losses.SparseCategoricalCrossentropy(True, reduction="mean_with_sample_weight")
    model.compile(keras.optimizers.Adam(2e-3), loss, weighted_metrics=["accuracy"])
    return model


def translate(model, source_ids, vocab):
    """Greedy decoding."""
    ids = np.full((len(source_ids), 1), vocab.bos_token_id)
    while ids.shape[1] <= MAX_TOKENS and not (ids == vocab.eos_token_id).any(axis=1).all():
        logits = model((source_ids, keras.ops.convert_to_tensor(ids)))
        ids = np.column_stack([ids, np.argmax(logits[:, -1], axis=-1)])
    return tfseq.map_ids_to_strs(ids, vocab)


def main(argv):
    files = [Path(name) for name in argv[1:]]
    if len(files) not in (0, 2):
        raise app.UsageError("Give two files or none.", exitcode=2)
    try:
        pairs = read_pairs(*files) if files else made_up_pairs(6000)
    except tfseq.DataError as error:
        raise app.UsageError(str(error), exitcode=2) from error
    with tempfile.TemporaryDirectory() as folder:
        write_splits(pairs, Path(folder))
        train, val = (paired_data(Path(folder), split) for split in ("train", "val"))
    print(train.report(), end="\n\n")

    keras.utils.set_random_seed(0)
    model = make_model(train)
    history = model.fit(
        train.for_keras(*TEACHER_FORCING),
        validation_data=val.for_keras(*TEACHER_FORCING),
        epochs=flags.FLAGS.epochs,
        shuffle=False,  # Keras cannot shuffle a dataset, and tfseq has done it
    )
    print(f"\nHeld-out accuracy: {history.history['val_accuracy'][-1]:.1%} of tokens")
    print(f"Held-out tokens that the vocabularies lack: {val.report().unknown_rate:.1%}\n")
    batch = tfseq.DataIterator(val).get_next()
    translations = translate(model, batch.source_text_ids[:4], val.target_vocab)
    for tokens, translation in zip(batch.as_str("source_text"), translations, strict=False):
        print(f"{' '.join(tokens[:-1])!r}\n  -> {translation!r}")


if __name__ == "__main__":
    # Flags are global, so this one is not defined for the examples that import this file.
    flags.DEFINE_integer("epochs", 5, "How many epochs to train for.", lower_bound=1)
    app.run(main)
