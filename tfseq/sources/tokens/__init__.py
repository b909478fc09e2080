"""The data type "token_ids": text that is already ids.

Lists of ids in tables are copied into the cache (`lists.py`). Binary files (`formats.py`) are read
in place (`mapped.py`). Both give the column of a text, and so all its batch keys.
"""

from pathlib import PurePath

from tfseq.hparams.container import UNCHECKED
from tfseq.hparams.section import Section
from tfseq.io.files import File
from tfseq.sources.dataset_keys import Defaults, Fields, common_defaults, source_fields
from tfseq.sources.tables import origin_defaults, origin_fields
from tfseq.sources.tables.readers import READERS
from tfseq.sources.tables.shapes import Shape, Wanted
from tfseq.sources.text import TextSources, aligned_text_defaults
from tfseq.sources.text.vocab import TokenTable
from tfseq.sources.tokens.formats import RAW_DTYPES, IdFormat, megatron_pair
from tfseq.sources.tokens.lists import LABELS_KEY, MASK_KEY, IdSource
from tfseq.sources.tokens.mapped import IdFiles, MappedIdSource

_BINARY_FORMATS = ("megatron", "raw", "npy")
_RAW_KEYS = ("dtype", "header_bytes")
_DEFAULT_COLUMN = "input_ids"

# The keys that mean for ids what they mean for text.
_TEXT_KEYS = (
    *("tokenizer", "vocab_file", "vocab_has_special_tokens", "vocab_has_counts", "vocab_has_ids"),
    *("vocab_share_with", "pad_token", "unk_token", "pad_side", "truncate_side"),
    *("max_seq_length", "min_seq_length", "length_filter_mode", "pad_to_max_seq_length"),
)


def token_ids_defaults() -> Defaults:
    """Return the hparams of a dataset of token ids."""
    text = aligned_text_defaults()
    own: Defaults = {
        "vocab_size": None,
        "special_ids": [],
        "bos_token": None,
        "eos_token": None,
        "split_at_id": None,
        LABELS_KEY: None,
        MASK_KEY: None,
        "dtype": None,
        "header_bytes": None,
    }
    defaults = origin_defaults() | {key: text[key] for key in _TEXT_KEYS} | own
    return defaults | {UNCHECKED: [*defaults[UNCHECKED], "pad_token", "unk_token"]}


def token_ids_source(dataset: Section, texts: TextSources[TokenTable], index: int) -> IdSource:
    """Check the hparams. `index` is the dataset's place in `texts`, which has its vocabulary."""
    _check_vocab_keys(dataset)
    fields = source_fields(dataset, needs_files=dataset["values"] is None)
    format_name = _binary_format(dataset, fields["files"])
    if format_name != "raw":
        _refuse(dataset, _RAW_KEYS, "is only for raw files, whose 'file_format' is 'raw'")
    source_class: type[IdSource]
    if format_name is None:
        source_class, fields = IdSource, _list_fields(dataset)
    else:
        source_class, fields = MappedIdSource, _binary_fields(dataset, fields, format_name)
    split_at = dataset.optional_integer("split_at_id", 0)
    source = source_class(**texts.text_fields(index, fields), split_at=split_at)

    if split_at is not None and split_at >= source.vocab.size:
        raise dataset.must_be("split_at_id", f"below the vocabulary's size, {source.vocab.size}")
    for key, markers in (("bos_token", source.opening), ("eos_token", source.closing)):
        if len(markers) > 1:
            raise dataset.error(key, "stands for several of the tokenizer's markers; name one")
    return source


def _check_vocab_keys(dataset: Section) -> None:
    others = ("tokenizer", "vocab_file", "vocab_share_with")
    named = [key for key in others if dataset[key] not in (None, "")]
    if dataset["vocab_size"] is not None:
        if named:
            raise dataset.error("vocab_size", f"cannot be combined with {dataset.name(named[0])}")
    elif not named:
        raise dataset.error(
            "vocab_size", "is required unless there is a 'tokenizer' or 'vocab_file'"
        )
    elif dataset["special_ids"]:
        raise dataset.error("special_ids", f"needs {dataset.name('vocab_size')}")


def _binary_format(dataset: Section, files: tuple[File, ...]) -> str | None:
    """Return the name of the files' format, or None if the ids are in lists."""
    if dataset["file_format"] is not None:
        name = dataset.choice("file_format", (*_BINARY_FORMATS, *READERS))
        return name if name in _BINARY_FORMATS else None
    of_bin = "megatron" if dataset["dtype"] is None else "raw"
    by_suffix = {".npy": "npy", ".idx": "megatron", ".bin": of_bin}
    names = {by_suffix.get(_suffix(file)) for file in files}
    if len(names) > 1:
        raise dataset.error("files", "names files of different formats")
    return next(iter(names), None)


def _suffix(file: File) -> str:
    """The suffix that tells the format, which stands before that of any compression."""
    path = PurePath(file.path.lower())
    return path.with_suffix("").suffix if file.compression else path.suffix


def _list_fields(dataset: Section) -> Fields:
    if dataset[LABELS_KEY] is not None:
        dataset.refuse_with(LABELS_KEY, [MASK_KEY])
    if dataset["split_at_id"] is not None:
        dataset.refuse_with("split_at_id", ["key_column"])
    weights_key = next((key for key in (LABELS_KEY, MASK_KEY) if dataset.optional_text(key)), None)
    names = [dataset.optional_text("column") or _DEFAULT_COLUMN]
    if weights_key is not None:
        names.append(dataset[weights_key])
    fields = origin_fields(dataset, wanted=[Wanted(name, Shape.INTS) for name in names])
    own = {"weights_key": weights_key, "drops_unlabelled": weights_key}
    return fields | own | {"planned_only": "data_type"}


def _binary_fields(dataset: Section, fields: Fields, format_name: str) -> Fields:
    for key, default in (origin_defaults() | {LABELS_KEY: None, MASK_KEY: None}).items():
        is_for_lists = key not in common_defaults() and key != "file_format"
        if is_for_lists and _is_given(dataset[key], default):
            raise dataset.error(key, "is for lists of ids, and not for binary files")
    id_format = IdFormat(format_name)
    if format_name == "raw":
        header_bytes = dataset.optional_integer("header_bytes", 0) or 0
        id_format = IdFormat(format_name, dataset.choice("dtype", RAW_DTYPES), header_bytes)
    files = fields["files"]
    if format_name == "megatron":  # Either file names the pair, and a pattern may find both.
        listed = set(files)
        pairs = [(file, megatron_pair(file)[0]) for file in files]
        files = tuple(ids for file, ids in pairs if file == ids or ids not in listed)
    origin = IdFiles(files=files, id_format=id_format)
    own = {"files": files, "origin": origin, "max_line_bytes": dataset["max_line_bytes"]}
    return fields | own | {"planned_only": "data_type"}


def _is_given(value: object, default: object) -> bool:
    return value is not None if default is None else value != default


def _refuse(dataset: Section, keys: tuple[str, ...], problem: str) -> None:
    for key in keys:
        if dataset[key] is not None:
            raise dataset.error(key, problem)
