"""What a builder needs of a route."""

import difflib
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable
from typing import TYPE_CHECKING, Any

from tfseq.builders.report import Report
from tfseq.errors import HParamsError, printable, quoted
from tfseq.plan.strategy import BatchingStrategy

if TYPE_CHECKING:
    from tfseq.pipeline.keras_view import KerasView


Shard = tuple[int, int]  # which worker, and of how many
WHOLE: Shard = (0, 1)
ENDLESS = -1  # tf.data.INFINITE_CARDINALITY


class Route(ABC):
    """A way from sources to batches. The builder's members of the same names describe these."""

    is_random: bool  # whether the order depends on the seed

    @abstractmethod
    def dataset(self, shard: Shard = WHOLE, in_file_order: bool = False) -> Any: ...

    @abstractmethod
    def epoch(self, n: int, start: int, shard: Shard) -> Any: ...

    @abstractmethod
    def num_batches(self, epoch: int) -> int: ...

    @abstractmethod
    def for_keras(self, view: "KerasView", in_file_order: bool) -> Any: ...

    def for_service(self, service: Any, parts: int, epoch: int, options: dict[str, Any]) -> Any:
        raise HParamsError(
            "A tf.data service cannot run the planned route, which calls Python. Set the hparam "
            "'route' to 'streamed', or give each worker a shard of `epoch`."
        )

    @abstractmethod
    def predict(
        self, model: Callable[[Any], Any], view: "KerasView", steps_of: str | None
    ) -> list[Any]: ...

    @abstractmethod
    def report(self, epoch: int) -> Report: ...

    def metadata(self, name: str) -> dict[str, Any]:
        return {}

    @abstractmethod
    def list_items(self) -> list[str]: ...

    @abstractmethod
    def dataset_size(self) -> int: ...

    @abstractmethod
    def with_strategy(self, strategy: BatchingStrategy) -> "Route":
        """The same data in the batches that `strategy` makes."""


def check_start(start: int, epoch: int, count: int) -> None:
    """An epoch may be read from its very end, but not from beyond it."""
    if start > count:
        raise ValueError(f"start is {start}, but epoch {epoch} has only {count} batches")


def check_keys(keys: Iterable[str], available: Collection[str], asker: str) -> None:
    """Refuse a batch key that does not exist, and name the nearest."""
    for key in keys:
        if key not in available:
            [nearest] = difflib.get_close_matches(key[:100], available, n=1, cutoff=0)
            raise HParamsError(
                f"{asker} asks for {quoted(key)}, which is no batch key. The nearest is "
                f"{quoted(nearest)}; all are: {printable(', '.join(available))}"
            )


def check_device_takes(device: str | None, string_keys: list[str]) -> None:
    """Strings cannot leave the host."""
    if device is not None and string_keys:
        raise HParamsError(
            f"Hparam 'device' cannot take the string outputs {printable(string_keys)}; "
            "list the keys that you need in 'outputs'"
        )
