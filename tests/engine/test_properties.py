"""What holds for seeded random combinations of hparams, judged by an oracle in plain Python.

A `Case` is a small corpus with its hparams. Each function in `FEATURES` may add some hparams, and
the oracle's functions say what the batches must then hold. To cover a new hparam, add a feature
that draws it, and teach the oracle its meaning if it changes which steps come.

Set TFSEQ_PROPERTY_SEEDS to try more cases.
"""

import os
import random
from collections import Counter, defaultdict
from dataclasses import dataclass, field

import numpy as np
import pytest
from helpers import batches, write

import tfseq

SEEDS = int(os.environ.get("TFSEQ_PROPERTY_SEEDS", 250))
LONGEST = 12
WORDS = [f"w{number}" for number in range(60)]  # they have the ids from 4 on
PAD, BOS, EOS = 0, 1, 2
FINAL_BATCH = "allow_smaller_final_batch"
EQUAL_LENGTHS = ("split", "frames", "slots", "bptt")
BATCHINGS = {
    "examples": lambda rng: {"pad_buckets": rng.random() < 0.3, "rows_multiple": rng.randint(1, 3)},
    "tokens": lambda rng: {
        "max_tokens": rng.choice([10, 24, 60]),
        "max_rows": rng.choice([None, 5]),
        "rows_multiple": rng.randint(1, 2),
        "length_multiple": rng.choice([1, 1, 4]),
        "num_shapes": rng.choice([None, None, 3]),
        "oversized": rng.choice(["alone", "drop"]),
    },
    "packed": lambda rng: {"length": rng.choice([8, 20]), "oversized": "drop"},
    "split": lambda rng: {"type": "packed", "split": True, "length": rng.randint(1, 9)},
    "frames": lambda rng: {},
    "slots": lambda rng: {"length": rng.choice([None, 20])},
    "bptt": lambda rng: {"length": rng.randint(1, 9)},
    "espnet_unsorted": lambda rng: {"sort_batch": rng.choice(["ascending", "descending"])},
    "espnet_sorted": lambda rng: {"sort_in_batch": rng.choice(["ascending", "descending"])},
    "espnet_folded": lambda rng: {"min_batch_size": rng.randint(1, 2)},
    "espnet_length": lambda rng: {"batch_bins": 40, "min_batch_size": rng.randint(1, 2)},
    "espnet_numel": lambda rng: {"batch_bins": 40, "padding": rng.random() < 0.5},
}


@dataclass
class Case:
    kind: str  # a key of BATCHINGS
    size: int
    are_equal: bool = False  # True if all datasets of an example have as many steps
    are_aligned: bool = False  # True if `aligned_with` says so too
    steps: dict = field(default_factory=dict)  # by dataset, each example's values or ids
    datasets: dict = field(default_factory=dict)  # by dataset, its hparams
    top: dict = field(default_factory=dict)
    batching: dict = field(default_factory=dict)
    epochs: int = 1  # so many epochs together ...
    sweeps: int = 1  # ... go over the data so often

    def values_key(self, name):
        return f"{name}_text_ids" if "vocab_file" in self.datasets[name] else f"{name}_values"

    def build(self):
        outputs = ["example_id", "example_weight", "label"]
        for name in self.datasets:
            outputs += [self.values_key(name), f"{name}_start", f"{name}_segment_ids"]
        labels = {"data_type": "int", "data_name": "label", "values": list(range(self.size))}
        hparams = {"datasets": [*self.datasets.values(), labels], "batching": self.batching}
        quick = {"cache_dir": False, "prefetch_buffer_size": 0, "num_parallel_calls": 1}
        return tfseq.MultiAlignedData(hparams | quick | {"outputs": outputs} | self.top)


# Features: each draws some hparams. A few of the combinations are refused.


def batching(rng, case):
    case.batching = {"type": case.kind} | BATCHINGS[case.kind](rng)
    if case.kind not in ("tokens", "espnet_length", "espnet_numel"):
        case.top["batch_size"] = rng.randint(1, 7)
    if case.kind not in ("tokens", "slots", "bptt") and rng.random() < 0.2:
        case.top[FINAL_BATCH] = False


