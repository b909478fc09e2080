"""From the hparam `tokenizer` to a `Tokenizer`: a file, a folder, a hub name or an object."""

import os
import re
from typing import Any

import pyarrow as pa
import pyarrow.fs

from tfseq.errors import DataError, MissingFileError, printable, quoted
from tfseq.hparams.section import Section
from tfseq.io.files import File, is_url
from tfseq.io.urls import locate_url, split_query
from tfseq.sources.text.hub import download_tokenizer
from tfseq.sources.text.tokenizer_config import TEMPLATES_FOLDER, TokenizerConfig, read_config
from tfseq.sources.text.tokenizers import JSON_FILE, ByteTokenizer, Tokenizer, parse_tokenizer
from tfseq.sources.text.vocab import DEFAULT_SPELLINGS

# "gpt2" or "google-t5/t5-small", perhaps with "@" and a branch, a tag or a commit.
_HUB_NAME = re.compile(r"(?P<model>(?:\w[\w.-]*/)?\w[\w.-]*)(?:@(?P<revision>\w[\w./-]*))?", re.A)
# A name with one of these is meant as a file, and is never sent to the hub.
_FILE_SUFFIX = re.compile(r"\.(json|model|spm|txt|vocab)(\.(gz|bz2|zst|lz4))?$", re.IGNORECASE)

SENTENCEPIECE_SUFFIXES = (".model", ".spm")


def read_tokenizer(dataset: Section) -> Tokenizer | None:
    """Return the tokenizer of a dataset's hparams, if it has one."""
    value = dataset["tokenizer"]
    if value is not None and not isinstance(value, str | os.PathLike):
        return _of_object(dataset)
    name = dataset.optional_path("tokenizer")
    if name is None:
        return None
    if name == "bytes":
        return ByteTokenizer([*DEFAULT_SPELLINGS.values()])
    if names_hub_model(value, name):
        return _of_folder(download_tokenizer(name), name)
    if _file_type(name) == pyarrow.fs.FileType.Directory:
        return _of_folder(_files_in(name), name)
    return _of_file(File.named(name), name, TokenizerConfig())


def is_missing_model(tokenizer: object) -> bool:
    """Return True if a `tokenizer` is the path of a SentencePiece model that is yet to be made."""
    if not isinstance(tokenizer, str | os.PathLike):
        return False
    path = os.path.expanduser(tokenizer)
    is_model = path.endswith(SENTENCEPIECE_SUFFIXES)
    return is_model and _file_type(path) == pyarrow.fs.FileType.NotFound


def names_hub_model(value: object, path: str) -> bool:
    """Return True if a `tokenizer` is to be looked up on the Hugging Face hub.

    That is so if it has the form of a model's name, and nothing lies at `path`, which is what it
    would mean as a path.
    """
    if not isinstance(value, str) or not _HUB_NAME.fullmatch(value) or _FILE_SUFFIX.search(value):
        return False
    return _file_type(path) == pyarrow.fs.FileType.NotFound


def _of_file(file: File, name: str, config: TokenizerConfig) -> Tokenizer:
    """Read a tokenizer.json if the file's name holds ".json", or else a SentencePiece model."""
    is_json = ".json" in os.path.basename(file.path).lower()
    try:
        content = b"".join(file.chunks())
    except MissingFileError as error:
        is_trainable = file.path.endswith(SENTENCEPIECE_SUFFIXES)
        advice = ". `tfseq vocab` can train a SentencePiece model." if is_trainable else ""
        raise MissingFileError(f"{error}{advice}") from None
    tokenizer = parse_tokenizer(content, is_json, config, str(file))
    tokenizer.name = name
    return tokenizer


def _of_folder(files: dict[str, File], name: str) -> Tokenizer:
    """Read a folder's tokenizer.json, or else its one SentencePiece model, with their config."""
    models = [entry for entry in files if entry.endswith(SENTENCEPIECE_SUFFIXES)]
    if JSON_FILE in files:
        models = [JSON_FILE]
    if not models:
        raise MissingFileError(
            f"{printable(name)}: has neither a {JSON_FILE} nor a SentencePiece model (*.model). "
            "From a vocab.txt, or a vocab.json with merges.txt, transformers makes a "
            f"{JSON_FILE}: AutoTokenizer.from_pretrained(name).save_pretrained(folder)."
        )
    if len(models) > 1:
        raise DataError(
            f"{printable(name)}: has no {JSON_FILE} and several SentencePiece models, such as "
            f"{quoted(models[0])} and {quoted(models[1])}. Set 'tokenizer' to the path of one."
        )
    return _of_file(files[models[0]], name, read_config(files, name))


def _of_object(dataset: Section) -> Tokenizer:
    """Copy a `tokenizers.Tokenizer` or a fast tokenizer of transformers, by way of its JSON."""
    given: Any = dataset["tokenizer"]
    backend = getattr(given, "backend_tokenizer", given)
    if not hasattr(backend, "to_str"):
        wanted = "a path, a hub name, a tokenizers.Tokenizer or a fast tokenizer of transformers"
        raise dataset.must_be("tokenizer", wanted)
    try:
        content = backend.to_str().encode()
    except Exception as error:  # For example, a part is written in Python.
        problem = f"cannot be copied, since it cannot be saved ({quoted(str(error), 200)})"
        raise dataset.error("tokenizer", problem) from error
    name = f"the object in {dataset.name('tokenizer')}"
    config = TokenizerConfig()
    if backend is not given:
        values = {**given.special_tokens_map, "chat_template": given.chat_template}
        config = TokenizerConfig.of(values, name)
    return parse_tokenizer(content, True, config, name)


def _file_type(path: str) -> pyarrow.fs.FileType:
    """Say what lies at a path or URL. If that is unknown, opening it will give the reason."""
    if not is_url(path):
        if os.path.isdir(path):
            return pyarrow.fs.FileType.Directory
        return pyarrow.fs.FileType.File if os.path.lexists(path) else pyarrow.fs.FileType.NotFound
    try:
        file_system, inner_path = locate_url(path)
        return file_system.get_file_info(inner_path).type
    except (OSError, ValueError, pa.ArrowException):
        return pyarrow.fs.FileType.Unknown


def _files_in(folder: str) -> dict[str, File]:
    """Return a folder's files and its further chat templates, by their paths within it."""
    address, query = split_query(folder) if is_url(folder) else (folder, "")
    address = address.rstrip("/")
    names = _names_in(folder)
    if TEMPLATES_FOLDER in names:
        templates = _names_in(f"{address}/{TEMPLATES_FOLDER}{query}")
        names += [f"{TEMPLATES_FOLDER}/{name}" for name in templates]
    return {name: File(f"{address}/{name}{query}") for name in names}


def _names_in(folder: str) -> list[str]:
    """List a folder. Hidden files, such as the "._" copies that macOS makes, are left out."""
    try:
        if is_url(folder):
            file_system, path = locate_url(folder)
            entries = file_system.get_file_info(pyarrow.fs.FileSelector(path))
            names = [entry.base_name for entry in entries]
        else:
            names = os.listdir(folder)
    except (OSError, pa.ArrowException) as error:
        raise DataError(f"{printable(folder)}: cannot be listed: {printable(error)}") from error
    return sorted(name for name in names if not name.startswith("."))
