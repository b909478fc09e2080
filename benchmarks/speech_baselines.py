"""The pipelines that people write by hand for HTK features: a generator of whole utterances.

They get every favour: the list is parsed, the archives are mapped and the labels are arrays in
memory before the clock starts.
"""

import re

import numpy as np
import tensorflow as tf

DIM, SIDE = 80, 5
WINDOW = 2 * SIDE + 1
UTTERANCE_ROWS, FRAME_ROWS = 32, 256
SHUFFLED_FRAMES, POOLED_UTTERANCES = 20_000, 32


class Utterances:
    """Each utterance's stored frames and its class ids, in a new order at every pass."""

    def __init__(self, folder):
        states = {name: i for i, name in enumerate((folder / "states.list").read_text().split())}
        labels = {}
        for entry in (folder / "labels.mlf").read_text().split('"*/')[1:]:
            name, *lines, _ = entry.splitlines()
            rows = [line.split() for line in lines]
            counts = [(int(row[1]) - int(row[0])) // 100_000 for row in rows]
            ids = np.array([states[row[2]] for row in rows], np.int32)
            labels[name.removesuffix('.lab"')] = ids.repeat(counts)
        archives = {
            path.name: np.asarray(np.memmap(path, ">f4", "r", 12)).reshape(-1, DIM)
            for path in folder.glob("*.htk")
        }
        listed = re.findall(r"(.+)\.htk=\.\.\./(.+)\[(\d+),(\d+)\]", _lists(folder))
        self._pairs = [(archives[n][int(a) : int(b) + 1], labels[key]) for key, n, a, b in listed]
        self._rng = np.random.default_rng(0)

    def dataset(self, width, convert):
        """Pairs of `convert(frames)` and class ids."""

        def pairs():
            for place in self._rng.permutation(len(self._pairs)):
                frames, ids = self._pairs[place]
                yield convert(frames.astype(np.float32)), ids

        specs = (tf.TensorSpec((None, width), tf.float32), tf.TensorSpec((None,), tf.int32))
        return tf.data.Dataset.from_generator(pairs, output_signature=specs)


def padded(utterances, calls, buffer):
    """`padded_batch` of whole utterances."""
    pairs = utterances.dataset(DIM, lambda frames: frames)
    examples = pairs.map(lambda x, y: {"x": x, "y": y, "x_length": tf.shape(y)[0]}, calls)
    return examples.padded_batch(UTTERANCE_ROWS).prefetch(buffer)


def unbatched(utterances, calls, buffer):
    """The usual way to frames: add the context, `unbatch`, `shuffle` and `batch`."""

    def with_context(frames):
        view = np.lib.stride_tricks.sliding_window_view(_with_edges(frames), (WINDOW, DIM))
        return view.reshape(len(frames), -1).copy()

    frames = utterances.dataset(WINDOW * DIM, with_context).unbatch().shuffle(SHUFFLED_FRAMES)
    return frames.batch(FRAME_ROWS).map(frame_batch, calls).prefetch(buffer)


def pooled(utterances, calls, buffer):
    """The expert's way: pool some utterances, shuffle frame numbers, and gather each batch."""

    def batches_of(x, y):
        shifts = (WINDOW - 1) * y.value_rowids()
        order = tf.random.shuffle(tf.range(tf.size(y.values, tf.int64)))
        firsts, ids = tf.gather(shifts, order) + order, tf.gather(y.values, order)

        def batch(low):
            places = firsts[low : low + FRAME_ROWS, None] + tf.range(WINDOW, dtype=tf.int64)
            windows = tf.reshape(tf.gather(x.values, places), (-1, WINDOW * DIM))
            return frame_batch(windows, ids[low : low + FRAME_ROWS])

        return tf.data.Dataset.range(0, tf.size(order, tf.int64), FRAME_ROWS).map(batch, calls)

    pools = utterances.dataset(DIM, _with_edges).ragged_batch(POOLED_UTTERANCES).prefetch(2)
    return pools.flat_map(batches_of).prefetch(buffer)


def _lists(folder):
    return "".join(path.read_text() for path in sorted(folder.glob("*.scp")))


def _with_edges(frames):
    return np.concatenate([frames[:1].repeat(SIDE, 0), frames, frames[-1:].repeat(SIDE, 0)])


def frame_batch(x, y):
    """A batch of frames, with tfseq's keys."""
    return {"x_values": x, "y_values": y, "x_length": tf.shape(y)[0]}
