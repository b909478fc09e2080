"""The hparam `streams`, of formats whose files hold several."""

import threading
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from tfseq.corpus.arrays import ArrayData, ArraySource
from tfseq.hparams.container import UNCHECKED, join
from tfseq.hparams.section import Section
from tfseq.io.files import File
from tfseq.sources.dataset_keys import array_fields, common_defaults, keyed_array_defaults
from tfseq.store.cache import Store


def declared_streams(dataset: Section, defaults: Mapping[str, Any]) -> dict[str, Section] | None:
    """Each stream's options laid over `defaults`, by name. None if the files are to say."""
    given = dataset["streams"]
    if given is None:
        return None
    is_collection = isinstance(given, Mapping | list | tuple)
    if not (is_collection and given and all(isinstance(name, str) and name for name in given)):
        raise dataset.must_be("streams", "a list of names, or a dict of options by name")
    by_name = given if isinstance(given, Mapping) else dict.fromkeys(given)
    section = Section(by_name, join(dataset.path, "streams"))
    return {name: section.child(name, defaults) for name in by_name}


class SharedRead:
    """Reads all streams when the first is asked for."""

    def __init__(self, read: Callable[[Store], Mapping[str, ArrayData]]) -> None:
        self._read, self._lock = read, threading.Lock()
        self._result: Mapping[str, ArrayData] | Exception | None = None

    def stream(self, name: str, store: Store) -> ArrayData:
        """One of them. Files that fail are not read again for the next."""
        with self._lock:
            if self._result is None:
                try:
                    self._result = self._read(store)
                except Exception as error:
                    self._result = error
        if isinstance(self._result, Exception):
            raise self._result
        return self._result[name]


@dataclass(frozen=True, kw_only=True, eq=False)
class FileStreamSource(ArraySource):
    """One stream of files that hold several."""

    shared: SharedRead
    stream: str

    def read(self, store: Store) -> ArrayData:
        return self.shared.stream(self.stream, store)


_OF_THE_FILES = (*common_defaults(), "allow_extra_keys")

_OF_SEQUENCES = ("stack_frames", "max_seq_length", "min_seq_length", "pad_to_max_seq_length")


class FileStreams:
    """A dataset's `streams`. Each has `own_defaults`, and may depart from the dataset's keys."""

    def __init__(
        self, dataset: Section, own_defaults: Mapping[str, Any], needs_files: bool = True
    ) -> None:
        self._dataset = dataset
        self.files: tuple[File, ...] = array_fields(dataset, needs_files)["files"]
        usual = {
            key: default
            for key, default in keyed_array_defaults().items()
            if key in dataset.values and key not in _OF_THE_FILES
        }
        self._defaults = usual | dict(own_defaults) | {UNCHECKED: ["pad_value"]}
        self.declared = declared_streams(dataset, self._defaults)

    def aliases(self, found: Iterable[str]) -> dict[str, str]:
        """Each stream's name in the files, which hold those that are `found`."""
        found = list(found)
        if self.declared is None:
            return {name: name for name in found}
        aliases = {name: own.optional_text("alias") or name for name, own in self.declared.items()}
        for name, own in self.declared.items():
            Section({"alias": aliases[name]}, own.path).choice("alias", found)
        return aliases

    def options(self, name: str) -> Section:
        """A stream's keys, laid over the dataset's."""
        dataset, streams = self._dataset, self._dataset["streams"]
        given = (streams[name] or {}) if isinstance(streams, Mapping) else {}
        own = {key: self.declared[name][key] for key in given} if self.declared else {}
        values = {**dataset.values, **own, "files": []}
        if not is_sequence(Section(values)):
            values |= {key: self._defaults[key] for key in _OF_SEQUENCES if key not in own}
        return Section(values, join(join(dataset.path, "streams"), name))

    def sources(
        self, names: Iterable[str], read: Callable[[Store], Mapping[str, ArrayData]]
    ) -> list[FileStreamSource]:
        """`read` runs once for all of them."""
        shared, prefix = SharedRead(read), self._dataset["data_name"]
        sources = []
        for name in names:
            fields = array_fields(self.options(name), needs_files=False)
            fields.update(name=f"{prefix}_{name}" if prefix else name, files=self.files)
            sources.append(FileStreamSource(**fields, shared=shared, stream=name))
        return sources


def is_sequence(options: Section) -> bool:
    """Whether the files have steps for a stream, and not one value an example."""
    return bool(options["sequence"]) and options["repeat_over"] is None
