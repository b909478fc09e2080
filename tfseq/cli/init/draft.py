"""What the user asks for, the hparams that are drafted in answer, and the parts that all share."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from tfseq.cli.common import Json
from tfseq.errors import quoted
from tfseq.sources.text.tokenizer_loading import SENTENCEPIECE_SUFFIXES

TASKS = ("language_model", "translation", "classification", "tagging", "chat", "speech")

# The hparams that `--set` takes: those that say how to read a table, and those for other data.
TABLE_SETTINGS = (
    *("file_format", "column_delimiter", "column_names"),
    *("quoting", "skip_lines", "skip_blanks", "max_line_bytes"),
)
SETTINGS = (*TABLE_SETTINGS, "base_dir", "dtype", "vocab_size")

_MOST_NAMES_SHOWN = 12


@dataclass(frozen=True)
class Noted:
    """An hparam's value, and the comment that follows it."""

    value: object
    comment: str


@dataclass(frozen=True)
class Hint(Noted):
    """An hparam that users may want. Its whole line is written as a comment."""


@dataclass
class Draft:
    """Hparams whose paths still hold from the working folder."""

    task: str  # one of `TASKS`
    found: str  # what the data is, such as "parallel text"
    hparams: Json
    keras_keys: tuple[object, ...]  # the arguments of `for_keras`
    notes: list[str] = field(default_factory=list)  # guesses for the user to check

    @property
    def datasets(self) -> list[Json]:
        """The hparams of each dataset."""
        named = [value for key, value in self.hparams.items() if key.endswith("dataset")]
        return self.hparams.get("datasets", named)


@dataclass(frozen=True)
class Request:
    """The command's flags."""

    output: str
    tokenizer: str
    task: str | None
    columns: tuple[str, ...]
    label: str | None
    settings: Mapping[str, object]

    def allows(self, task: str) -> bool:
        """Return True unless the user has asked for another task."""
        return self.task in (None, task)

    def given(self, *keys: str) -> Json:
        """Return those of these hparams that `--set` gives."""
        return {key: self.settings[key] for key in keys if key in self.settings}

    @property
    def trains_tokenizer(self) -> bool:
        """True if the tokenizer is a SentencePiece model that `tfseq vocab` has yet to train."""
        path = os.path.expanduser(self.tokenizer)
        return path.endswith(SENTENCEPIECE_SUFFIXES) and not os.path.exists(path)

    def tokenizer_keys(self) -> Json:
        """Return the hparams by which a text gets its ids."""
        if self.trains_tokenizer:
            return {"tokenizer": Noted(self.tokenizer, "`tfseq vocab` trains it")}
        if self.tokenizer != "bytes":
            return {"tokenizer": self.tokenizer}
        return {
            "tokenizer": Noted("bytes", "or a hub name, or a *.model for `tfseq vocab` to train"),
            "vocab_file": Hint(
                "vocab.txt", "words, in place of a tokenizer; `tfseq vocab` writes it"
            ),
        }

    def classes_keys(self) -> Json:
        """Return the hparams by which labels get their ids. The start may not show all classes."""
        path = f"{os.path.splitext(self.output)[0]}.classes.json"
        return {"classes_file": Noted(path, "written from train's labels at the first build")}


def value_of(entry: object) -> object:
    """Return an hparam's value without its comment."""
    return entry.value if isinstance(entry, Noted) else entry


def token_budget() -> Json:
    """Return the hparams of a batching that takes texts of any length."""
    batching = {"type": "tokens", "max_tokens": 8192}
    return {"batching": Noted(batching, "the most rows times padded length in a batch")}


def listed(names: Sequence[str]) -> str:
    """Show some names of columns or files in a message."""
    shown = ", ".join(quoted(name, 200) for name in names[:_MOST_NAMES_SHOWN])
    return f"{shown}, ..." if len(names) > _MOST_NAMES_SHOWN else shown