def datasets(rng, case):
    case.are_equal = case.kind in EQUAL_LENGTHS or rng.random() < 0.6
    shared = [rng.randint(0, LONGEST) for _ in range(case.size)]
    has_markers = not case.are_equal
    for name in "abc"[: rng.randint(1, 3)]:
        lengths = shared if case.are_equal else [rng.randint(0, LONGEST) for _ in shared]
        steps = case.steps[name] = [rng.sample(range(4, 4 + len(WORDS)), n) for n in lengths]
        if rng.random() < 0.5:
            dataset = {"data_type": "array", "arrays": [np.array(row, np.int32) for row in steps]}
        else:
            dataset = {
                "values": [" ".join(WORDS[step - 4] for step in row) for row in steps],
                "vocab_file": "vocab",
                "bos_token": rng.choice(["", "<BOS>"]) if has_markers else "",
                "eos_token": rng.choice(["", "<EOS>"]) if has_markers else "",
            }
        case.datasets[name] = dataset | {"data_name": name}
    if case.kind == "espnet_folded":
        case.batching["fold_lengths"] = [5] * len(case.datasets)


def length_limits(rng, case):
    for dataset in case.datasets.values():
        dataset["min_seq_length"] = rng.choice([0, 0, 0, 1, 3])
        if rng.random() < 0.15:
            dataset |= {"max_seq_length": rng.randint(6, 11), "length_filter_mode": "discard"}
    uncut = [dataset for dataset in case.datasets.values() if "max_seq_length" not in dataset]
    if not case.are_equal:
        for dataset in uncut:
            dataset["max_seq_length"] = rng.choice([None, 4, 9])
    elif len(uncut) == len(case.datasets) and rng.random() < 0.3:
        for dataset in uncut:
            dataset["max_seq_length"] = 7


def alignment(rng, case):
    """Aligned datasets stay equal, whatever limits and markers each of them has."""
    if not case.are_equal or len(case.datasets) == 1 or rng.random() < 0.5:
        return
    case.are_aligned = True
    for name, dataset in case.datasets.items():
        dataset["aligned_with"] = None if name == "a" else "a"
        if "length_filter_mode" not in dataset:
            dataset["max_seq_length"] = rng.choice([None, 4, 9])
        if "vocab_file" in dataset:
            dataset["bos_token"] = rng.choice(["", "<BOS>"])
            dataset["eos_token"] = rng.choice(["", "<EOS>"])


def filters(rng, case):
    if len(case.datasets) > 1 and rng.random() < 0.2:
        case.top["length_ratio"] = {"of": "b", "to": "a", "min": 0.5, "max": 2}
    if rng.random() < 0.2:
        case.top["max_dataset_size"] = rng.randint(0, case.size)


def buckets(rng, case):
    if rng.random() < 0.5:
        case.top["length_by"] = rng.choice(list(case.datasets))
    if case.kind == "examples" and rng.random() < 0.6:
        case.top["bucket_boundaries"] = [3, 8]
        case.top["bucket_batch_sizes"] = rng.choice([None, [5, 3, 2]])


def chunks(rng, case):
    if case.kind in EQUAL_LENGTHS:
        return
    if case.are_equal and rng.random() < 0.6:
        case.top["chunking"] = [rng.randint(1, 6), rng.randint(1, 6)]
        case.top["min_chunk_size"] = rng.choice([0, 0, 2])
    if rng.random() < 0.15:
        case.top["chunk_context"] = [dict.fromkeys(case.datasets, rng.randint(0, 2)) for _ in "lr"]


def ordering(rng, case):
    draw = rng.random()
    if draw < 0.15:
        case.top["shuffle"] = False
    elif draw < 0.3 and case.kind in ("examples", "tokens", "packed", "split", "slots", "bptt"):
        case.top["shuffle_buffer_size"] = 4
    elif draw < 0.4 and case.kind in ("frames", "slots", "bptt"):
        case.batching["randomization_window"] = 30
    elif draw < 0.65 and case.kind in ("examples", "tokens", *EQUAL_LENGTHS):
        orders = ["reverse", "sorted", "random:2", "laplace:2", "sort_bin_shuffle_x2:.3"]
        case.top["seq_ordering"] = rng.choice([*orders, "default_every_n:3", "sorted"])


