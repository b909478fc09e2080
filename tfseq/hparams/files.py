"""Parsing the content of an hparams file, which is YAML or JSON, and knowing its path keys.

A file may come from anywhere, so its size, its depth and what its aliases expand to are limited.
"""

import json
from collections.abc import Iterable
from typing import Any, NamedTuple

import yaml

from tfseq.errors import HParamsError, printable, quoted

MAX_BYTES = 4 << 20
MAX_DEPTH = 32
MAX_VALUES = 200_000  # In YAML, where a few aliases can stand for very many values.

_PATH_KEYS = ("files", "lengths", "tokenizer", "corpus")
_PATH_SUFFIXES = ("_file", "_files", "_dir")

_TOO_DEEP = f"is nested more than {MAX_DEPTH} deep"


def parse_hparams(content: bytes, path: str) -> dict[str, Any]:
    """Return the dict in a file's content, which is JSON if `path` ends in .json and else YAML.

    Any problem is raised as an `HParamsError` that names the file, and the line if it is known.
    """
    try:
        if len(content) > MAX_BYTES:
            raise ValueError(f"is larger than the limit of {MAX_BYTES} bytes")
        text = content.decode("utf-8-sig")
        is_json = path.lower().endswith(".json")
        hparams = _parse_json(text) if is_json else _LimitedLoader(text).get_single_data()
        if not isinstance(hparams, dict):
            raise ValueError(f"must hold a mapping of hparams, not {quoted(hparams)}")
        return hparams
    except UnicodeDecodeError as error:
        line = error.object[: error.start].count(b"\n") + 1
        problem = f", line {line}: invalid UTF-8; save the file as UTF-8"
    except json.JSONDecodeError as error:
        problem = f", line {error.lineno}: {error.msg}"
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        problem = f", line {line}: {error.problem}"
    except (yaml.YAMLError, ValueError) as error:
        problem = ": " + " ".join(str(error).split())
    except RecursionError:
        problem = ": " + _TOO_DEEP
    raise HParamsError(printable(path + problem))


def is_path_key(key: object) -> bool:
    """Return True if this key, at the top level or in a dataset, may hold a path."""
    return key in _PATH_KEYS or str(key).endswith(_PATH_SUFFIXES)


def _parse_json(text: str) -> Any:
    value = json.loads(text, object_pairs_hook=_without_repeats)
    _refuse_deep_nesting(value, levels_left=MAX_DEPTH)
    return value


def _refuse_deep_nesting(value: object, levels_left: int) -> None:
    if isinstance(value, dict | list):
        if levels_left == 0:
            raise ValueError(_TOO_DEEP)
        for item in value.values() if isinstance(value, dict) else value:
            _refuse_deep_nesting(item, levels_left - 1)


def _without_repeats(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    """Make the dict of a JSON object. By itself, `json` would keep a repeated key's last value."""
    mapping: dict[str, Any] = {}
    for key, value in pairs:
        if key in mapping:
            raise ValueError(f"the key {quoted(key)} is given twice")
        mapping[key] = value
    return mapping


class _Extent(NamedTuple):
    """How much a YAML node holds, with its aliases expanded."""

    values: int
    height: int  # The levels below the node.


class _LimitedLoader(yaml.SafeLoader):
    """Refuses repeated keys, and documents that are too deep or large with aliases expanded."""

    def __init__(self, content: str) -> None:
        super().__init__(content)
        self._depth = 0
        self._value_count = 0
        self._extents: dict[yaml.Node, _Extent] = {}

    def compose_node(self, parent: yaml.Node | None, index: Any) -> yaml.Node:
        """PyYAML calls this for every node and alias, and it calls itself for their children."""
        mark = self.get_mark()
        self._depth += 1
        self._value_count += 1
        if self._depth > MAX_DEPTH + 1:
            raise yaml.MarkedYAMLError(problem=_TOO_DEEP, problem_mark=mark)
        is_alias = self.check_event(yaml.AliasEvent)
        count_before = self._value_count
        node = super().compose_node(parent, index)
        assert node is not None
        self._depth -= 1
        if is_alias:
            # A node without an extent is still open. It holds its own alias, and nests without end.
            values, height = self._extents.get(node, _Extent(values=0, height=MAX_DEPTH + 1))
            self._value_count += values
        else:
            height = max((self._extents[child].height + 1 for child in _children(node)), default=0)
            self._extents[node] = _Extent(self._value_count - count_before, height)
            _refuse_repeated_keys(node)
        if self._depth + height > MAX_DEPTH:
            raise yaml.MarkedYAMLError(problem=_TOO_DEEP, problem_mark=mark)
        if self._value_count > MAX_VALUES:
            problem = f"holds more than {MAX_VALUES} values"
            raise yaml.MarkedYAMLError(problem=problem, problem_mark=mark)
        return node


def _children(node: yaml.Node) -> list[yaml.Node]:
    if isinstance(node, yaml.MappingNode):
        return [child for pair in node.value for child in pair]
    return list(node.value) if isinstance(node, yaml.SequenceNode) else []


def _refuse_repeated_keys(node: yaml.Node) -> None:
    if not isinstance(node, yaml.MappingNode):
        return
    seen = set()
    scalar_keys = [key for key, _ in node.value if isinstance(key, yaml.ScalarNode)]
    for key in scalar_keys:
        if key.value in seen:
            problem = f"the key {quoted(key.value)} is given twice"
            raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
        seen.add(key.value)
