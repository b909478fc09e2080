"""Reading the keys that say where a text, scalar or label dataset finds its examples."""

from typing import Any

from tfseq.builders.dataset_keys import source_fields
from tfseq.corpus.origins import Lines
from tfseq.hparams.section import Section


def origin_fields(
    dataset: Section, default_name: str = "", processing: Section | None = None
) -> dict[str, Any]:
    """The fields of `Source`, with `origin` and `max_line_bytes`."""
    fields = source_fields(dataset, default_name, processing)
    limit = dataset.integer("max_line_bytes", 1)
    origin = Lines(files=fields["files"], max_line_bytes=limit, is_keyed=dataset["keyed"])
    if dataset["allow_extra_keys"] and not origin.is_keyed:
        raise dataset.error("allow_extra_keys", f"needs {dataset.name('keyed')}")
    planned_only = "keyed" if origin.is_keyed else None
    return fields | {"origin": origin, "max_line_bytes": limit, "planned_only": planned_only}


def optional_switch(dataset: Section, key: str) -> bool | None:
    """True, False, or None where it is left to the file."""
    if not isinstance(dataset[key], bool | None):
        raise dataset.must_be(key, "true, false or None")
    return dataset[key]
