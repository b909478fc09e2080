"""Train a Transformer language model on subwords, with several lines packed into each row.

python examples/packed_language_model.py                on sentences that it makes up
python examples/packed_language_model.py --text FILE    on a file of yours, one example a line

The file may also be given without its flag. This needs the `subwords` extra.
"""

import math
import sys
import tempfile
from pathlib import Path

import keras
import sentencepiece
from absl import app, flags
from keras import layers, ops
from sentence_pairs import made_up_pairs

import tfseq

TEXT = flags.DEFINE_string("text", None, "The file to train on, with one example on each line.")
PIECES = flags.DEFINE_integer("pieces", 1000, "The most subwords to learn.")
EPOCHS = flags.DEFINE_integer("epochs", 3, "How many epochs to train for.", lower_bound=1)

LENGTH = 128
WIDTH = 64
TEACHER_FORCING = (("input_ids", "segment_ids", "positions"), "label_ids", "label_weights")


def read_splits(lines, pieces):
    """Hold every tenth line out, and learn the subwords from the rest."""
    splits = [line for i, line in enumerate(lines) if i % 10 != 9], lines[9::10]
    with tempfile.TemporaryDirectory() as folder:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(splits[0]),
            model_prefix=f"{folder}/subwords",
            vocab_size=pieces,
            hard_vocab_limit=False,
            minloglevel=2,
        )
        dataset = {"tokenizer": f"{folder}/subwords.model", "max_seq_length": LENGTH - 2}
        hparams = {"batching": {"type": "packed", "length": LENGTH}, "batch_size": 8, "seed": 0}
        datasets = [dataset | {"values": split} for split in splits]
        return [tfseq.MonoTextData({"dataset": dataset, **hparams}) for dataset in datasets]


def make_model(vocab_size):
    ids, segments, positions = inputs = [keras.Input((LENGTH,), dtype="int32") for _ in range(3)]
    x = layers.Embedding(vocab_size, WIDTH)(ids) + layers.Embedding(LENGTH, WIDTH)(positions)
    # A step sees the earlier steps of its own line, and none of the row's other lines.
    same_line = ops.equal(segments[:, :, None], segments[:, None, :])
    attention = layers.MultiHeadAttention(4, WIDTH // 4)
    attended = attention(x, x, attention_mask=same_line, use_causal_mask=True)
    x = layers.LayerNormalization()(x + attended)
    x = layers.LayerNormalization()(x + layers.Dense(WIDTH)(layers.Dense(4 * WIDTH, "relu")(x)))
    model = keras.Model(tuple(inputs), layers.Dense(vocab_size)(x))
    loss = keras.losses.SparseCategoricalCrossentropy(True, reduction="mean_with_sample_weight")
    entropy = keras.metrics.SparseCategoricalCrossentropy("entropy", from_logits=True)
    model.compile(keras.optimizers.Adam(3e-3), loss, weighted_metrics=[entropy])
    return model


def main(argv):
    files = [TEXT.value, *argv[1:]] if TEXT.value else argv[1:]
    if len(files) > 1:
        raise app.UsageError("Give one text file or none.", exitcode=2)
    if files:
        lines = Path(files[0]).read_text("utf-8-sig").removesuffix("\n").split("\n")
    else:
        lines = [target for _, target in made_up_pairs(4000)]
    if len(lines) < 10:
        raise app.UsageError("The text needs at least 10 lines.", exitcode=2)
    train, val = read_splits(lines, PIECES.value)
    print(train.report(), end="\n\n")

    keras.utils.set_random_seed(0)
    history = make_model(train.vocab.size).fit(
        train.for_keras(*TEACHER_FORCING),
        validation_data=val.for_keras(*TEACHER_FORCING),
        epochs=EPOCHS.value,
        shuffle=False,  # Keras cannot shuffle a dataset, and tfseq has done it
        verbose=1 if sys.stdout.isatty() else 2,  # a progress bar, or a line for each epoch
    )
    perplexity = math.exp(history.history["val_entropy"][-1])
    print(f"\nHeld-out perplexity: {perplexity:.1f} over {train.vocab.size} subwords")


if __name__ == "__main__":
    app.run(main)
