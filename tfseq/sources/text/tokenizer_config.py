"""What the files beside a tokenizer say: its special tokens and its chat templates."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from tfseq.errors import DataError, printable, quoted
from tfseq.io.files import File

CONFIG_FILE = "tokenizer_config.json"
TOKENS_FILE = "special_tokens_map.json"
TEMPLATE_FILE = "chat_template.jinja"
TEMPLATES_FOLDER = "additional_chat_templates"

_DEFAULT_TEMPLATE = "default"
_ADDED_TOKEN_FLAGS = ("single_word", "lstrip", "rstrip", "normalized", "special")


@dataclass(frozen=True)
class TokenizerConfig:
    """The parts of a tokenizer_config.json that tfseq uses. A lone tokenizer file has none."""

    # By the names that chat templates know them by, such as "eos_token".
    special_tokens: dict[str, str] = field(default_factory=dict)
    additional_special_tokens: list[str] = field(default_factory=list)
    # By id: the arguments of a `tokenizers.AddedToken`.
    added_tokens: dict[int, dict[str, Any]] = field(default_factory=dict)
    chat_templates: dict[str, str] = field(default_factory=dict)
    add_bos_token: bool | None = None

    @classmethod
    def of(cls, values: Mapping[str, Any], origin: str) -> TokenizerConfig:
        """Read the content of a tokenizer_config.json. Errors name it as `origin`."""
        try:
            # Newer files keep further tokens under this key, either by name or as a list.
            extra = values.get("extra_special_tokens") or []
            named = {**values, **extra} if isinstance(extra, Mapping) else values
            unnamed = [] if isinstance(extra, Mapping) else extra
            additional = [*(values.get("additional_special_tokens") or []), *unnamed]
            added = values.get("added_tokens_decoder") or {}
            return cls(
                special_tokens={
                    name: _spelling(token)
                    for name, token in named.items()
                    # Switches such as "add_bos_token" are named like tokens.
                    if name.endswith("_token") and token and not isinstance(token, bool)
                },
                additional_special_tokens=[_spelling(token) for token in additional],
                added_tokens={int(i): _added_token(token) for i, token in added.items()},
                chat_templates=_templates_by_name(values.get("chat_template")),
                add_bos_token=values.get("add_bos_token"),
            )
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            problem = f"has a malformed special token or chat template ({printable(error)})"
            raise DataError(f"{printable(origin)}: {problem}") from error

    @property
    def default_chat_template(self) -> str | None:
        """The template for those who name none."""
        return self.chat_templates.get(_DEFAULT_TEMPLATE)

    def to_json(self) -> bytes:
        """Return a tokenizer_config.json from which `of` makes this config again."""
        templates = [{"name": name, "template": text} for name, text in self.chat_templates.items()]
        values = {
            **self.special_tokens,
            "additional_special_tokens": self.additional_special_tokens,
            "added_tokens_decoder": self.added_tokens,
            "chat_template": templates or None,
            "add_bos_token": self.add_bos_token,
        }
        return json.dumps(values, indent=2).encode()


def read_config(files: Mapping[str, File], folder: str) -> TokenizerConfig:
    """Read the config from those of a folder's `files` that hold it. They are given by name."""
    values = _read_json(files[CONFIG_FILE]) if CONFIG_FILE in files else {}
    if TOKENS_FILE in files:
        tokens = _read_json(files[TOKENS_FILE])
        # As in transformers, the older file wins unless the config is of the newer kind.
        values = tokens | values if "added_tokens_decoder" in values else values | tokens
    templates = {}
    for name, file in files.items():
        if name == TEMPLATE_FILE:
            templates[_DEFAULT_TEMPLATE] = _read_text(file)
        elif name.startswith(f"{TEMPLATES_FOLDER}/") and name.endswith(".jinja"):
            templates[name.partition("/")[2].removesuffix(".jinja")] = _read_text(file)
    if templates:
        values["chat_template"] = templates
    return TokenizerConfig.of(values, folder)


def _spelling(token: object) -> str:
    """Return a token that is given as a string, or as the dict of an `AddedToken`."""
    spelling = token.get("content") if isinstance(token, Mapping) else token
    if not isinstance(spelling, str):
        raise ValueError(f"{quoted(token)} is no token")
    return spelling


def _added_token(token: Mapping[str, Any]) -> dict[str, Any]:
    flags = {flag: bool(token[flag]) for flag in _ADDED_TOKEN_FLAGS if flag in token}
    return {"content": _spelling(token), **flags}


def _templates_by_name(value: Any) -> dict[str, str]:
    """Read one template, a dict of them by name, or a list of names and templates."""
    if isinstance(value, str):
        return {_DEFAULT_TEMPLATE: value}
    if isinstance(value, list):
        value = {entry["name"]: entry["template"] for entry in value}
    templates = dict(value or {})
    if not all(isinstance(template, str) for template in templates.values()):
        raise ValueError("a chat template must be a string")
    return templates


def _read_text(file: File) -> str:
    try:
        return b"".join(file.chunks()).decode("utf-8-sig").replace("\r\n", "\n")
    except UnicodeDecodeError as error:
        raise DataError(f"{file}: invalid UTF-8; save the file as UTF-8") from error


def _read_json(file: File) -> dict[str, Any]:
    try:
        values = json.loads(_read_text(file))
    except json.JSONDecodeError as error:
        raise DataError(f"{file}, line {error.lineno}: {error.msg}") from error
    except RecursionError as error:
        raise DataError(f"{file}: is nested too deeply") from error
    if not isinstance(values, dict):
        raise DataError(f"{file}: must hold a JSON object, not {quoted(values)}")
    return values
