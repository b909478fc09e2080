"""Train a Transformer language model on subwords, with several lines packed into each row.

python examples/packed_language_model.py         on sentences that it makes up
python examples/packed_language_model.py TEXT    on a file of yours, one example a line

It needs the `subwords` extra.
"""

import argparse
import math
import tempfile
from pathlib import Path

import keras
import sentencepiece
from keras import layers, ops
from translate import made_up_pairs

import tfseq

LENGTH, WIDTH = 128, 64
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
        top = {"batching": {"type": "packed", "length": LENGTH}, "batch_size": 8, "seed": 0}
        return [tfseq.MonoTextData({"dataset": dataset | {"values": own}, **top}) for own in splits]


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


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("text", nargs="?", type=Path)
    parser.add_argument("--pieces", type=int, default=1000, help="the most subwords to learn")
    parser.add_argument("--epochs", type=int, default=3)
    arguments = parser.parse_args()
    if arguments.text:
        lines = arguments.text.read_text("utf-8-sig").removesuffix("\n").split("\n")
    else:
        lines = [target.decode().strip() for _, target in made_up_pairs(4000)]
    if len(lines) < 10:
        parser.error("the text needs at least 10 lines")
    train, val = read_splits(lines, arguments.pieces)
    print(train.report(), end="\n\n")

    keras.utils.set_random_seed(0)
    history = make_model(train.vocab.size).fit(
        train.for_keras(*TEACHER_FORCING),
        validation_data=val.for_keras(*TEACHER_FORCING),
        epochs=arguments.epochs,
        shuffle=False,  # Keras cannot shuffle a dataset, and tfseq has done it
    )
    perplexity = math.exp(history.history["val_entropy"][-1])
    print(f"\nHeld-out perplexity: {perplexity:.1f} over {train.vocab.size} subwords")


if __name__ == "__main__":
    main()
