"""How a corpus lies in shards: the names of their columns, and what the manifest says of each.

An example's *facts* are the small numbers from which its lengths and its fate follow: its steps in
each dataset, its split, and a flag for each hparam that has rejected or cut it.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from tfseq.corpus.text import TokenField

SPLIT = "split"  # the place of the example's split among the sorted names
MISMATCHED = "mismatched"
KEYS = "keys"
# Stratified splits can be told only once all examples are known. Shards then hold these hashes,
# and the splits are a file of their own.
GROUP_HASHES, CLASS_HASHES = "group_hash", "class_hash"
SPLITS_FILE = "splits.arrow"

# Other columns are named `role:owner`. The owner is a dataset or, for these two, an hparam.
REJECTED, CUT = "rejected", "cut"
STEPS = "steps"  # without the outermost markers, which are not stored
VALUES = "values"
PCM16 = "pcm16"  # in place of `VALUES`, for samples that 16 bits hold exactly
UNKNOWN = "unknown"  # for each word that its id does not spell: its step, then its number

PCM16_SCALE = 2**15


def column_name(role: str, owner: str) -> str:
    """Return the name of a column, such as "steps:source"."""
    return f"{role}:{owner}"


def field_name(suffix: str, dataset: str) -> str:
    """Return the name of the column that has a further value for each step of a dataset."""
    return column_name(f"{VALUES}.{suffix}", dataset)


def words_file(index: int) -> str:
    """Return the name of the file that spells the codes of a text, given its place."""
    return f"words-{index}.arrow"


def codes_file(index: int) -> str:
    """Return the name of the file that has the code of each shard's unknown words."""
    return f"codes-{index}.arrow"


def is_fact(name: str) -> bool:
    """Return True if the column holds a fact."""
    return name in (SPLIT, MISMATCHED) or name.partition(":")[0] in (STEPS, REJECTED, CUT)


def is_flag(name: str) -> bool:
    """Return True if the fact is true or false, and no count."""
    return name == MISMATCHED or name.partition(":")[0] in (REJECTED, CUT)


@dataclass(frozen=True)
class ValueLayout:
    """The numbers of a column: their dtype, the shape of a step, the padding and the markers."""

    dtype: str
    shape: list[int]
    pad: float
    first: float | None = None
    last: float | None = None


@dataclass(frozen=True, kw_only=True)
class ColumnLayout:
    """All that is the same for the examples of a dataset.

    Attributes:
        kind: "text", "steps" of numbers, one "value" an example, or a value that is "repeated".
        values: Its numbers, or the ids of a text.
        truncated_at: The limit at which the stored examples were cut, if any.
        window: The size of the windows in which each example is stored, if it is.
        unlabelled: The hparam under which texts without a label are dropped, if any.
        key: The batch key of a single value.
        extras: The further values for each step of numbers, by the suffix of their batch key.
        fields: The same for a text.
        spellings: How the key `text` spells the padding, the first marker and the last.
    """

    kind: str
    values: ValueLayout
    truncated_at: int | None = None
    window: int | None = None
    unlabelled: str | None = None
    key: str = ""
    steps_per_second: float | None = None
    extras: Mapping[str, ValueLayout] = field(default_factory=dict)
    fields: Mapping[str, TokenField] = field(default_factory=dict)
    unknown_id: int | None = None
    spellings: list[str] = field(default_factory=list)

    @classmethod
    def from_json(cls, saved: Mapping[str, Any]) -> ColumnLayout:
        """Undo `dataclasses.asdict`."""
        nested = {
            "values": ValueLayout(**saved["values"]),
            "extras": {suffix: ValueLayout(**each) for suffix, each in saved["extras"].items()},
            "fields": {suffix: TokenField(**each) for suffix, each in saved["fields"].items()},
        }
        return cls(**{**saved, **nested})

    @property
    def length_dtype(self) -> str:
        """The dtype that the lengths have when the source files are read."""
        return "int32" if self.kind == "text" else "int64"

    @property
    def markers(self) -> int:
        """The steps that a batch adds to those that are stored."""
        return (self.values.first is not None) + (self.values.last is not None)
