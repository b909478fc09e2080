"""From an audio dataset's hparams to its source."""

from tfseq.builders.dataset_keys import optional_file, stream_fields
from tfseq.builders.defaults import Defaults, keyed_stream_dataset
from tfseq.corpus.audio import AudioSource, is_list
from tfseq.hparams.section import Section


def audio_dataset() -> Defaults:
    """A dataset of audio files."""
    return keyed_stream_dataset() | {
        "base_dir": None,
        "segments_file": None,
        "shape_file": None,
        "sample_rate": None,
        "channels": None,
        "convert": False,
        "dtype": "float32",
    }


def audio_source(dataset: Section) -> AudioSource:
    """`files` are either scp files or the recordings themselves."""
    fields = stream_fields(dataset)
    are_lists = {is_list(file) for file in fields["files"]}
    if len(are_lists) > 1:
        raise dataset.error("files", "mixes scp files and recordings")
    if dataset["base_dir"] is not None and not all(are_lists):
        raise dataset.error("base_dir", "is for scp files, whose names end in .scp")
    return AudioSource(
        **fields,
        base_dir=dataset.optional_path("base_dir"),
        segments_file=optional_file(dataset, "segments_file"),
        shape_file=optional_file(dataset, "shape_file"),
        rate=dataset.optional_integer("sample_rate", 1),
        channels=dataset.optional_integer("channels", 1),
        converts=dataset["convert"],
        dtype=dataset.choice("dtype", ("float32", "float64")),
    )
