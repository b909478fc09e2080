"""From an HDF dataset's hparams to its sources."""

from tfseq.builders import defaults
from tfseq.builders.file_streams import FileStreams
from tfseq.corpus.file_streams import FileStreamSource
from tfseq.corpus.hdf import hdf_streams
from tfseq.formats.hdf import hdf_keys
from tfseq.hparams.section import Section


def hdf_dataset() -> defaults.Defaults:
    """A dataset in RETURNN's HDF layout."""
    return defaults.keyed_stream_dataset() | {"streams": None}


def hdf_source(dataset: Section) -> list[FileStreamSource]:
    """A source for each key."""
    streams = FileStreams(dataset, {"alias": None})
    aliases, takes_all = streams.aliases(hdf_keys(streams.files[0])), streams.declared is None
    return streams.sources(aliases, lambda _: hdf_streams(streams.files, aliases, takes_all))
