"""Portable corpora of 10 and 100 times the pairs on disk, and of billions as histograms."""

import statistics
import tempfile
import time
from functools import partial
from itertools import cycle
from pathlib import Path

import tfseq
from benchmarks import portable_jobs as jobs
from benchmarks.memory import in_fresh_process, peak_and_result, peak_bytes
from benchmarks.portable_corpora import KINDS, evict, write_classes, write_corpora
from benchmarks.text import paired
from benchmarks.text_baselines import BATCH_SIZE, BOUNDARIES
from benchmarks.timing import drain, measure, verdict

SHARDS = (5, 50)  # each has twice the pairs of the other benchmarks
IMAGINED = (10**9, 10**11)
PACKED = {"type": "packed", "length": 256}
BATCHINGS = {
    "buckets": {"batch_size": BATCH_SIZE, "bucket_boundaries": BOUNDARIES},
    "tokens": {"batching": {"type": "tokens", "max_tokens": 4096}},
    "packed": {"batch_size": 16, "batching": PACKED},
    "split": {"batch_size": 16, "batching": PACKED | {"split": True}},
}
_READ_BATCHES = 4000


def run(folder, rounds):
    shard_pairs = 2 * paired(folder).dataset_size()
    folders = {shards * shard_pairs: folder / f"portable-{shards}" for shards in SHARDS}
    for shards, own in zip(SHARDS, folders.values(), strict=True):
        write_corpora(own, shards, shard_pairs)
    small = min(folders)
    by_batching = {
        name: {pairs: _hparams(own, name) for pairs, own in folders.items()} for name in BATCHINGS
    }
    # This comes first, since pages that this process has mapped would stay in the cache.
    for pairs, hparams in by_batching["tokens"].items():
        _cold(f"tokens, {pairs:,} pairs", hparams)
        _cold("  by windows of 4 shards", hparams | {"shard_window": 4})
    for name, hparams in by_batching.items():
        _on_disk(name, hparams, rounds)
        _padding(name, hparams[small])
        _from_histograms(name, hparams[small], small, rounds)


def _hparams(folder, batching):
    kind = "sources" if batching == "split" else "pairs"
    outputs = [f"{side}_{key}" for side in KINDS[kind] for key in ("text_ids", "length")]
    return {"corpus": str(folder / kind), "outputs": outputs, "seed": 0, **BATCHINGS[batching]}


def _cold(name, hparams):
    evict(Path(hparams["corpus"]))
    seconds, rate = in_fresh_process(jobs.read_cold, hparams)
    label = f"{name}, cold: start {seconds:.2f} s, then"
    print(f"  {label:<58}{rate / 1e6:8.2f} M/s", flush=True)


def _warm(corpora):
    """Read every file. A virtual machine may drop idle pages, so each timing begins with this."""
    for path in (path for hparams in corpora for path in Path(hparams["corpus"]).rglob("*.*")):
        with path.open("rb") as file:
            while file.read(1 << 24):
                pass


def _on_disk(name, by_size, rounds):
    _warm(by_size.values())
    small, large = (peak_bytes(jobs.read_epochs, h, _READ_BATCHES) for h in by_size.values())
    _compare_memory(name, small, large)
    _warm(by_size.values())
    starts = _slowest_starts(by_size.values(), rounds)
    _compare_starts(f"{name}: start or resume", *starts)
    cases = {f"{name}, {pairs:,} pairs": _reading(h, rounds) for pairs, h in by_size.items()}
    _warm(by_size.values())
    small, large = measure(cases, rounds).values()
    verdict(f"{name}: speed of the larger", large / small, 0.8, form="{:.0%}")


def _compare_memory(name, small, large):
    label = f"{name}: memory, {small / 1e6:.0f} to {large / 1e6:.0f} MB"
    verdict(label, large / small, at_most=1.1, form="{:.2f}x")


def _compare_starts(name, small, large):
    verdict(f"{name}, against {small:.3f} s", large / small, at_most=1.5, form="{:.2f}x")
    verdict(name, large, at_most=1, form="{:.2f} s")


def _slowest_starts(corpora, rounds):
    """For each corpus, from the hparams to the first tf.data batch: afresh, or from a position."""

    def seconds(hparams, state):
        began = time.perf_counter()
        iterator = tfseq.DataIterator(tfseq.build(hparams))
        if state is not None:
            iterator.load_state_dict(state)
        iterator.get_next()
        return time.perf_counter() - began

    def states(hparams):
        data = tfseq.build(hparams)
        yield None
        for step in jobs.places_in(data.num_batches())[1:]:
            state = tfseq.DataIterator(data).state_dict()
            [position] = state["datasets"].values()
            position["step"] = step
            yield state

    cases = [[partial(seconds, each, state) for state in states(each)] for each in corpora]
    times = [[[case() for case in own] for own in cases] for _ in range(rounds)]
    return [max(map(statistics.median, zip(*own, strict=True))) for own in zip(*times, strict=True)]


def _reading(hparams, rounds):
    """A case that drains other batches each time. The first time traces the loop."""
    data = tfseq.build(hparams)
    keys = tuple(key for key in hparams["outputs"] if key.endswith("length"))
    datasets = cycle([data.epoch(epoch).take(_READ_BATCHES) for epoch in range(rounds + 1)])
    drain(next(datasets), keys)
    return lambda: drain(next(datasets), keys)


def _padding(name, hparams):
    """Against the planner that holds every length, on the same corpus."""
    engine = tfseq.build(hparams).route
    planner = engine.loaded().planner
    shapes = planner.plan(0).shapes
    tokens = sum(int(lengths.sum()) for lengths in planner.items.lengths.values())
    expected = 1 - tokens / sum(int(shapes.rows @ widths) for widths in shapes.widths.values())
    plan, padded = engine.plan(0), 0
    for first in range(0, len(plan), _READ_BATCHES):
        shapes = plan.segments(first, min(first + _READ_BATCHES, len(plan))).shapes
        padded += sum(int(shapes.rows @ widths) for widths in shapes.widths.values())
    label = f"{name}: points of padding above {expected:.2%}"
    verdict(label, 100 * (1 - tokens / padded - expected), at_most=0.5, form="{:.2f}")


def _from_histograms(name, hparams, pairs, rounds):
    def figures(pairs):
        corpus = Path(hparams["corpus"])
        with tempfile.TemporaryDirectory(dir=corpus.parent) as work:
            path = Path(work, "classes.npy")
            write_classes(path, corpus.name, pairs)
            memory, timings = peak_and_result(jobs.plan_without_disk, hparams, path, rounds)
        return memory, *timings

    memory, seconds, rate = figures(pairs)
    for vast in IMAGINED:
        vast_memory, vast_seconds, vast_rate = figures(vast)
        label = f"{name}, histogram of {vast:.0e}"
        _compare_memory(label, memory, vast_memory)
        _compare_starts(f"{label}: start", seconds, vast_seconds)
        speed = f"{label}: {vast_rate / 1e6:.1f} M segments/s"
        verdict(speed, vast_rate / rate, 0.8, form="{:.0%}")
