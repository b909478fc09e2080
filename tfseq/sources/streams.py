"""Files that hold several datasets: the hparam `streams`, and one read that serves them all."""

import threading
from collections import deque
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from tfseq.corpus.arrays import ArrayData, ArraySource
from tfseq.hparams.container import UNCHECKED, join
from tfseq.hparams.section import Section
from tfseq.io.files import File
from tfseq.sources.dataset_keys import array_fields, common_defaults, keyed_array_defaults
from tfseq.store.cache import Store

Part = TypeVar("Part")

# Reads the files, and returns every stream by name.
ReadStreams = Callable[[Store], Mapping[str, ArrayData]]

# These describe the files, so one stream cannot set them.
_FILE_KEYS = {*common_defaults(), "allow_extra_keys"} - {"aligned_with"}

# A stream of one value an example does not inherit these from its dataset.
_SEQUENCE_KEYS = (
    "aligned_with",
    "stack_frames",
    "max_seq_length",
    "min_seq_length",
    "pad_to_max_seq_length",
    "crop_length",
)


class SharedRead(Generic[Part]):
    """One pass over some files, for several readers that may run in different threads.

    The pass yields blocks, each a mapping from a name to a part: a table's columns for some rows,
    or a file's whole streams. The first reader to need a block reads it for the others too. Each
    of them is queued only the parts that it asked for, and only until it takes them or leaves.
    If the pass fails, every reader gets that error, and the files are not read again.
    """

    def __init__(self) -> None:
        self._names: dict[Hashable, Sequence[str]] = {}
        self._queues: dict[Hashable, deque[Mapping[str, Part]]] = {}
        self._started: set[Hashable] = set()
        self._lock = threading.Lock()
        self._pass: Iterator[Mapping[str, Part]] | None = None
        self._version: object = None
        self._failure: BaseException | None = None

    def join(self, reader: Hashable, names: Sequence[str]) -> None:
        """Add a reader of the parts called `names`. All must join before any starts."""
        self._names[reader] = names
        self._queues[reader] = deque()

    def leave(self, reader: Hashable) -> None:
        """Queue no more blocks for a reader, which may have found its data in the cache."""
        with self._lock:
            self._queues.pop(reader, None)

    def blocks(
        self,
        reader: Hashable,
        read: Callable[[Sequence[str]], Iterator[Mapping[str, Part]]],
        version: object = None,
    ) -> Iterator[Mapping[str, Part]]:
        """Return a reader's blocks, from the first to the last.

        A reader that comes a second time, or after it has left, gets a pass of its own.

        Args:
            reader: What was passed to `join`.
            read: A generator function that makes a pass for the names that it is given.
            version: The state of the files. If it is not the one that the shared pass began with,
                the reader gets a pass of its own.
        """
        with self._lock:
            if reader in self._queues and reader not in self._started:
                self._started.add(reader)
                if self._pass is None:
                    wanted = [name for other in self._queues for name in self._names[other]]
                    self._pass = read(list(dict.fromkeys(wanted)))
                    self._version = version
                if version == self._version:
                    return self._take(self._queues[reader], self._pass)
        return read(self._names[reader])

    def _take(
        self, queue: deque[Mapping[str, Part]], shared_pass: Iterator[Mapping[str, Part]]
    ) -> Iterator[Mapping[str, Part]]:
        while True:
            # A queued block is taken without the lock, which another reader holds while it reads.
            if not queue:
                with self._lock:
                    if not queue and not self._queue_next(shared_pass):
                        return
            yield queue.popleft()

    def _queue_next(self, shared_pass: Iterator[Mapping[str, Part]]) -> bool:
        """Read one block into every queue. Return False at the end of the files."""
        if self._failure:  # a generator that has raised would seem to have ended
            raise self._failure
        try:
            block = next(shared_pass, None)
        except BaseException as error:
            self._failure = error
            raise
        if block is None:
            return False
        for reader, queue in self._queues.items():
            queue.append({name: block[name] for name in self._names[reader]})
        return True


