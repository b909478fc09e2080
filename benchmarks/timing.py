"""Draining datasets, and printing ratios."""

import statistics
import time

import tensorflow as tf


@tf.function
def drain(dataset, keys):
    """Read every batch inside the graph, and add up the values of `keys`."""

    def add(total, batch):
        return total + tf.cast(tf.add_n([tf.reduce_sum(batch[key]) for key in keys]), tf.int32)

    return dataset.reduce(0, add)


def measure(cases, rounds):
    """The median rate of each case, which does its work and returns how much it did.

    The cases take turns, so that a slow spell of the machine hits them all. A case's name may end
    in " / " and a variant; the best variant then stands for the case.
    """
    rates = {name: [] for name in cases}
    for _ in range(rounds):
        for name, case in cases.items():
            began = time.perf_counter()
            amount = float(case())
            rates[name].append(amount / (time.perf_counter() - began))
    best = {}
    for name, values in rates.items():
        rate, case = statistics.median(values), name.partition(" / ")[0]
        spread = f"{min(values) / 1e6:.2f} to {max(values) / 1e6:.2f}"
        print(f"  {name:<58}{rate / 1e6:8.2f} M/s  ({spread})", flush=True)
        best[case] = max(rate, best.get(case, 0))
    return best


def draining(dataset, keys):
    """A case that drains `dataset`. It runs once first, to trace the loop and fill caches."""
    drain(dataset, keys)
    return lambda: drain(dataset, keys)


def verdict(name, value, at_least=None, at_most=None, form="{:.1f}x"):
    """Print a figure beside its target."""
    target = ""
    if at_least is not None:
        target = f"at least {form.format(at_least)}: {'met' if value >= at_least else 'MISSED'}"
    if at_most is not None:
        target = f"at most {form.format(at_most)}: {'met' if value <= at_most else 'MISSED'}"
    print(f"  {name:<58}{form.format(value):>8}  {target}", flush=True)


def without_autotuning(dataset):
    """On few cores, tf.data is often faster without its autotuner."""
    options = tf.data.Options()
    options.autotune.enabled = False
    return dataset.with_options(options)
