"""What is special about hparams from a file: paths are relative to it, and it runs no code."""

import glob
import os
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any

from tfseq.errors import HParamsError, printable, quoted
from tfseq.hparams.container import HParams, HParamsLike, join
from tfseq.hparams.files import MAX_BYTES, is_path_key, parse_hparams
from tfseq.io.files import File, PathLike, absolute_path, is_pattern, is_url
from tfseq.io.urls import split_query
from tfseq.sources.text.embedding import HARMLESS_INITIALISERS, READERS
from tfseq.sources.text.tokenizer_loading import names_hub_model
from tfseq.tf.transformations import READY

# The keys that name functions, of the top level or of a dataset, and the names that need no trust.
_READY_FUNCTIONS: dict[str, Collection[str]] = {
    "embedding_init.read_fn": READERS,
    "embedding_init.init_fn.type": HARMLESS_INITIALISERS,
    "other_transformations": (),
    "preprocess": (),
    "bucket_length_fn": (),
    "batch_transformations": READY,
}


def load_hparams(dict_or_path: HParamsLike | PathLike, allow_code: bool) -> dict[str, Any]:
    """Return a dict that `build` treats as it would treat `dict_or_path`.

    A file's paths are made to hold from any working folder, and its function names are checked.
    """
    if not isinstance(dict_or_path, str | os.PathLike):
        return HParams(dict_or_path, None).todict()
    file = File.named(dict_or_path, compression="")
    # The copy parts what YAML aliases had joined, so that no path is anchored twice.
    hparams = HParams(parse_hparams(file.head(MAX_BYTES + 1), file.path), None).todict()
    anchor_paths(hparams, _folder_of(file.path))
    if not allow_code:
        with naming_file(dict_or_path):
            _refuse_code(hparams)
    return hparams


def anchor_paths(hparams: dict[str, Any], folder: str) -> None:
    """Put `folder` before each relative path in the hparams, in place."""
    for holder, key, _ in path_places(hparams):
        given = holder[key]
        anchored = _anchored(given, folder, may_be_glob=key.endswith("files"))
        is_name = key == "tokenizer" and (given == "bytes" or names_hub_model(given, anchored))
        if not is_name:
            holder[key] = anchored


def path_places(hparams: dict[str, Any]) -> Iterator[tuple[dict[str, Any], str, str]]:
    """Yield each dict that holds a path, with that path's key and the key's full name."""
    keys = {str(key) for _, root in _roots(hparams) for key in root}
    for key in ("embedding_init.file", *sorted(filter(is_path_key, keys))):
        yield from _places(hparams, key)


@contextmanager
def naming_file(dict_or_path: object) -> Iterator[None]:
    """Put the file's name before errors in its hparams."""
    try:
        yield
    except HParamsError as error:
        if not isinstance(dict_or_path, str | os.PathLike):
            raise
        raise HParamsError(f"{printable(os.fspath(dict_or_path))}: {error}") from error.__cause__


def _folder_of(path: str) -> str:
    """The folder that holds a file. A URL keeps its query, which says how to reach it."""
    if is_url(path):
        address, query = split_query(path)
        return os.path.dirname(address) + query
    return os.path.dirname(absolute_path(path))


def _roots(hparams: dict[str, Any], path: str = "") -> list[tuple[str, dict[str, Any]]]:
    """The dicts of each builder, dataset and ready transformation, each with its path."""
    roots = [(path, hparams)]
    for key, value in hparams.items():
        if key == "datasets":
            roots += _entries(value, join(path, key))
        elif key in ("builders", "split_overrides"):
            for entry_path, entry in _entries(value, join(path, key)):
                roots += _roots(entry, entry_path)
        elif key == "batch_transformations":
            for entry_path, entry in _entries(value, join(path, key)):
                # Nothing is known of the arguments of a user's own function.
                if _is_ready(entry.get("type")) and isinstance(entry.get("kwargs"), dict):
                    roots.append((join(entry_path, "kwargs"), entry["kwargs"]))
        elif isinstance(value, dict) and key != "splits":
            roots.append((join(path, key), value))
    return roots


def _is_ready(function: object) -> bool:
    return function in (*READY, *READY.values())


def _entries(value: object, path: str) -> list[tuple[str, dict[str, Any]]]:
    """The dicts in a list, each with its path. In `split_overrides` they are held by name."""
    entries = []
    if isinstance(value, dict):
        entries = [(join(path, name), entry) for name, entry in value.items()]
    elif isinstance(value, list | tuple):
        entries = [(f"{path}[{index}]", entry) for index, entry in enumerate(value)]
    return [(name, entry) for name, entry in entries if isinstance(entry, dict)]


def _places(hparams: dict[str, Any], dotted: str) -> Iterator[tuple[dict[str, Any], str, str]]:
    """Each dict that holds the key, with the key's last part and its full path."""
    *parents, last = dotted.split(".")
    for path, root in _roots(hparams):
        holder: Any = root
        for parent in parents:
            holder = holder.get(parent) if isinstance(holder, dict) else None
        if isinstance(holder, dict) and last in holder:
            yield holder, last, join(path, dotted)


def _anchored(path: Any, folder: str, may_be_glob: bool) -> Any:
    if isinstance(path, os.PathLike):
        path = os.fspath(path)
    if isinstance(path, list | tuple):
        return [_anchored(entry, folder, may_be_glob) for entry in path]
    if not isinstance(path, str) or not path or is_url(path):
        return path
    path = os.path.expanduser(path)
    if is_url(folder) and not os.path.isabs(path):
        address, query = split_query(folder)
        return f"{address}/{path}{query}"
    joined = os.path.join(folder, path)
    if may_be_glob and glob.escape(path) != path and is_pattern(joined):
        return os.path.join(glob.escape(folder), path)
    return joined


def _refuse_code(hparams: dict[str, Any]) -> None:
    for key, ready in _READY_FUNCTIONS.items():
        for holder, last, path in _places(hparams, key):
            for name in _function_names(holder[last]):
                if name not in ready:
                    raise HParamsError(
                        f"Hparam '{path}' names the function {quoted(name)}, which is none of the "
                        "ready ones. If you trust the file, pass allow_code=True, or give the "
                        "command --allow-code."
                    )


def _function_names(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict):
        yield from _function_names(value.get("type"))
    elif isinstance(value, list | tuple | set):
        for entry in value:
            yield from _function_names(entry)
