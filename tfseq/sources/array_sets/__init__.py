"""The data type "array_set": pscntk's named arrays, in MessagePack files or in memory.

Each named array becomes a stream, and each of its samples an example.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from tfseq.arrays import Array, offsets_of
from tfseq.corpus.arrays import ArrayData
from tfseq.corpus.columns import Sequences
from tfseq.corpus.locations import Locations
from tfseq.errors import DataError, quoted
from tfseq.hparams.section import Section
from tfseq.io.files import File, list_files
from tfseq.sources.array_sets.array_set import ArraySet, read_array_sets
from tfseq.sources.array_sets.message_pack import MAX_INFLATED_BYTES
from tfseq.sources.dataset_keys import Defaults, array_defaults
from tfseq.sources.streams import FileStreams, FileStreamSource, is_sequence
from tfseq.store.cache import Store

# Samples without values take no room in a file, so the file's size does not limit their number.
_MAX_EMPTY_SAMPLES = 1 << 20


def array_set_defaults() -> Defaults:
    """Return the hparams of a dataset of array sets, with their defaults."""
    compression = {"deflate": False, "max_inflated_bytes": MAX_INFLATED_BYTES}
    return array_defaults() | {"arrays": None, "streams": None} | compression


def array_set_source(dataset: Section) -> list[FileStreamSource]:
    """Check the hparams of a dataset of array sets, and return a source for each stream."""
    if (dataset["arrays"] is not None) == bool(dataset["files"]):
        raise dataset.error("arrays", f"or {dataset.name('files')} must be given, and not both")
    streams = FileStreams(dataset, {"alias": None}, needs_files=False)
    in_memory = None if streams.files else (dataset.name("arrays"), ArraySet(dataset["arrays"]))
    max_inflated_bytes = dataset.integer("max_inflated_bytes", 1)
    sets = _ArraySets(streams.files, in_memory, dataset["deflate"], max_inflated_bytes)
    aliases = streams.aliases(sets.first_names())
    with_steps = [name for name in aliases if is_sequence(streams.options(name))]
    takes_all = streams.declared is None
    return streams.sources(aliases, lambda store: sets.read(aliases, with_steps, takes_all, store))


@dataclass(frozen=True, eq=False)
class _ArraySets:
    """The records of some files, or else one set from the hparams."""

    files: tuple[File, ...]
    in_memory: tuple[str, ArraySet] | None  # the hparam's name, for messages, and its set
    deflate: bool
    max_inflated_bytes: int

    def first_names(self) -> list[str]:
        """Return the names of the arrays in the first record."""
        for _, _, record in self._records():
            return list(record)
        raise DataError(f"{list_files(self.files)}: holds no record")

    def read(
        self, aliases: Mapping[str, str], with_steps: Sequence[str], takes_all: bool, store: Store
    ) -> dict[str, ArrayData]:
        """Read all streams. The number of steps may differ from record to record.

        Args:
            aliases: For each stream, the name of its array in the records.
            with_steps: The streams whose second axis counts steps.
            takes_all: True if no streams were declared, so that a further array is an error.
            store: Where the arrays of files are kept once they are parsed.
        """
        pieces = self._pieces(aliases, with_steps, takes_all)
        if self.in_memory:
            stored = dict(pieces)
            locations = None
        else:
            recipe = ["array_set with counts", aliases, with_steps, takes_all, self.deflate]
            stored = store.open(self.files).load(recipe, lambda: pieces)
            locations = Locations.by_file(self.files, "sample", stored["samples by file"])
        streams = {}
        for name in aliases:
            lengths = stored[f"{name} lengths"]
            values = stored[f"{name} values"].reshape(-1, *stored[f"{name} step"])
            streams[name] = ArrayData(
                Sequences(values, offsets_of(lengths), lengths), locations=locations
            )
        return streams

    def _records(self) -> Iterator[tuple[int, str, ArraySet]]:
        """Yield each record after the index of its file, and its place for messages."""
        if self.in_memory:
            yield 0, *self.in_memory
        for number, file in enumerate(self.files):
            for where, record in read_array_sets(file, self.deflate, self.max_inflated_bytes):
                yield number, where, record

    def _pieces(
        self, aliases: Mapping[str, str], with_steps: Sequence[str], takes_all: bool
    ) -> Iterator[tuple[str, Array]]:
        """Check each record, and yield its arrays flat. The store joins the pieces of a name."""
        step_shapes: dict[str, tuple[int, ...]] = {}
        wanted = set(aliases.values())
        empty_samples = 0
        samples_by_file = np.zeros(max(len(self.files), 1), np.int64)
        for file_number, where, record in self._records():
            samples_by_file[file_number] += record.num_samples
            if mismatched := wanted ^ set(record) if takes_all else wanted - set(record):
                verb = "has" if min(mismatched) in record else "lacks"
                problem = f"{verb} {quoted(min(mismatched))}, unlike the first record"
                raise DataError(f"{where}: {problem}")
            if all(array.size == 0 for array in record.values()):
                empty_samples += record.num_samples
            if empty_samples > _MAX_EMPTY_SAMPLES:
                raise DataError(f"{where}: over {_MAX_EMPTY_SAMPLES} samples have no value at all")
            for name, alias in aliases.items():
                array = record[alias] if name in with_steps else record[alias][:, None]
                found = f"{where}: {quoted(alias)} has the shape {list(record[alias].shape)}"
                if array.ndim < 2:
                    raise DataError(f"{found}, with no steps; set its 'sequence' to false")
                if 0 in array.shape[2:]:
                    raise DataError(f"{found}, so its steps hold nothing")
                expected = step_shapes.setdefault(name, array.shape[2:])
                if array.shape[2:] != expected:
                    raise DataError(f"{found}, but the first record's steps are {list(expected)}")
                yield f"{name} values", array.ravel()
                yield f"{name} lengths", np.full(len(array), array.shape[1])
        for name, shape in step_shapes.items():
            yield f"{name} step", np.array(shape, np.int64)
        yield "samples by file", samples_by_file
