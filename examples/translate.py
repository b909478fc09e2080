"""Train a small Transformer to translate, test it, and export it.

python examples/translate.py                                on a corpus that it makes up
python examples/translate.py --source FILE --target FILE    on two files, aligned by line
python examples/translate.py --load FOLDER --sentence "the dog sees the cow"

The two files may also be given without their flags. translate.yaml describes the data.
This needs the `subwords` extra.
"""

import sys
import tempfile
from pathlib import Path

import keras
import numpy as np
import yaml
from absl import app, flags
from keras import layers, ops
from sentence_pairs import made_up_pairs

import tfseq

SOURCE = flags.DEFINE_string("source", None, "The sentences to translate, one on each line.")
TARGET = flags.DEFINE_string("target", None, "Their translations.")
EPOCHS = flags.DEFINE_integer("epochs", 5, "The most epochs to train for.", lower_bound=1)
PIECES = flags.DEFINE_integer("pieces", 2000, "The most subwords to learn.")
OUTPUT = flags.DEFINE_string("output", None, "A new folder for the results; or a temporary one.")
LOAD = flags.DEFINE_string("load", None, "Do not train, but use the export in this folder.")
SENTENCES = flags.DEFINE_multi_string(
    "sentence", ["the old goat greets the red dog and the bee"], "For the export to translate."
)

WIDTH = 64
POSITIONS = 128  # more than max_seq_length and the markers
INPUTS = ("source_text_ids", "target_input_ids")
TEACHER_FORCING = (INPUTS, "target_label_ids", "target_label_weights")


def write_lines(path, lines):
    path.write_text("".join(f"{line}\n" for line in lines), "utf-8")


def write_hparams(folder, files):
    """Copy translate.yaml into the folder, where `tfseq inspect` can read it too."""
    hparams = yaml.safe_load(Path(__file__).with_suffix(".yaml").read_text("utf-8"))
    if files:
        hparams["source_dataset"]["files"] = str(Path(files[0]).absolute())
        hparams["target_dataset"]["files"] = str(Path(files[1]).absolute())
    else:
        sources, targets = zip(*made_up_pairs(6000), strict=True)
        write_lines(folder / "source.txt", sources)
        write_lines(folder / "target.txt", targets)
    path = folder / "hparams.yaml"
    path.write_text(yaml.safe_dump(hparams, sort_keys=False), "utf-8")
    return path


def embed(ids, vocab):
    positions = ops.cumsum(ops.ones_like(ids), axis=1) - 1
    return layers.Embedding(vocab.size, WIDTH)(ids) + layers.Embedding(POSITIONS, WIDTH)(positions)


