"""What a builder needs of its route, whether that is the engine or TensorFlow's streamed one."""

from __future__ import annotations

import difflib
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from tfseq.corpus.columns import Source
from tfseq.engine.report import NAMES_BY_DEFAULT, Report
from tfseq.errors import HParamsError, printable, quoted
from tfseq.hparams.section import Section, is_integer, read_limit
from tfseq.plan.sharding import Shard
from tfseq.warning_log import warn

OUTPUTS_HPARAM = "Hparam 'outputs'"  # who asks for the batch keys, unless a method names others
_AUTOTUNE = -1  # tf.data.AUTOTUNE
_MOST_BUSY_THREADS = 8


@dataclass(frozen=True)
class Delivery:
    """The hparams that say how batches are handed over. They change no example and no order."""

    num_epochs: int | None = 1  # in a pass; None is endless
    keys: list[str] | None = None  # None stands for the default keys
    prefetch: int | None = None  # here and in `threads`, None picks the tuned value
    threads: int | None = None
    device: str | None = None

    @classmethod
    def read(cls, hparams: Section) -> Delivery:
        """Read and check a builder's top-level keys."""
        threads = _read_tuned(hparams, "num_parallel_calls")
        return cls(
            num_epochs=read_limit(hparams, "num_epochs"),
            keys=_read_output_keys(hparams),
            prefetch=_read_tuned(hparams, "prefetch_buffer_size"),
            threads=None if threads is None else max(threads, 1),
            device=hparams.optional_text("device"),
        )

    @property
    def busy_threads(self) -> int:
        """The number of threads for work that gains from all cores."""
        return self.threads or min(os.cpu_count() or 1, _MOST_BUSY_THREADS)

    def check_device_takes(self, string_keys: list[str]) -> None:
        """Refuse string outputs if batches go to a device, since strings cannot leave the host."""
        if self.device is not None and string_keys:
            raise HParamsError(
                f"Hparam 'device' cannot take the string outputs {printable(string_keys)}; "
                "list the keys that you need in 'outputs'"
            )


class Route(ABC):
    """A way from sources to batches. `Builder` documents the methods that it has too."""

    is_random: bool  # True if the order depends on the seed

    def __init__(self, hparams: Section, sources: Sequence[Source]) -> None:
        self.hparams = hparams
        self.sources = sources
        self.delivery = Delivery.read(hparams)
        self.warnings: list[str] = []  # copies of a route share this list
        self.make_train_split: Callable[[], Route] | None = None  # set in the other splits

    def train_split(self) -> Route:
        """The route that classes and statistics are taken from: that of train, or else this one."""
        return self if self.make_train_split is None else self.make_train_split()

    def warn(self, message: str) -> None:
        """Give a warning that arises after the builder was made: once, and in the report too."""
        if message not in self.warnings:
            self.warnings.append(message)
            warn(message)

    def report(self, epoch: int, max_names: int | None = NAMES_BY_DEFAULT) -> Report:
        return replace(self.count(epoch, max_names), warnings=list(self.warnings))

    @property
    def has_own_seed(self) -> bool:
        """True if the hparams give the seed, and False if it was drawn."""
        return self.hparams["seed"] is not None

    @property
    @abstractmethod
    def seed(self) -> int:
        """The `seed` hparam, or else a seed that was drawn or restored."""

    @abstractmethod
    def reseed(self, seed: int) -> None:
        """Go on with another seed."""

    @abstractmethod
    def num_batches(self, epoch: int) -> int: ...

    @abstractmethod
    def dataset_size(self) -> int: ...

    @abstractmethod
    def count(self, epoch: int, max_names: int | None) -> Report:
        """The report without its warnings."""

    @abstractmethod
    def metadata(self, name: str) -> dict[str, Any]: ...

    @abstractmethod
    def known_keys(self) -> list[str] | None:
        """The keys of a batch, or None if only tracing its transformations can tell."""

    def checked_shard(self, shard: object) -> Shard:
        """The `shard` argument of a public method, or an error that says what is wrong with it."""
        if not (
            isinstance(shard, tuple | list)
            and len(shard) == 2
            and is_integer(shard[0], 0)
            and is_integer(shard[1], shard[0] + 1)
        ):
            raise ValueError(f"shard must be (i, k) with 0 <= i < k, not {quoted(shard)}")
        if shard[1] > 1 and self.is_random and not self.has_own_seed:
            raise HParamsError("Hparam 'seed' must be set for shuffled shards, or they overlap")
        return int(shard[0]), int(shard[1])


def check_keys(keys: Iterable[str], available: Collection[str], asker: str) -> None:
    """Refuse a batch key that does not exist. The error names `asker` and the nearest key."""
    for key in keys:
        if key not in available:
            [nearest] = difflib.get_close_matches(key[:100], available, n=1, cutoff=0)
            raise HParamsError(
                f"{asker} asks for {quoted(key)}, which is no batch key. The nearest is "
                f"{quoted(nearest)}; all are: {printable(', '.join(available))}"
            )


def _read_tuned(hparams: Section, key: str) -> int | None:
    # A mixture has no threads of its own, and so lacks that key.
    if hparams.values.get(key) in (None, _AUTOTUNE):
        return None
    return hparams.integer(key, 0)


def _read_output_keys(hparams: Section) -> list[str] | None:
    keys = hparams["outputs"]
    if keys is None:
        return None
    if not (isinstance(keys, list | tuple) and keys and all(isinstance(k, str) for k in keys)):
        raise hparams.must_be("outputs", "a non-empty list of batch keys")
    return list(dict.fromkeys(keys))
