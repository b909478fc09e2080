"""Reading hparams from a YAML or JSON file."""

import json
from collections.abc import Iterable
from typing import Any

import yaml

from tfseq.errors import HParamsError, printable, quoted

MAX_BYTES = 4 << 20

MAX_DEPTH = 32

MAX_VALUES = 200_000

_TOO_DEEP = f"is nested more than {MAX_DEPTH} deep"


def parse_hparams(content: bytes, path: str) -> dict[str, Any]:
    """The dict in a file's content: JSON if `path` ends in .json, else YAML."""
    try:
        if len(content) > MAX_BYTES:
            raise ValueError(f"is larger than the limit of {MAX_BYTES} bytes")
        text = content.decode("utf-8-sig")
        hparams = _parse_json(text) if path.lower().endswith(".json") else _parse_yaml(text)
        if not isinstance(hparams, dict):
            raise ValueError(f"must hold a mapping of hparams, not {quoted(hparams)}")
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
    else:
        return hparams
    raise HParamsError(printable(path + problem))


def _parse_json(content: str) -> Any:
    value = json.loads(content, object_pairs_hook=_without_repeats)
    level = [value]
    for _ in range(MAX_DEPTH):
        containers = [v.values() if isinstance(v, dict) else v for v in level if _is_container(v)]
        level = [item for container in containers for item in container]
    if any(map(_is_container, level)):
        raise ValueError(_TOO_DEEP)
    return value


def _is_container(value: object) -> bool:
    return isinstance(value, dict | list)


def _without_repeats(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    mapping: dict[str, Any] = {}
    for key, value in pairs:
        if key in mapping:
            raise ValueError(f"the key {quoted(key)} is given twice")
        mapping[key] = value
    return mapping


def _parse_yaml(content: str) -> Any:
    return _LimitedLoader(content).get_single_data()


class _LimitedLoader(yaml.SafeLoader):
    """Refuses repeated keys, and documents that are too deep or large with aliases expanded."""

    def __init__(self, content: str) -> None:
        super().__init__(content)
        self._depth = 0
        self._values = 0
        self._extent: dict[yaml.Node, tuple[int, int]] = {}  # values and height

    def compose_node(self, parent: yaml.Node | None, index: Any) -> yaml.Node:
        mark = self.get_mark()
        self._depth += 1
        self._values += 1
        if self._depth > MAX_DEPTH + 1:
            raise yaml.MarkedYAMLError(problem=_TOO_DEEP, problem_mark=mark)
        is_alias = self.check_event(yaml.AliasEvent)
        before = self._values
        node = super().compose_node(parent, index)
        assert node is not None
        self._depth -= 1
        if is_alias:
            # A node has no extent yet while it is open, so such an alias nests without end.
            values, height = self._extent.get(node, (0, MAX_DEPTH + 1))
            self._values += values
        else:
            height = max((self._extent[child][1] + 1 for child in _children(node)), default=0)
            self._extent[node] = self._values - before, height
            _refuse_repeated_keys(node)
        if self._depth + height > MAX_DEPTH:
            raise yaml.MarkedYAMLError(problem=_TOO_DEEP, problem_mark=mark)
        if self._values > MAX_VALUES:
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
    for key in (key for key, _ in node.value if isinstance(key, yaml.ScalarNode)):
        if key.value in seen:
            problem = f"the key {quoted(key.value)} is given twice"
            raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
        seen.add(key.value)


_KEYS = ("files", "lengths", "tokenizer")

_SUFFIXES = ("_file", "_files", "_dir")


def is_path_key(key: object) -> bool:
    """Whether a key of the top level or of a dataset may hold a path."""
    return key in _KEYS or str(key).endswith(_SUFFIXES)
