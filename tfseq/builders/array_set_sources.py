"""From the hparams of a dataset of array sets to its sources."""

from functools import partial

from tfseq.builders import defaults
from tfseq.builders.file_streams import FileStreams, is_sequence
from tfseq.corpus.array_sets import ArraySets
from tfseq.corpus.file_streams import FileStreamSource
from tfseq.formats.array_records import MAX_INFLATED_BYTES
from tfseq.formats.array_set import ArraySet
from tfseq.hparams.section import Section


def array_set_dataset() -> defaults.Defaults:
    """A dataset of named arrays, in MessagePack files or in memory."""
    return defaults.stream_dataset() | {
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
