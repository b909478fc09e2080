"""Writing a draft as YAML with comments, and with paths that hold from the file's folder."""

import glob
import json
import os
import textwrap
from collections.abc import Iterator
from pathlib import PurePath

from tfseq.cli.common import Json
from tfseq.cli.init.draft import Draft, Hint, Noted, value_of
from tfseq.errors import printable
from tfseq.hparams.files import is_path_key
from tfseq.io.files import absolute_path, is_pattern, is_url
from tfseq.sources.text.tokenizer_loading import names_hub_model

# These hold tfseq's own words. All other text may be the user's, and is quoted.
_KEYS_OF_OWN_WORDS = (
    "type",
    "data_type",
    "data_name",
    "outputs",
    "batch_transformations",
    "on_null",
)


def as_yaml(draft: Draft, output: str) -> str:
    """Return the content of the hparams file that will be saved at `output`."""
    comments = []
    for paragraph in (f"For {draft.found}. Paths are relative to this file.", *draft.notes):
        comments += textwrap.wrap(printable(paragraph), 98)
    comments += ["", f"  data = tfseq.build({_quoted(os.path.basename(output))})"]
    if draft.keras_keys:
        keys = ", ".join(map(repr, draft.keras_keys)).replace("'", '"')
        comments.append(f"  model.fit(data.for_keras({keys}))")
    lines = [f"# {comment}".rstrip() for comment in comments]
    folder = os.path.realpath(os.path.dirname(absolute_path(output)))
    lines += _lines(draft.hparams, folder)
    return "\n".join(lines) + "\n"


def _lines(hparams: Json, folder: str) -> Iterator[str]:
    for key, entry in hparams.items():
        if key == "datasets":
            yield "datasets:"
            for dataset in entry:
                first, *others = _lines(dataset, folder)
                yield f"  - {first}"
                yield from (f"    {line}" for line in others)
        elif key.endswith("dataset"):
            yield f"{key}:"
            yield from (f"  {line}" for line in _lines(entry, folder))
        elif isinstance(entry, Hint):
            yield f"# {key}: {_flow(key, entry.value)}  # {printable(entry.comment)}"
        else:
            value = value_of(entry)
            if is_path_key(key):
                value = _seen_from(folder, key, value)
            comment = f"  # {printable(entry.comment)}" if isinstance(entry, Noted) else ""
            yield f"{key}: {_flow(key, value)}{comment}"


def _flow(key: str, value: object) -> str:
    """Write a value on one line."""
    if isinstance(value, dict):
        pairs = (f"{name}: {_flow(name, inner)}" for name, inner in value.items())
        return "{" + ", ".join(pairs) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(_flow(key, item) for item in value) + "]"
    if isinstance(value, str):
        return value if key in _KEYS_OF_OWN_WORDS else _quoted(value)
    return json.dumps(value)


def _quoted(text: str) -> str:
    """Write any text in double quotes. Python's escapes, such as \\x1b, are YAML's too."""
    text = text.replace("\\", "\\\\").replace('"', '\\"')
    return '"' + "".join(char if char.isprintable() else repr(char)[1:-1] for char in text) + '"'


def _seen_from(folder: str, key: str, path: object) -> object:
    """Rewrite a path or glob that holds from the working folder, so that it holds from `folder`."""
    if isinstance(path, list):
        return [_seen_from(folder, key, entry) for entry in path]
    assert isinstance(path, str)
    path = os.path.expanduser(path)
    if is_url(path) or (key == "tokenizer" and (path == "bytes" or names_hub_model(path, path))):
        return path
    if key != "files" or not is_pattern(path):
        return _relative(path, folder)
    parts = PurePath(path).parts
    first_wild = next(index for index, part in enumerate(parts) if glob.escape(part) != part)
    start = _relative(os.path.join(os.curdir, *parts[:first_wild]), folder)
    return PurePath(glob.escape(start), *parts[first_wild:]).as_posix()


def _relative(path: str, folder: str) -> str:
    """Return a relative path, or an absolute one if the two have no folder in common."""
    target = PurePath(absolute_path(path))
    if target.parts[:2] != PurePath(folder).parts[:2]:
        return target.as_posix()
    relative = PurePath(os.path.relpath(target, folder)).as_posix()
    return f"./{relative}" if relative.startswith("~") else relative