@dataclass(frozen=True, kw_only=True, eq=False)
class FileStreamSource(ArraySource):
    """One stream of files that hold several."""

    stream: str
    read_streams: ReadStreams
    shared: SharedRead[ArrayData]

    def read(self, store: Store) -> ArrayData:
        def as_one_block(names: Sequence[str]) -> Iterator[Mapping[str, ArrayData]]:
            yield self.read_streams(store)

        return next(self.shared.blocks(self.stream, as_one_block))[self.stream]


class FileStreams:
    """The hparam `streams` of a dataset, which makes a source of each stream in its files.

    A stream has the options in `stream_defaults`, and may override the dataset's array hparams.

    Attributes:
        files: The dataset's files.
        declared: Each stream's options by name, or None if all streams in the files are wanted.
    """

    def __init__(
        self, dataset: Section, stream_defaults: Mapping[str, Any], needs_files: bool = True
    ) -> None:
        self._dataset = dataset
        fields = array_fields(dataset, needs_files)
        self.files: tuple[File, ...] = fields["files"]
        self._is_globbed: bool = fields["is_globbed"]
        overridable = {
            key: default
            for key, default in keyed_array_defaults().items()
            if key in dataset.values and key not in _FILE_KEYS
        }
        self._defaults = {**overridable, **stream_defaults, UNCHECKED: ["pad_value"]}
        self.declared = declared_streams(dataset, self._defaults)

    def aliases(self, found: Iterable[str]) -> dict[str, str]:
        """Map each stream's name to its name in the files, which must be one of `found`."""
        found = list(found)
        if self.declared is None:
            return {name: name for name in found}
        aliases = {}
        for name, stream in self.declared.items():
            alias = stream.optional_text("alias") or name
            aliases[name] = Section({"alias": alias}, stream.path).choice("alias", found)
        return aliases

    def options(self, name: str) -> Section:
        """Return the dataset's hparams, overridden by those that the stream sets itself."""
        streams = self._dataset["streams"]
        overrides = {}
        if self.declared and isinstance(streams, Mapping):
            overrides = {key: self.declared[name][key] for key in streams[name] or {}}
        values = {**self._dataset.values, **overrides, "files": []}
        if not is_sequence(Section(values)):
            values |= {key: self._defaults[key] for key in _SEQUENCE_KEYS if key not in overrides}
        return Section(values, join(join(self._dataset.path, "streams"), name))

    def sources(self, names: Iterable[str], read: ReadStreams) -> list[FileStreamSource]:
        """Make a source for each of `names`. `read` runs once for all of them."""
        shared: SharedRead[ArrayData] = SharedRead()
        prefix = self._dataset["data_name"]
        sources = []
        for name in names:
            shared.join(name, [name])
            fields = array_fields(self.options(name), needs_files=False)
            fields["name"] = f"{prefix}_{name}" if prefix else name
            fields.update(files=self.files, is_globbed=self._is_globbed)
            if fields["aligned_with"] == fields["name"]:  # the dataset aligns its streams with this
                fields["aligned_with"] = None
            sources.append(
                FileStreamSource(**fields, stream=name, read_streams=read, shared=shared)
            )
        return sources


def declared_streams(dataset: Section, defaults: Mapping[str, Any]) -> dict[str, Section] | None:
    """Return each stream's options laid over `defaults`, or None if `streams` is not set."""
    streams = dataset["streams"]
    if streams is None:
        return None
    is_collection = isinstance(streams, Mapping | list | tuple)
    if not (is_collection and streams and all(isinstance(name, str) and name for name in streams)):
        raise dataset.must_be("streams", "a list of names, or a dict of options by name")
    by_name = streams if isinstance(streams, Mapping) else dict.fromkeys(streams)
    section = Section(by_name, join(dataset.path, "streams"))
    return {name: section.child(name, defaults) for name in by_name}


def is_sequence(options: Section) -> bool:
    """Return True if the files hold steps for each example of a stream, and not one value."""
    return bool(options["sequence"]) and options["repeat_over"] is None
