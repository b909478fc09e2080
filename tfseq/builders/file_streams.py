"""From one entry of `datasets` to a source for each stream of its files."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from tfseq.builders import defaults
from tfseq.builders.dataset_keys import stream_fields
from tfseq.corpus.file_streams import FileStreamSource, SharedRead
from tfseq.corpus.store import Store
from tfseq.corpus.streams import Stream
from tfseq.formats.files import File
from tfseq.hparams.container import UNCHECKED, join
from tfseq.hparams.section import Section
from tfseq.hparams.streams import declared_streams

_OF_THE_FILES = (*defaults.any_dataset(), "allow_extra_keys")
_OF_SEQUENCES = ("stack_frames", "max_seq_length", "min_seq_length", "pad_to_max_seq_length")


class FileStreams:
    """A dataset's `streams`. Each has `own_defaults`, and may depart from the dataset's keys."""

    def __init__(
        self, dataset: Section, own_defaults: Mapping[str, Any], needs_files: bool = True
    ) -> None:
        self._dataset = dataset
        self.files: tuple[File, ...] = stream_fields(dataset, needs_files)["files"]
        usual = {
            key: default
            for key, default in defaults.keyed_stream_dataset().items()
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
        self, names: Iterable[str], read: Callable[[Store], Mapping[str, Stream]]
    ) -> list[FileStreamSource]:
        """`read` runs once for all of them."""
        shared, prefix = SharedRead(read), self._dataset["data_name"]
        sources = []
        for name in names:
            fields = stream_fields(self.options(name), needs_files=False)
            fields.update(name=f"{prefix}_{name}" if prefix else name, files=self.files)
            sources.append(FileStreamSource(**fields, shared=shared, stream=name))
        return sources


def is_sequence(options: Section) -> bool:
    """Whether the files have steps for a stream, and not one value an example."""
    return bool(options["sequence"]) and options["repeat_over"] is None
