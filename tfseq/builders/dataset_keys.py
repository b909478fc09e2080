"""Reading the keys that all datasets have."""

from typing import Any

from tfseq.formats.files import CODECS, find_files
from tfseq.hparams.section import Section


def source_fields(dataset: Section, default_name: str = "") -> dict[str, Any]:
    """The fields of `Source`."""
    compression = dataset.optional_text("compression_type")
    if compression and compression.upper() not in CODECS:
        raise dataset.must_be("compression_type", f"None, '' or one of {', '.join(CODECS)}")
    return {
        "name": dataset.optional_text("data_name") or default_name,
        "hparam": dataset.path,
        "files": find_files(dataset.paths("files"), compression and compression.upper()),
    }
