"""Describing the public surface of the tfseq that can be imported, as plain data.

Run it with a release on the path to record that release: `python surface.py > surface-X.json`.
"""

import contextlib
import inspect
import io
import json
import re

import tfseq
from tfseq.cli.main import main

COMMANDS = ("inspect", "peek", "vocab", "prepare", "convert", "cache")
DUNDERS = ("__call__", "__len__", "__iter__", "__getitem__", "__contains__")


def arguments(function):
    """A row of name, kind and default for each argument."""
    return [
        [each.name, each.kind.name, None if each.default is each.empty else repr(each.default)]
        for each in inspect.signature(function).parameters.values()
    ]


def names():
    """Each public name and member, with its arguments if it is a function."""
    found = {}
    for name in tfseq.__all__:
        thing = getattr(tfseq, name)
        if not inspect.isclass(thing):
            found[name] = arguments(thing)
            continue
        found[name] = arguments(thing.__init__) if inspect.isfunction(thing.__init__) else None
        for base in reversed(thing.__mro__):
            if not base.__module__.startswith("tfseq"):
                continue
            for key in vars(base):
                if not key.startswith("_") or key in DUNDERS:
                    member = getattr(thing, key)
                    is_function = inspect.isfunction(member) or inspect.ismethod(member)
                    found[f"{name}.{key}"] = arguments(member) if is_function else None
    return found


def flattened(hparams, path):
    found = {}
    for key, value in hparams.items():
        if isinstance(value, dict) and value:
            found |= flattened(value, f"{path}.{key}")
        elif not key.startswith("@"):
            found[f"{path}.{key}"] = repr(value)
    return found


def defaults(data_types, batchings):
    """The default of every hparam."""
    found = {}
    for name in tfseq.__all__:
        if hasattr(getattr(tfseq, name), "default_hparams") and name != "Builder":
            found |= flattened(getattr(tfseq, name).default_hparams(), name)
    for name, data_type in data_types.items():
        found |= flattened(data_type.defaults(), f"data_type {name}")
    for name, batching in batchings.items():
        found |= flattened(batching.defaults, f"batching {name}")
    return found


def flags():
    """The flags that each command's help lists."""
    found = {}
    for command in COMMANDS:
        with contextlib.redirect_stdout(io.StringIO()) as out, contextlib.suppress(SystemExit):
            main([command, "--help"])
        found[command] = sorted(set(re.findall(r"^  (--[\w-]+)", out.getvalue(), re.MULTILINE)))
    return found


if __name__ == "__main__":
    from tfseq.plan.batching import BATCHINGS
    from tfseq.sources import DATA_TYPES

    parts = {"names": names(), "defaults": defaults(DATA_TYPES, BATCHINGS), "flags": flags()}
    lines = {
        part: ",\n".join(f"{json.dumps(key)}: {json.dumps(value)}" for key, value in rows.items())
        for part, rows in parts.items()
    }
    print("{" + ",\n".join(f'"{part}": {{\n{text}\n}}' for part, text in lines.items()) + "}")
