"""One Keras model and epoch, fed by tfseq's token batches and by the usual Keras pipeline."""

import statistics
import time
from itertools import islice

import keras
import numpy as np
import tensorflow as tf
from keras import layers

import tfseq
from benchmarks.text_baselines import BOUNDARIES
from benchmarks.timing import verdict

LINES, VOCAB_SIZE, WIDTH, ROWS = 10_000, 2000, 64, 64


def run(folder, rounds):
    text, vocab = folder / "model.txt", folder / "model.vocab"
    with (folder / "train.tgt").open(encoding="utf-8") as lines:
        text.write_text("".join(islice(lines, LINES)), "utf-8")
    dataset = {"files": text, "vocab_file": vocab, "bos_token": "", "eos_token": ""}
    tfseq.build_vocab(dataset, VOCAB_SIZE)
    # The same number of steps, so that the model gets as many updates.
    tokens = tfseq.MonoTextData({"dataset": dataset}).report().datasets[""].tokens
    batching = {"type": "tokens", "max_tokens": round(1.03 * tokens * ROWS / LINES)}
    data = tfseq.MonoTextData({"dataset": dataset, "batching": batching, "seed": 0})
    inputs = {
        "tfseq, tokens": data.for_keras("input_ids", "label_ids", "label_weights"),
        "TextVectorization, padded_batch": _usual(text, bucketed=False),
        "TextVectorization, buckets": _usual(text, bucketed=True),
    }
    models, seconds = {name: _model() for name in inputs}, {name: [] for name in inputs}
    for _ in range(1 + rounds):
        for name, batches in inputs.items():
            began = time.perf_counter()
            models[name].fit(batches, shuffle=False, verbose=0)
            seconds[name].append(time.perf_counter() - began)
    # The first epoch traces the model and fills the cache.
    median = {name: statistics.median(own[1:]) for name, own in seconds.items()}
    for name, batches in inputs.items():
        weights = [own for _, _, own in batches.as_numpy_iterator()]
        labels, steps = sum(map(np.sum, weights)), sum(map(np.size, weights))
        print(
            f"  {name:<34}{median[name]:6.1f} s an epoch, {len(weights)} batches, "
            f"{labels:,.0f} labels, {1 - labels / steps:.1%} of steps without one"
        )
    for name in list(inputs)[1:]:
        verdict(f"Speed against {name}", median[name] / median["tfseq, tokens"])


def _usual(text, bucketed):
    lines = tf.data.TextLineDataset(str(text))
    vectorize = layers.TextVectorization(VOCAB_SIZE, standardize=None)
    vectorize.adapt(lines.batch(1000))
    ids = lines.map(vectorize, tf.data.AUTOTUNE).cache().shuffle(LINES)
    if bucketed:
        ids = ids.bucket_by_sequence_length(tf.size, BOUNDARIES, [ROWS] * (len(BOUNDARIES) + 1))
    else:
        ids = ids.padded_batch(ROWS, [None])
    shifted = ids.map(lambda x: (x[:, :-1], x[:, 1:], tf.cast(x[:, 1:] > 0, tf.float32)))
    return shifted.prefetch(tf.data.AUTOTUNE)


def _model():
    """A language model of one Transformer layer."""
    ids = keras.Input((None,), dtype="int64")
    x = layers.Embedding(VOCAB_SIZE, WIDTH)(ids)
    attended = layers.MultiHeadAttention(4, WIDTH // 4)(x, x, use_causal_mask=True)
    x = layers.LayerNormalization()(x + attended)
    x = layers.LayerNormalization()(x + layers.Dense(WIDTH)(layers.Dense(4 * WIDTH, "relu")(x)))
    model = keras.Model(ids, layers.Dense(VOCAB_SIZE)(x))
    loss = keras.losses.SparseCategoricalCrossentropy(True, reduction="mean_with_sample_weight")
    model.compile("adam", loss)
    return model
