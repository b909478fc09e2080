"""Train a stateful RNN on long made-up sequences, by truncated backpropagation through time.

Now and then a sequence shows a cue, and each step's label is the latest cue, or 0 before the first.
Cues lie further apart than a window is long, so the state must be carried from batch to batch, and
must be cleared where a new sequence begins.
"""

import keras
import numpy as np
from absl import app, flags
from keras import layers, ops

import tfseq

EPOCHS = flags.DEFINE_integer("epochs", 4, "How many epochs to train for.", lower_bound=1)

SLOTS = 16
WINDOW = 10
CLASSES = 4
CUE_RATE = 0.04


def made_up_data(count, seed):
    rng = np.random.default_rng(seed)
    all_cues, all_labels = [], []
    for length in rng.integers(20, 100, count):
        cues = rng.integers(1, CLASSES, length) * (rng.random(length) < CUE_RATE)
        latest = np.maximum.accumulate(np.where(cues > 0, np.arange(length), 0))
        all_cues.append(cues)
        all_labels.append(cues[latest])
    return tfseq.MultiAlignedData(
        {
            "datasets": [
                {"data_type": "array", "data_name": "cue", "arrays": all_cues},
                {"data_type": "array", "data_name": "label", "arrays": all_labels},
            ],
            # A Keras RNN runs a whole window in one call, so it can reset only at a window's start.
            "batching": {"type": "bptt", "length": WINDOW, "align_starts": True},
            "batch_size": SLOTS,
            "seed": seed,
        }
    )


class Tagger(keras.Model):
    """A GRU that keeps its state for the next batch, except in the rows that start anew."""

    def __init__(self):
        super().__init__()
        self.embed = layers.Embedding(CLASSES, 8)
        self.rnn = layers.GRU(16, return_sequences=True, stateful=True)
        self.rnn.build((SLOTS, WINDOW, 8))
        self.classify = layers.Dense(CLASSES)

    def call(self, inputs):
        cues, reset = inputs
        # `reset_state` would clear all rows.
        state = [ops.where(reset[:, :1], 0.0, part) for part in self.rnn.states]
        return self.classify(self.rnn(self.embed(cues), initial_state=state))


def for_keras(data):
    return data.for_keras(("cue_values", "cue_reset"), "label_values", "label_mask")


def main(argv):
    if len(argv) > 1:
        raise app.UsageError("This example takes no files.", exitcode=2)
    keras.utils.set_random_seed(0)
    train, test = made_up_data(400, seed=0), made_up_data(100, seed=1)
    print(train.report())
    model = Tagger()
    loss = keras.losses.SparseCategoricalCrossentropy(True, reduction="mean_with_sample_weight")
    model.compile(keras.optimizers.Adam(0.02), loss, weighted_metrics=["accuracy"])
    model.fit(for_keras(train), epochs=EPOCHS.value, shuffle=False, verbose=2)
    _, accuracy = model.evaluate(for_keras(test), verbose=0)
    print(f"Held-out accuracy: {accuracy:.1%}")


if __name__ == "__main__":
    app.run(main)
