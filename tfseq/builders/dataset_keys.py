"""Reading the keys that all datasets have."""

from typing import Any

from tfseq.formats.files import CODECS, find_files
from tfseq.hparams.functions import resolve_function
from tfseq.hparams.section import Section


def source_fields(
    dataset: Section, default_name: str = "", processing: Section | None = None
) -> dict[str, Any]:
    """The fields of `Source`. The transformations are those of `processing`, if it is given."""
    processing = processing or dataset
    transformations = tuple(
        resolve_function(entry, processing.name(f"other_transformations[{index}]"))
        for index, entry in enumerate(processing["other_transformations"])
    )
    compression = dataset.optional_text("compression_type")
    if compression and compression.upper() not in CODECS:
        raise dataset.must_be("compression_type", f"None, '' or one of {', '.join(CODECS)}")
    return {
        "name": dataset.optional_text("data_name") or default_name,
        "transformations": transformations,
        "hparam": dataset.path,
        "files": find_files(dataset.paths("files"), compression and compression.upper()),
    }
