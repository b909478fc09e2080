"""The data type `tags`: words with a tag for each, from CoNLL files or from columns of lists.

`conll.py` reads those files. `source.py` turns words into tokens, and `windows.py` lays out the
texts that are too long for one row.
"""

from dataclasses import replace

from tfseq.hparams.section import Section
from tfseq.sources.dataset_keys import Defaults, Fields, source_fields
from tfseq.sources.scalars import given_classes
from tfseq.sources.tables import origin_fields, table_defaults, wanted_names
from tfseq.sources.tables.preprocess import read_preprocess
from tfseq.sources.tables.readers import READERS, format_by_suffix
from tfseq.sources.tables.shapes import Shape, Wanted
from tfseq.sources.tags.conll import DEFAULT_COLUMNS, Conll
from tfseq.sources.tags.source import TagSource
from tfseq.sources.tags.windows import Windows
from tfseq.sources.text import TextSources, aligned_text_defaults, conversation_defaults
from tfseq.sources.text.vocab import TokenTable

# The words come ready split, and each example is one run of them.
_KEYS_OF_TEXT_ALONE = (
    *conversation_defaults(),
    *("delimiter", "split_pattern", "prefix", "processing_share_with"),
    *("variable_utterance", "utterance_delimiter", "max_utterance_cnt"),
)
_KEYS_OF_CONLL = ("column", "column_names", "file_format", "max_line_bytes")


def tags_defaults() -> Defaults:
    """Return the hparams of a dataset of tagged words."""
    text = aligned_text_defaults()
    return {key: text[key] for key in text if key not in _KEYS_OF_TEXT_ALONE} | {
        "data_type": "tags",
        "classes": None,
        "classes_file": None,
        "tag_subwords": "first",
        "length_filter_mode": "window",
        "window_overlap": None,
    }


def tags_source(dataset: Section, texts: TextSources[TokenTable], index: int) -> TagSource:
    """Check the hparams of the dataset at `index` among `texts`, and return its source."""
    for key in ("keyed", "aligned_with"):
        if dataset[key]:
            raise dataset.error(key, "does not apply to tags, which bring their own words")
    fields = texts.text_fields(index, tags_origin_fields(dataset))
    windows = _read_windows(dataset, fields["truncate_at"])
    if windows:
        markers = len(fields["opening"]) + len(fields["closing"])
        fields.update(truncate_at=None, window=windows.size + markers)
    return TagSource(
        **fields,
        columns=tuple(column.name for column in _wanted(dataset)),
        classes=given_classes(dataset),
        tags_all_subwords=dataset.choice("tag_subwords", ("first", "all")) == "all",
        windows=windows,
    )


def tags_origin_fields(dataset: Section) -> Fields:
    """Read the fields of a `StringSource`. Its blocks have lists of words, and lists of tags."""
    wanted = _wanted(dataset)
    if dataset["file_format"] is not None:
        dataset.choice("file_format", ("conll", *READERS))
    if dataset["values"] is not None or dataset["file_format"] in READERS:
        return origin_fields(dataset, wanted=wanted)
    fields = source_fields(dataset)
    if dataset["file_format"] is None and any(map(format_by_suffix, fields["files"])):
        if any(format_by_suffix(file) in ("csv", "tsv") for file in fields["files"]):
            problem = "is required for CSV and TSV, which have no lists"
            raise dataset.error("file_format", f"{problem}. 'conll' reads a word from each line.")
        return origin_fields(dataset, wanted=wanted)

    for key, default in (table_defaults() | {"allow_extra_keys": False}).items():
        if key not in _KEYS_OF_CONLL and dataset[key] != default:
            raise dataset.error(key, "does not apply to CoNLL files")
    max_line_bytes = dataset.integer("max_line_bytes", 1)
    origin = Conll(
        files=fields["files"],
        columns=(wanted[0].name, wanted[1].name),
        column_names=_column_names(dataset),
        max_line_bytes=max_line_bytes,
    )
    origin = replace(origin, preprocess=read_preprocess(dataset, None, wanted))
    return fields | {
        "origin": origin,
        "max_line_bytes": max_line_bytes,
        "planned_only": "data_type",
    }


def _wanted(dataset: Section) -> list[Wanted]:
    names = wanted_names(dataset) or DEFAULT_COLUMNS
    if len(set(names)) != 2 or len(names) != 2:
        raise dataset.must_be("column", "a list of two names: that of the words, and of the tags")
    return [Wanted(name, Shape.TEXTS) for name in names]


def _column_names(dataset: Section) -> tuple[str, ...] | None:
    names = dataset["column_names"]
    if names is None:
        return None
    if not (isinstance(names, list | tuple) and all(isinstance(name, str) for name in names)):
        raise dataset.must_be("column_names", "a list of strings")
    return tuple(names)


def _read_windows(dataset: Section, size: int | None) -> Windows | None:
    overlap = dataset.optional_integer("window_overlap", 0)
    if size is None or dataset["length_filter_mode"] != "window":
        if overlap is not None:
            needed = f"{dataset.name('max_seq_length')}, and the 'length_filter_mode' 'window'"
            raise dataset.error("window_overlap", f"needs {needed}")
        return None
    if size == 0:
        raise dataset.must_be("max_seq_length", "at least 1 to make windows")
    if overlap is not None and overlap >= size:
        raise dataset.must_be("window_overlap", f"below {dataset.name('max_seq_length')} ({size})")
    if dataset["truncate_side"] == "left":
        raise dataset.error("truncate_side", "needs the 'length_filter_mode' 'truncate'")
    return Windows(size, size // 4 if overlap is None else overlap)
