"""Speed, anonymous memory and resuming, with ten times the pairs or four times the tokens."""

import shutil
import statistics
import time
from itertools import islice

import tfseq
from benchmarks.corpus import SIDES, write_corpus
from benchmarks.memory import peak_bytes
from benchmarks.text import paired
from benchmarks.text_baselines import LENGTHS
from benchmarks.timing import drain, draining, measure, verdict

GROWTH, LINE_COPIES = 10, 4
BATCHINGS = {
    "buckets": {},
    "tokens": {"bucket_boundaries": [], "batching": {"type": "tokens", "max_tokens": 4096}},
    "packed": {
        "bucket_boundaries": [],
        "batching": {"type": "packed", "length": 256, "oversized": "drop"},
        "batch_size": 16,
    },
}
WINDOWED = BATCHINGS["tokens"] | {"shuffle_buffer_size": 100_000}


def run(folder, rounds):
    pairs = paired(folder).dataset_size()
    large, long = folder / "more-pairs", _with_longer_lines(folder)
    write_corpus(large, GROWTH * pairs)
    corpora = {f"{pairs:,}": folder, f"{GROWTH * pairs:,}": large}

    def memory(name, job, hparams):
        base, with_pairs, with_tokens = (peak_bytes(job, c, hparams) for c in (folder, large, long))
        label = f"{name}: {base / 1e6:.0f} to {with_pairs / 1e6:.0f} MB, growth an example"
        verdict(label, (with_pairs - base) / (GROWTH - 1) / pairs, at_most=100, form="{:.0f} B")
        label = f"{name}: memory with {LINE_COPIES} times the tokens"
        verdict(label, with_tokens / base, at_most=1.1, form="{:.2f}x")

    memory("preparing", _prepare, {})
    for name, hparams in (BATCHINGS | {"tokens in windows": WINDOWED}).items():
        memory(name, _read_epochs, hparams)
    for name, hparams in BATCHINGS.items():
        cases = {
            f"{name}, {size} pairs": draining(paired(corpus, **hparams).dataset, LENGTHS)
            for size, corpus in corpora.items()
        }
        small_rate, large_rate = measure(cases, rounds).values()
        verdict(f"{name}: speed of the larger", large_rate / small_rate, 0.7, form="{:.0%}")
        for size, corpus in corpora.items():
            _resuming(f"{name}, {size}", corpus, hparams, rounds)


def _prepare(corpus, hparams):
    shutil.rmtree(corpus / "prepared", ignore_errors=True)
    paired(corpus, **hparams)


def _read_epochs(corpus, hparams):
    """Enough of them that the planner holds as many plans as it ever will."""
    drain(paired(corpus, num_epochs=4, **hparams).dataset, LENGTHS)


def _resuming(name, corpus, hparams, rounds):
    """From the hparams to the first batch, on the prepared corpus."""

    def seconds_to_first_batch(state):
        began = time.perf_counter()
        iterator = tfseq.DataIterator(paired(corpus, num_epochs=-1, **hparams))
        if state is not None:
            iterator.load_state_dict(state)
        iterator.get_next()
        return time.perf_counter() - began

    data = paired(corpus, num_epochs=-1, **hparams)
    count, iterator, states = data.num_batches(), tfseq.DataIterator(data), [None]
    batches = iter(iterator)
    # The middle of the first epoch, each of its last steps, and the start of the next.
    for steps in (count // 2, count - count // 2 - 2, 1, 1):
        for _ in islice(batches, steps):
            pass
        states.append(iterator.state_dict())
    del iterator, batches
    times = [[seconds_to_first_batch(state) for state in states] for _ in range(rounds)]
    fresh, *resumed = map(statistics.median, zip(*times, strict=True))
    label = f"{name}: slowest resume, against a start of {fresh:.2f} s"
    verdict(label, max(resumed) / fresh, at_most=1.5, form="{:.2f}x")


def _with_longer_lines(corpus):
    folder = corpus / "more-tokens"
    folder.mkdir(exist_ok=True)
    for side in (side for side in SIDES if not (folder / f"vocab.{side}").exists()):
        with (corpus / f"train.{side}").open("rb") as lines:
            longer = (b" ".join([line.rstrip()] * LINE_COPIES) + b"\n" for line in lines)
            with (folder / f"train.{side}").open("wb") as out:
                out.writelines(longer)
        shutil.copy(corpus / f"vocab.{side}", folder)
    return folder
