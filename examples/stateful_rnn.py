"""Train a stateful RNN to label each step, by truncated backpropagation through time.

python examples/stateful_rnn.py                              on sequences that it makes up
python examples/stateful_rnn.py --inputs FILE --labels FILE  on lines such as "utt1 4 0 0 2"

Now and then a made-up sequence shows a cue, and each step's label is the latest one. Cues lie
further apart than a window is long, so the state must be carried from batch to batch, and must be
cleared where a new sequence begins.
"""

import keras
import numpy as np
from absl import app, flags
from keras import layers, ops

import tfseq

EPOCHS = flags.DEFINE_integer("epochs", 4, "How many epochs to train for.", lower_bound=1)
INPUTS = flags.DEFINE_string("inputs", None, "Lines of a key, and an id from 0 for each step.")
LABELS = flags.DEFINE_string("labels", None, "Lines of the same keys, and a class for each step.")

SLOTS = 16
WINDOW = 10
CUES = 3
CUE_RATE = 0.04


def made_up_datasets():
    rng = np.random.default_rng(0)
    all_cues, all_labels = [], []
    for length in rng.integers(20, 100, 500):
        cues = rng.integers(1, CUES + 1, length) * (rng.random(length) < CUE_RATE)
        latest = np.maximum.accumulate(np.where(cues > 0, np.arange(length), 0))
        all_cues.append(cues)
        all_labels.append(cues[latest])
    return [{"data_type": "array", "arrays": arrays} for arrays in (all_cues, all_labels)]


def datasets_in(*paths):
    return [{"data_type": "kaldi", "file_format": "text_int", "files": path} for path in paths]


def build_splits(inputs, labels):
    return tfseq.build_splits(
        {
            "type": "MultiAlignedData",
            "datasets": [
                {**inputs, "data_name": "input"},
                {**labels, "data_name": "label", "aligned_with": "input"},
            ],
            "splits": {"train": 0.8, "test": 0.2},
            # A Keras RNN runs a whole window in one call, so it can reset only at a window's start.
            "batching": {"type": "bptt", "length": WINDOW, "align_starts": True},
            "batch_size": SLOTS,
            "seed": 0,
        }
    )


def count_ids(splits, key):
    return 1 + max(int(batch[key].max()) for data in splits.values() for batch in data.batches())


class Tagger(keras.Model):
    """A GRU that keeps its state for the next batch, except in the rows that start anew."""

    def __init__(self, input_ids, classes):
        super().__init__()
        self.embed = layers.Embedding(input_ids, 8)
        self.rnn = layers.GRU(16, return_sequences=True, stateful=True)
        self.rnn.build((SLOTS, WINDOW, 8))
        self.classify = layers.Dense(classes)

    def call(self, inputs):
        ids, reset = inputs
        # `reset_state` would clear all rows.
        state = [ops.where(reset[:, :1], 0.0, part) for part in self.rnn.states]
        return self.classify(self.rnn(self.embed(ids), initial_state=state))


def for_keras(data):
    return data.for_keras(("input_values", "input_reset"), "label_values", "label_mask")


def main(argv):
    if len(argv) > 1 or bool(INPUTS.value) != bool(LABELS.value):
        raise app.UsageError("Give both --inputs and --labels, or no file.", exitcode=2)
    datasets = datasets_in(INPUTS.value, LABELS.value) if INPUTS.value else made_up_datasets()
    try:
        splits = build_splits(*datasets)
    except tfseq.DataError as error:
        raise app.UsageError(str(error), exitcode=2) from error
    keras.utils.set_random_seed(0)
    train, test = splits["train"], splits["test"]
    print(train.report())
    model = Tagger(count_ids(splits, "input_values"), count_ids(splits, "label_values"))
    loss = keras.losses.SparseCategoricalCrossentropy(True, reduction="mean_with_sample_weight")
    model.compile(keras.optimizers.Adam(0.02), loss, weighted_metrics=["accuracy"])
    model.fit(for_keras(train), epochs=EPOCHS.value, shuffle=False, verbose=2)
    _, accuracy = model.evaluate(for_keras(test), verbose=0)
    print(f"Held-out accuracy: {accuracy:.1%}")


if __name__ == "__main__":
    app.run(main)
