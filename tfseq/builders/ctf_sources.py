"""From a CTF dataset's hparams to its sources."""

from functools import partial

from tfseq.builders import defaults
from tfseq.builders.file_streams import FileStreams
from tfseq.corpus.ctf import ctf_streams
from tfseq.corpus.file_streams import FileStreamSource
from tfseq.formats.ctf_declarations import ctf_options, ctf_reading, ctf_stream_options
from tfseq.hparams.section import Section


def ctf_dataset() -> defaults.Defaults:
    """A dataset in the CNTK Text Format."""
    return defaults.keyed_stream_dataset() | {"streams": None} | ctf_options()


def ctf_source(dataset: Section) -> list[FileStreamSource]:
    """A source for each stream."""
    streams = FileStreams(dataset, ctf_stream_options())
    reading = ctf_reading(streams.files, dataset, streams.declared)
    return streams.sources(reading.streams, partial(ctf_streams, streams.files, reading))