def attend(x, memory, **mask):
    attended = layers.MultiHeadAttention(4, WIDTH // 4)(x, memory, **mask)
    return layers.LayerNormalization()(x + attended)


def feed_forward(x):
    return layers.LayerNormalization()(x + layers.Dense(WIDTH)(layers.Dense(2 * WIDTH, "relu")(x)))


def make_model(vocab):
    source, target = (keras.Input((None,), dtype="int32") for _ in INPUTS)
    is_token = ops.expand_dims(ops.not_equal(source, vocab.pad_token_id), axis=1)
    encoded, decoded = embed(source, vocab), embed(target, vocab)
    encoded = feed_forward(attend(encoded, encoded, attention_mask=is_token))
    decoded = attend(decoded, decoded, use_causal_mask=True)
    decoded = feed_forward(attend(decoded, encoded, attention_mask=is_token))
    model = keras.Model((source, target), layers.Dense(vocab.size)(decoded))
    # With the default reduction, the loss would depend on the amount of padding.
    loss = keras.losses.SparseCategoricalCrossentropy(True, reduction="mean_with_sample_weight")
    model.compile(keras.optimizers.Adam(2e-3), loss, weighted_metrics=["accuracy"])
    return model


def fit(train, val):
    """Return the model of the epoch with the lowest loss on val."""
    keras.utils.set_random_seed(0)
    model = make_model(train.target_vocab)
    stopping = keras.callbacks.EarlyStopping(patience=2, restore_best_weights=True)
    history = model.fit(
        train.for_keras(*TEACHER_FORCING),
        validation_data=val.for_keras(*TEACHER_FORCING),
        epochs=EPOCHS.value,
        callbacks=[stopping],
        shuffle=False,  # Keras cannot shuffle a dataset, and tfseq has done it
        verbose=1 if sys.stdout.isatty() else 2,  # a progress bar, or a line for each epoch
    )
    accuracy = history.history["val_accuracy"][stopping.best_epoch]
    print(
        f"\nHeld-out accuracy: {accuracy:.1%} of val's tokens, in epoch {stopping.best_epoch + 1}"
    )
    return model


def translate(model, encoder, source_ids):
    """Decode greedily, and return a text for each row."""
    source_ids, vocab = np.asarray(source_ids), encoder.vocab("target")
    ids = np.full((len(source_ids), POSITIONS), vocab.eos_token_id)
    ids[:, 0] = vocab.bos_token_id
    unfinished = np.arange(len(ids))
    for step in range(1, POSITIONS):
        logits = model.predict_on_batch((source_ids[unfinished], ids[unfinished, :step]))
        ids[unfinished, step] = logits[:, -1].argmax(axis=-1)
        unfinished = unfinished[ids[unfinished, step] != vocab.eos_token_id]
        if not len(unfinished):
            break
    return encoder.decode(ids, "target", stop_at_eos=True)


def score(model, test, folder):
    """Write the test split's texts for a tool such as sacreBLEU, and count the exact matches."""
    encoder = test.encoder()
    # `predict` batches by length, and returns the results in file order.
    translations = test.predict(lambda ids: translate(model, encoder, ids), "source_text_ids")
    sources = test.predict(lambda ids: encoder.decode(ids, "source"), "source_text_ids")
    references = test.predict(lambda ids: encoder.decode(ids, "target"), "target_text_ids")
    write_lines(folder / "test.source", sources)
    write_lines(folder / "test.translation", translations)
    write_lines(folder / "test.reference", references)

    exact = sum(ours == theirs for ours, theirs in zip(translations, references, strict=True))
    print(f"Test: {exact / len(references):.1%} of {len(references)} translations are exact")
    show(sources[:3], translations[:3])


def serve(folder, sentences):
    """Translate with the export alone: no corpus, no hparams."""
    encoder = tfseq.load_encoder(folder)
    model = keras.saving.load_model(folder / "model.keras", compile=False)
    show(sentences, translate(model, encoder, encoder(source=sentences)["source_text_ids"]))


def show(sources, translations):
    for source, translation in zip(sources, translations, strict=True):
        print(f"{source!r}\n  -> {translation!r}")


def train_and_export(files, folder):
    hparams_file = write_hparams(folder, files)
    # With byte_fallback, a character that train lacks is spelt in bytes, and is not unknown.
    options = {"model_type": "bpe", "byte_fallback": True}
    tfseq.build_vocab(hparams_file, PIECES.value, trainer_options=options)
    splits = tfseq.build_splits(hparams_file)
    print(splits["train"].report(), end="\n\n")

    model = fit(splits["train"], splits["val"])
    model.save(folder / "model.keras")
    splits["train"].encoder().save(folder)
    score(model, splits["test"], folder)
    print(f"\nThe model, the encoder and the test split's translations are in {folder}")


def new_folder():
    folder = Path(OUTPUT.value or tempfile.mkdtemp(prefix="translate-"))
    folder.mkdir(parents=True, exist_ok=True)
    if any(folder.iterdir()):
        raise app.UsageError(f"{folder} is not empty. Give --output a new folder.", exitcode=2)
    return folder


def main(argv):
    flagged = [name for name in (SOURCE.value, TARGET.value) if name]
    files = flagged or argv[1:]
    if len(files) not in (0, 2) or (flagged and argv[1:]) or (files and LOAD.value):
        raise app.UsageError("Give --source and --target, or --load, or neither.", exitcode=2)
    try:
        if LOAD.value:
            folder = Path(LOAD.value)
        else:
            folder = new_folder()
            train_and_export(files, folder)
        serve(folder, SENTENCES.value)
    except (tfseq.DataError, tfseq.HParamsError, OSError) as error:
        raise app.UsageError(str(error), exitcode=2) from error


if __name__ == "__main__":
    app.run(main)