def shuffle_chunks(rng, case):
    is_cut = case.kind == "split" or ("chunking" in case.top and "espnet" not in case.kind)
    if is_cut and case.top.get("shuffle", True) and rng.random() < 0.5:
        case.top["shuffle_chunks"] = True


def schedule(rng, case):
    draw = rng.random()
    if draw < 0.2:
        case.top["partition_epoch"] = case.epochs = rng.randint(2, 3)
    elif draw < 0.35:
        case.top["repeat_epoch"] = case.sweeps = 2
    elif draw < 0.7 and case.kind in ("frames", "slots", "bptt") and FINAL_BATCH not in case.top:
        total = sum(len(example(case, i)["a"]) for i in selection(case)[0])
        if total and total % 2 == 0:
            case.batching["epoch_size"], case.epochs, case.sweeps = total * 3 // 2, 2, 3


FEATURES = [
    batching,
    datasets,
    length_limits,
    alignment,
    filters,
    buckets,
    chunks,
    ordering,
    shuffle_chunks,
    schedule,
]


def draw_case(seed):
    rng = random.Random(seed)
    kind = rng.choice([*BATCHINGS, "examples", "examples", "tokens", "packed", "split"])
    case = Case(kind, size=rng.choice([1, 6, 15, 25]), top={"seed": seed})
    for feature in FEATURES:
        feature(rng, case)
    return case


# The oracle. It follows the manual, and uses nothing of tfseq's.


def truncations(case):
    """The limit of each dataset that truncates."""
    return {
        name: dataset["max_seq_length"]
        for name, dataset in case.datasets.items()
        if dataset.get("max_seq_length") and "length_filter_mode" not in dataset
    }


def example(case, i):
    """Each dataset's steps of example i, truncated and with markers."""
    sides, limits = {}, truncations(case)
    for name in case.datasets:
        limit = min(limits.values(), default=None) if case.are_aligned else limits.get(name)
        opening, closing = (
            marker(case, name, "bos_token", BOS),
            marker(case, name, "eos_token", EOS),
        )
        sides[name] = opening + case.steps[name][i][:limit] + closing
    return sides


def marker(case, name, key, marker_id):
    """A dataset's own marker, or padding opposite that of a dataset aligned with it."""
    if case.datasets[name].get(key):
        return [marker_id]
    is_opposite = case.are_aligned and any(other.get(key) for other in case.datasets.values())
    return [PAD] if is_opposite else []


def hparam_path(case, name, key):
    return f"datasets[{list(case.datasets).index(name)}].{key}"


def why_filtered(case, i):
    for name, dataset in case.datasets.items():
        length = len(case.steps[name][i])
        if length < dataset["min_seq_length"]:
            return hparam_path(case, name, "min_seq_length")
        if "length_filter_mode" in dataset and length > dataset["max_seq_length"]:
            return hparam_path(case, name, "max_seq_length")
    if ratio := case.top.get("length_ratio"):
        of, to = (len(example(case, i)[ratio[side]]) for side in ("of", "to"))
        if not to * ratio["min"] <= of <= to * ratio["max"]:
            return "length_ratio"
    return None


def selection(case):
    """The examples that pass the filters, and the number that each reason drops."""
    kept, dropped = [], Counter()
    for i in range(case.size):
        reason = why_filtered(case, i)
        if reason is None and len(kept) == case.top.get("max_dataset_size"):
            reason = "max_dataset_size"
        if reason:
            dropped[reason] += 1
        else:
            kept.append(i)
    return kept, dropped


def ranges(case, length):
    """The (start, stop) of each chunk of so many steps, or of all of them."""
    if "chunking" not in case.top:
        return [(0, length)]
    size, step = case.top["chunking"]
    starts = [s for s in range(0, length, step) if not s or length - s > case.top["min_chunk_size"]]
    return [(start, min(start + size, length)) for start in starts]


