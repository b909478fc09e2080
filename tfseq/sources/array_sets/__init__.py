"""The arrays of array sets as streams. A sample is an example."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from tfseq.arrays import Array, offsets_of
from tfseq.corpus.arrays import ArrayData
from tfseq.corpus.columns import Sequences
from tfseq.errors import DataError, quoted
from tfseq.hparams.section import Section
from tfseq.io.files import File, list_files
from tfseq.sources.array_sets.array_set import ArraySet, read_array_sets
from tfseq.sources.array_sets.records import MAX_INFLATED_BYTES
from tfseq.sources.dataset_keys import Defaults, array_defaults
from tfseq.sources.streams import FileStreams, FileStreamSource, is_sequence
from tfseq.store.cache import Store

_MOST_EMPTY_SAMPLES = 1 << 20  # they take no room in a file, so its size sets no limit


@dataclass(frozen=True, eq=False)
class ArraySets:
    """The records of `files`, or else one set that is `given` with its place in the hparams."""

    files: tuple[File, ...]
    given: tuple[str, ArraySet] | None
    deflate: bool
    max_inflated_bytes: int

    def names(self) -> list[str]:
        """Those of the first record."""
        for _, record in self._records():
            return list(record)
        raise DataError(f"{list_files(self.files)}: holds no record")

    def streams(
        self, aliases: Mapping[str, str], with_steps: Sequence[str], takes_all: bool, store: Store
    ) -> dict[str, ArrayData]:
        """Records may differ in their number of steps."""
        pieces = self._pieces(aliases, with_steps, takes_all)
        if self.given:
            kept = dict(pieces)
        else:
            recipe = ["array_set", aliases, with_steps, takes_all, self.deflate]
            kept = store.open(self.files).load(recipe, lambda: pieces)
        streams = {}
        for name in aliases:
            lengths = kept[f"{name} lengths"]
            values = kept[f"{name} values"].reshape(-1, *kept[f"{name} step"])
            streams[name] = ArrayData(Sequences(values, offsets_of(lengths), lengths))
        return streams

    def _records(self) -> Iterator[tuple[str, ArraySet]]:
        yield from filter(None, [self.given])
        for file in self.files:
            yield from read_array_sets(file, self.deflate, self.max_inflated_bytes)

    def _pieces(
        self, aliases: Mapping[str, str], with_steps: Sequence[str], takes_all: bool
    ) -> Iterator[tuple[str, Array]]:
        steps: dict[str, tuple[int, ...]] = {}
        wanted, empty_samples = set(aliases.values()), 0
        for where, record in self._records():
            for alias in sorted(wanted ^ set(record) if takes_all else wanted - set(record)):
                verb = "has" if alias in record else "lacks"
                raise DataError(f"{where}: {verb} {quoted(alias)}, unlike the first record")
            empty_samples += 0 if any(own.size for own in record.values()) else record.num_samples
            if empty_samples > _MOST_EMPTY_SAMPLES:
                raise DataError(f"{where}: over {_MOST_EMPTY_SAMPLES} samples have no value at all")
            for name, alias in aliases.items():
                array = record[alias] if name in with_steps else record[alias][:, None]
                found = f"{where}: {quoted(alias)} has the shape {list(record[alias].shape)}"
                if array.ndim < 2:
                    raise DataError(f"{found}, with no steps; set its 'sequence' to false")
                if 0 in array.shape[2:]:
                    raise DataError(f"{found}, so its steps hold nothing")
                if steps.setdefault(name, array.shape[2:]) != array.shape[2:]:
                    raise DataError(
                        f"{found}, but the first record's steps are {list(steps[name])}"
                    )
                yield f"{name} values", array.ravel()
                yield f"{name} lengths", np.full(len(array), array.shape[1])
        yield from ((f"{name} step", np.array(step, np.int64)) for name, step in steps.items())


def array_set_defaults() -> Defaults:
    """A dataset of named arrays, in MessagePack files or in memory."""
    return array_defaults() | {
        "arrays": None,
        "streams": None,
        "deflate": False,
        "max_inflated_bytes": MAX_INFLATED_BYTES,
    }


def array_set_source(dataset: Section) -> list[FileStreamSource]:
    """A source for each name."""
    if (dataset["arrays"] is None) == (not dataset["files"]):
        raise dataset.error("arrays", f"or {dataset.name('files')} must be given, and not both")
    streams = FileStreams(dataset, {"alias": None}, needs_files=False)
    given = None if streams.files else (dataset.name("arrays"), ArraySet(dataset["arrays"]))
    limit = dataset.integer("max_inflated_bytes", 1)
    sets = ArraySets(streams.files, given, dataset["deflate"], limit)
    aliases = streams.aliases(sets.names())
    with_steps = [name for name in aliases if is_sequence(streams.options(name))]
    read = partial(sets.streams, aliases, with_steps, streams.declared is None)
    return streams.sources(aliases, read)
