"""40 million ready ids, packed and split into 16 x 1,024, in tokens a second of a Python loop.

The ids lie in one file of uint16, in documents of log-normal length around 600 that end in a
marker. All files are written and warm before the clock starts, and each pass has a new order.
tfseq's passes include their planning. Each peer runs in the ways that its documentation advises,
and its fastest counts:

- Grain shuffles the documents, concatenates and splits them, and gives segment ids and positions,
  as tfseq does. It runs in the loop's thread, and in two worker processes that are already up.
- `datasets` gets rows that were grouped beforehand, and gives ids alone. It shuffles them by an
  index, or by shards and a buffer. It is much faster if it reads them in stored order, the same in
  every epoch, so that has a line of its own.
- `np.memmap` is sliced at random places, and gives ids alone, as int64 like tfseq's.
"""

import itertools

import numpy as np

import tfseq

TOKENS, VOCAB_SIZE = 40_000_000, 50_257
END = VOCAB_SIZE - 1
ROWS, LENGTH = 16, 1024
BATCHES = TOKENS // (ROWS * LENGTH)
SLOW_BATCHES = 300  # Grain and `datasets` are timed on so many; their rate is steady.
WITH_SEGMENTS = ["text_ids", "segment_ids", "positions"]


def run(folder, rounds):
    # Grain's workers import this module, and should not have to load TensorFlow.
    from benchmarks.timing import measure, verdict

    path = write_ids(folder)
    whole, ids_alone = packed(path, WITH_SEGMENTS), packed(path, ["text_ids"])
    cases = {
        "tfseq": _looping(_by_epoch(whole.batches), WITH_SEGMENTS),
        "tfseq, ids alone": _looping(_by_epoch(ids_alone.batches), ["text_ids"]),
        "tfseq, through tf.data": _looping(lambda: whole.dataset, WITH_SEGMENTS),
        "tfseq, ids alone, through tf.data": _looping(lambda: ids_alone.dataset, ["text_ids"]),
        "np.memmap": _looping(lambda: random_slices(path), ["ids"]),
        **_grain_cases(path),
        **_datasets_cases(path),
    }
    rate = measure(cases, rounds)
    for ours, peer, target in (
        ("tfseq", "Grain", 20),
        ("tfseq", "datasets", 2),
        ("tfseq", "datasets, in stored order", None),
        ("tfseq, ids alone", "datasets, in stored order", None),
        ("tfseq", "np.memmap", 0.7),
        ("tfseq, ids alone", "np.memmap", 1),
    ):
        verdict(f"{ours}, against {peer}", rate[ours] / rate[peer], target, form="{:.2f}x")
        in_graph = rate[f"{ours}, through tf.data"] / rate[peer]
        verdict("  the same through tf.data", in_graph, form="{:.2f}x")


def write_ids(folder):
    """Write the file of ids, unless it is there, and return its path."""
    path = folder / "documents.bin"
    if not path.exists():
        rng = np.random.default_rng(0)
        ids = rng.integers(END, size=TOKENS, dtype=np.uint16)
        ends = rng.lognormal(5.9, 1.0, TOKENS // 100).astype(np.int64).clip(2).cumsum()
        ids[ends[ends < TOKENS]] = ids[-1] = END
        ids.tofile(path)
    return path


def packed(path, outputs, **more):
    """The benchmark's builder."""
    ids = {"files": path, "dtype": "uint16", "vocab_size": VOCAB_SIZE, "split_at_id": END}
    hparams = {
        "datasets": [{"data_type": "token_ids", **ids}],
        "batching": {"type": "packed", "length": LENGTH, "split": True},
        "batch_size": ROWS,
        "outputs": outputs,
        "cache_dir": path.parent / "prepared",
        "seed": 0,
    }
    return tfseq.MultiAlignedData(hparams | more)


def random_slices(path):
    """An epoch's worth of batches whose rows start anywhere in the file."""
    ids, rng = np.memmap(path, np.uint16, "r"), np.random.default_rng()
    for _ in range(BATCHES):
        starts = rng.integers(len(ids) - LENGTH, size=ROWS).tolist()
        yield {"ids": np.stack([ids[start : start + LENGTH] for start in starts], dtype=np.int64)}


class _Documents:
    """A source for Grain. Each process maps the file itself."""

    def __init__(self, path):
        self._path, self._ids = path, None
        ends = np.flatnonzero(np.fromfile(path, np.uint16) == END) + 1
        self._bounds = [0, *ends.tolist()]

    def __len__(self):
        return len(self._bounds) - 1

    def __getitem__(self, index):
        if self._ids is None:
            self._ids = np.asarray(np.memmap(self._path, np.uint16, "r"))
        return {"ids": self._ids[self._bounds[index] : self._bounds[index + 1]]}


def _grain_cases(path):
    import grain
    from absl import flags

    flags.FLAGS.mark_as_parsed()  # Grain's workers read its flags.

    def batches():
        documents = grain.MapDataset.source(_Documents(path)).shuffle(seed=0).repeat()
        in_memory = grain.ReadOptions(num_threads=0, prefetch_buffer_size=0)
        rows = grain.experimental.ConcatThenSplitIterDataset(
            documents.to_iter_dataset(in_memory), length_struct={"ids": LENGTH}
        )
        return rows.batch(ROWS)

    def case(dataset):
        endless, keys = iter(dataset), ["ids", "ids_segment_ids", "ids_positions"]
        return _looping(lambda: itertools.islice(endless, SLOW_BATCHES), keys)

    workers = grain.MultiprocessingOptions(num_workers=2)
    return {
        "Grain / one thread": case(batches()),
        "Grain / two workers": case(batches().mp_prefetch(workers)),
    }


def _datasets_cases(path):
    import datasets

    datasets.disable_progress_bars()
    saved = path.parent / "grouped-rows"
    if not saved.exists():
        ids = np.fromfile(path, np.uint16, BATCHES * ROWS * LENGTH).astype(np.int32)
        datasets.Dataset.from_dict({"ids": ids.reshape(-1, LENGTH)}).save_to_disk(saved)
    rows = datasets.load_from_disk(saved).with_format("numpy")
    sharded = rows.to_iterable_dataset(num_shards=64).with_format("numpy")

    def case(ordered):
        return _looping(lambda: itertools.islice(ordered().iter(ROWS), SLOW_BATCHES), ["ids"])

    return {
        "datasets / by an index": case(lambda: rows.shuffle(keep_in_memory=True)),
        "datasets / by shards and a buffer": case(lambda: sharded.shuffle(buffer_size=1000)),
        "datasets, in stored order": case(lambda: rows),
    }


def _by_epoch(batches_of):
    epochs = itertools.count()
    return lambda: batches_of(next(epochs))


def _looping(batches, keys):
    """A case that loops over `batches()`. A first pass warms it, and checks what it delivers."""
    for batch in itertools.islice(batches(), SLOW_BATCHES):
        assert {key: tuple(batch[key].shape) for key in batch} == dict.fromkeys(
            keys, (ROWS, LENGTH)
        )
    return lambda: sum(1 for _ in batches()) * ROWS * LENGTH
