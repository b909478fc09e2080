"""Each batching's padding, planning time, and tokens a second against plain buckets.

The bound on `frames` only works out which frame each row has, and reads none.
"""

import statistics
import time
from functools import partial

import numpy as np

import tfseq
from benchmarks.corpus import pair_lengths
from benchmarks.text import paired
from benchmarks.text_baselines import BOUNDARIES, LENGTHS
from benchmarks.timing import draining, measure, verdict
from tfseq.gather.block import blocks_of

PLANNED_EXAMPLES = 10_000_000
TOKENS, PACKED = {"type": "tokens", "max_tokens": 4096}, {"type": "packed", "length": 256}
# Batches of about the same number of tokens, since the cost is for each batch.
FOR_PAIRS = {
    "tokens": {"batching": TOKENS},
    "tokens, 16 shapes": {"batching": TOKENS | {"num_shapes": 16}},
    "tokens, laplace order": {"batching": TOKENS, "seq_ordering": "laplace:.1000"},
    "packed": {"batching": PACKED, "batch_size": 16},
    "espnet_unsorted": {"batching": {"type": "espnet_unsorted"}},
    "espnet_sorted": {"batching": {"type": "espnet_sorted"}},
    "espnet_folded": {
        "batching": {"type": "espnet_folded", "fold_lengths": [40, 40]},
        "batch_size": 96,
    },
    "espnet_length": {"batching": {"type": "espnet_length", "batch_bins": 4096}},
    "espnet_numel": {"batching": {"type": "espnet_numel", "batch_bins": 4096}},
}
FOR_ONE_SIDE = {
    "packed, one side": {"batching": PACKED, "batch_size": 16},
    "packed, split": {"batching": PACKED | {"split": True}, "batch_size": 16},
    "chunks": {"chunking": 32, "batch_size": 128},
    "slots": {"batching": {"type": "slots"}},
    "bptt": {"batching": {"type": "bptt", "length": 64}},
    "frames": {"batching": {"type": "frames"}, "batch_size": 4096},
}


def one_side(folder, **hparams):
    dataset = {"files": folder / "train.tgt", "vocab_file": folder / "vocab.tgt"}
    settings = {"outputs": ["text_ids", "length"], "cache_dir": folder / "prepared", "seed": 0}
    return tfseq.MonoTextData({"dataset": dataset, **settings, **hparams})


def run(folder, rounds):
    pairs = {name: paired(folder, bucket_boundaries=[], **own) for name, own in FOR_PAIRS.items()}
    sides = {name: one_side(folder, **own) for name, own in FOR_ONE_SIDE.items()}
    share = "{:.1%}"
    verdict("tokens: padding", pairs["tokens"].report().padding, at_most=0.01, form=share)
    few_shapes = pairs["tokens, 16 shapes"].report().padding
    verdict("tokens, 16 shapes: padding", few_shapes, at_most=0.13, form=share)
    verdict(
        "packed, one side: fill", 1 - sides["packed, one side"].report().padding, 0.99, form=share
    )
    verdict("packed, pairs: fill", 1 - pairs["packed"].report().padding, 0.96, form=share)
    for count in (PLANNED_EXAMPLES // 10, PLANNED_EXAMPLES):
        _planning(count, rounds)
    _gathering("buckets", paired(folder), pairs, LENGTHS, rounds)
    _gathering(
        "buckets, one side",
        one_side(folder, bucket_boundaries=BOUNDARIES),
        sides,
        ["length"],
        rounds,
        bounds={"frames, their order alone": partial(_order_alone, sides["frames"])},
    )


def _gathering(baseline, buckets, builders, keys, rounds, bounds=()):
    """Every pass is a new epoch, so planning is included."""
    cases = {
        name: draining(data.dataset, keys) for name, data in {baseline: buckets, **builders}.items()
    }
    rate = measure(cases | dict(bounds), rounds)
    for name in (*builders, *bounds):
        target = 0.5 if name in builders else None
        verdict(f"{name}, against {baseline}", rate[name] / rate[baseline], target, form="{:.2f}x")


def _order_alone(data):
    plan = data.route.plan(0)
    blocks = blocks_of(plan, batch_bytes=lambda shapes: 0)
    return sum(len(plan.segments(first, stop).row) for first, stop in blocks)


def _planning(count, rounds):
    """From the lengths to a first epoch's plan, with all that is done only once."""
    datasets = [
        # Steps of no width make a corpus that has lengths and takes no memory.
        {
            "data_type": "array",
            "data_name": name,
            "arrays": np.zeros((own.sum(), 0)),
            "lengths": own,
        }
        for name, own in zip("xy", pair_lengths(count), strict=True)
    ]
    floats = np.random.default_rng(0).random(count)

    def planning(batching):
        return lambda: tfseq.MultiAlignedData(
            {"datasets": datasets, "batching": batching}
        ).num_batches()

    cases = {
        "argsort": lambda: np.argsort(floats, kind="stable"),
        "tokens": planning(TOKENS),
        "packed": planning(PACKED),
    }
    seconds = {name: [] for name in cases}
    for _ in range(rounds):
        for name, case in cases.items():
            began = time.perf_counter()
            case()
            seconds[name].append(time.perf_counter() - began)
    median = {name: statistics.median(values) for name, values in seconds.items()}
    for name in ("tokens", "packed"):
        label = f"{name}: planning {count:,} pairs ({median[name]:.2f} s), against argsort"
        verdict(
            label,
            median[name] / median["argsort"],
            at_most=2 if count == PLANNED_EXAMPLES else None,
        )