def items(case, i):
    """What example i is batched as: for each chunk, the steps' numbers by dataset."""
    lefts, rights = case.top.get("chunk_context", [{}, {}])
    by_name = [
        [range(low - lefts.get(name, 0), high + rights.get(name, 0)) for low, high in spans]
        for name, steps in example(case, i).items()
        for spans in [ranges(case, len(steps))]
    ]
    return [dict(zip(case.datasets, chunk, strict=True)) for chunk in zip(*by_name, strict=True)]


def is_oversized(case, item):
    longest, options = max(map(len, item.values())), case.batching
    if case.kind == "tokens":
        padded = longest + -longest % options["length_multiple"]
        return padded * options["rows_multiple"] > options["max_tokens"]
    return case.kind == "packed" and longest > options["length"]


def why_unbatched(case, item):
    if case.kind in ("split", "frames", "bptt") and not item["a"]:
        return "batching.type"
    if is_oversized(case, item) and case.batching["oversized"] == "drop":
        return "batching.oversized"
    return None


@dataclass
class Sweep:
    """What one sweep over the data holds."""

    dropped: Counter  # by reason
    cut: dict = field(default_factory=lambda: defaultdict(set))  # the examples, by reason
    steps: Counter = field(default_factory=Counter)  # of (example, dataset, step)
    examples: set = field(default_factory=set)
    oversized: set = field(default_factory=set)


def expected_sweep(case):
    kept, dropped = selection(case)
    sweep = Sweep(dropped)
    for i in kept:
        reasons = [why_unbatched(case, item) for item in items(case, i)]
        if None not in reasons:
            sweep.dropped[reasons[0] if reasons else "chunking"] += 1
            continue
        sweep.examples.add(i)
        for item, reason in zip(items(case, i), reasons, strict=True):
            if reason:
                sweep.cut[reason].add(i)
                continue
            sweep.steps.update((i, name, step) for name, steps in item.items() for step in steps)
            if is_oversized(case, item):
                sweep.oversized.add(i)
        for name, limit in truncations(case).items():
            if len(case.steps[name][i]) > limit:
                sweep.cut[hparam_path(case, name, "max_seq_length")].add(i)
        length = len(example(case, i)["a"])
        if len({step for span in ranges(case, length) for step in range(*span)}) < length:
            sweep.cut["chunking"].add(i)
    return sweep


# The checks.


def as_list(value):
    return value if isinstance(value, list) else [value]


def segments_of(case, batch):
    """Check a batch's values and padding. Return each segment's example, and steps by dataset."""
    segments = []
    for row, ids in enumerate(batch["example_id"]):
        assert as_list(batch["example_weight"][row]) == [i >= 0 for i in as_list(ids)]
        due = {name: [PAD] * len(as_list(batch[case.values_key(name)][row])) for name in case.steps}
        for place, i in enumerate(as_list(ids)):
            if i < 0:
                continue
            assert as_list(batch["label"][row])[place] == i
            item, columns = {}, {}
            for name, steps in example(case, i).items():
                numbers = as_list(batch[f"{name}_segment_ids"][row])
                columns[name] = [at for at, number in enumerate(numbers) if number == place + 1]
                start = as_list(batch[f"{name}_start"][row])[place]
                item[name] = range(start, start + len(columns[name]))
                for at, step in zip(columns[name], item[name], strict=True):
                    due[name][at] = steps[step] if 0 <= step < len(steps) else PAD
            if case.are_equal:  # the sides hold the same steps, in the same places
                assert all(item[name] == item["a"] for name in item)
                assert all(columns[name] == columns["a"] for name in item)
            segments.append((i, item))
        assert {name: as_list(batch[case.values_key(name)][row]) for name in due} == due
    return segments


def steps_in(segments):
    return Counter((i, name, step) for i, item in segments for name in item for step in item[name])


def check_shape(case, batch, segments):
    rows, options = len(batch["example_id"]), case.batching
    assert rows % options.get("rows_multiple", 1) == 0
    if case.kind == "tokens":
        widths = [len(batch[case.values_key(name)][0]) for name in case.datasets]
        assert all(width % options["length_multiple"] == 0 for width in widths)
        assert rows <= (options["max_rows"] or rows)
        assert rows * max(widths) <= options["max_tokens"] or rows == options["rows_multiple"]
    if case.kind == "examples" and "length_by" in case.top:
        lengths = [len(item[case.top["length_by"]]) for _, item in segments]
        for boundary in case.top.get("bucket_boundaries", []):
            assert len({length < boundary for length in lengths}) == 1
        is_sorted = case.top.get("seq_ordering") == "sorted"
        if is_sorted and "chunking" not in case.top and case.sweeps == 1:
            assert lengths == sorted(lengths)


def check_report(case, sweep, report, found, segments):
    present, steps = {i for i, _ in segments}, steps_in(segments)
    assert (report.examples, report.kept, report.batches) == (case.size, len(present), len(found))
    assert report.kept + report.in_other_epochs + sum(report.dropped.values()) == case.size
    assert report.in_other_epochs >= 0
    for name in case.datasets:
        counts = report.datasets[name]
        assert counts.tokens == sum(len(item[name]) for _, item in segments)
        assert counts.padded == sum(np.size(batch[case.values_key(name)]) for batch in found)
    dropped, cut = Counter(sweep.dropped), {why: ids & present for why, ids in sweep.cut.items()}
    if case.epochs > 1:  # the batching meets only some examples, so only the filters' counts hold
        assert report.dropped.items() >= selection(case)[1].items()
        return
    missing = Counter({key: count * case.sweeps for key, count in sweep.steps.items()}) - steps
    dropped[FINAL_BATCH] = len(sweep.examples - present)
    cut[FINAL_BATCH] = {i for i, _, _ in missing} & present
    assert report.dropped == +dropped
    assert report.cut == {why: len(ids) for why, ids in cut.items() if ids}
    assert report.oversized == len(sweep.oversized)


def check_resume_and_shards(data, epoch, whole, rng):
    start, workers = rng.randint(0, max(len(whole) - 1, 0)), rng.randint(2, 3)
    assert batches(data.batches(epoch, start)) == whole[start:]
    shares = [batches(data.batches(epoch, start, (worker, workers))) for worker in range(workers)]
    for batch, *parts in zip(whole[start:], *shares, strict=True):
        for key, rows in batch.items():
            assert len({np.shape(part[key]) for part in parts}) == 1
            assert [row for part in parts for row in part[key]][: len(rows)] == rows
        weights = [row for part in parts for row in part["example_weight"]]
        assert not np.any(weights[len(batch["example_weight"]) :])


def check_case(case, data, rng):
    sweep, all_segments = expected_sweep(case), []
    first = rng.randint(0, 2) * case.epochs
    for epoch in range(first, first + case.epochs):
        found, segments = batches(data.batches(epoch)), []
        assert data.num_batches(epoch) == len(found) <= data.route.most_batches()
        for batch in found:
            in_batch = segments_of(case, batch)
            check_shape(case, batch, in_batch)
            segments += in_batch
        check_report(case, sweep, data.report(epoch), found, segments)
        all_segments += segments
    check_resume_and_shards(data, epoch, found, rng)
    due = Counter({key: count * case.sweeps for key, count in sweep.steps.items()})
    if FINAL_BATCH in case.top:
        assert steps_in(all_segments) <= due
    else:
        assert steps_in(all_segments) == due
        assert {i for i, _ in all_segments} == sweep.examples


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_random_combinations_of_hparams():
    write("vocab", WORDS)
    accepted, refused = Counter(), Counter()
    for seed in range(SEEDS):
        case = draw_case(seed)
        try:
            data = case.build()
        except tfseq.HParamsError as error:
            refused[str(error)] += 1
            continue
        accepted[case.kind] += 1
        try:
            check_case(case, data, random.Random(seed))
        except Exception as error:
            raise AssertionError(f"Seed {seed} fails: {case.batching}, {case.top}") from error
    assert accepted.total() >= 0.85 * SEEDS, refused
    assert set(accepted) == set(BATCHINGS)
