"""The hparam `span_corruption`: the lengths of T5's inputs and targets.

How many tokens are noise, and in how many spans, follows from a text's length alone. So the plan
knows both sides' lengths, and only the spans' places are left to `gather/corruption.py`.
"""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import count, takewhile
from typing import Protocol, runtime_checkable

import numpy as np
import numpy.typing as npt

from tfseq.arrays import Array
from tfseq.corpus.columns import Kind, Source
from tfseq.errors import HParamsError, quoted
from tfseq.hparams.limits import MOST_PLANNED
from tfseq.hparams.section import Section, is_integer
from tfseq.plan.interfaces import POOL_KEY, PlanRequest
from tfseq.plan.segments import Items, Layout, Plan, Segments, Shapes

CORRUPTION_KEY = "span_corruption"
TARGET = "target"  # the name of the dataset that the noise makes up

_DEFAULTS = {"noise_density": 0.15, "mean_span_length": 3.0, "sentinel_ids": None}
_BATCHINGS = ("examples", "tokens", "packed")
_NAME = f"'{CORRUPTION_KEY}'"


class _Vocab(Protocol):
    token_to_id_map_py: Mapping[str, int]


@runtime_checkable
class _Text(Protocol):
    """What is needed of a text's source, which lives in a higher layer."""

    vocab: _Vocab
    token_fields: Mapping[str, object]


@dataclass(frozen=True)
class Corruption:
    """The checked `span_corruption`. A *piece* is the tokens that are corrupted as one.

    Attributes:
        name: The text dataset, which keeps its name and becomes the input.
        sentinel_ids: The id that stands for a piece's first span, for its second, and so on.
        opening: The ids of the markers before an input: one or none.
        closing: Those after an input, and after a target.
        row_length: With split packing, the width of the inputs. A piece is then a whole row, and
            otherwise an example or a chunk.
    """

    name: str
    noise_density: float
    mean_span_length: float
    sentinel_ids: Sequence[int]
    opening: tuple[int, ...]
    closing: tuple[int, ...]
    row_length: int | None = None

    @property
    def markers(self) -> int:
        """The number of markers around a text."""
        return len(self.opening) + len(self.closing)

    def noise_and_spans(self, tokens: npt.ArrayLike) -> tuple[Array, Array]:
        """For pieces of so many tokens, how many of them are noise, and in how many spans."""
        tokens = np.asarray(tokens, np.int64)
        noise = np.maximum(np.rint(tokens * self.noise_density).astype(np.int64), 1)
        noise = np.minimum(noise, np.maximum(tokens - 1, 0))
        spans = np.maximum(np.rint(noise / self.mean_span_length).astype(np.int64), 1)
        # Each span needs a token of its own, and a kept one before it.
        return noise, np.minimum(spans, np.minimum(noise, tokens - noise))

    def lengths(self, tokens: npt.ArrayLike) -> dict[str, Array]:
        """The lengths of the inputs and of the targets, by dataset."""
        noise, spans = self.noise_and_spans(tokens)
        inputs = np.asarray(tokens) - noise + spans + self.markers
        return {self.name: inputs, TARGET: noise + spans + len(self.closing)}

    @property
    def row_tokens(self) -> int:
        """The most tokens whose input fits `row_length`."""
        assert self.row_length is not None
        first_too_long = bisect_right(
            range(MOST_PLANNED), self.row_length, key=lambda n: int(self.lengths(n)[self.name])
        )
        return first_too_long - 1

    def without_markers(self, examples: Items) -> Items:
        """The examples as they are to be cut into pieces. In a shared row, markers part texts."""
        if self.row_length is not None:
            return examples
        return replace(examples, lengths={self.name: examples.lengths[self.name] - self.markers})

    def apply(self, pieces: Items) -> Items:
        """The items that the batching takes: each piece as an input and a target."""
        if self.row_length is not None:
            self._check_sentinels(self.row_tokens, "lower 'batching.length'")
            return pieces
        tokens = pieces.lengths[self.name]
        self._check_sentinels(int(tokens.max(initial=0)), "cut the texts with 'chunking'")
        width = pieces.fixed_widths.get(self.name)
        return replace(
            pieces,
            lengths=self.lengths(tokens),
            fixed_widths={} if width is None else self._widths(width - self.markers),
            step_sizes={**pieces.step_sizes, TARGET: 1},
        )

    def layout(self, of_batching: Layout) -> Layout:
        """The layout of the corrupted batches."""
        if self.row_length is None:
            return of_batching
        return replace(of_batching, widths=self._row_widths, needs=())

    def plan(self, of_batching: Plan) -> Plan:
        """The plan of the corrupted batches."""
        if self.row_length is None:
            return of_batching
        return _CorruptedRows(of_batching, self._row_widths)

    @property
    def _row_widths(self) -> dict[str, int]:
        assert self.row_length is not None
        return self._widths(self.row_tokens) | {self.name: self.row_length}

    def _widths(self, tokens: int) -> dict[str, int]:
        return {name: int(length) for name, length in self.lengths(tokens).items()}

    def _check_sentinels(self, tokens: int, cure: str) -> None:
        _, spans = self.noise_and_spans(tokens)
        if spans > len(self.sentinel_ids):
            raise HParamsError(
                f"Hparam {_NAME} makes {spans:,} spans of {tokens:,} tokens, but has only "
                f"{len(self.sentinel_ids):,} sentinels; {cure}, or give more "
                f"'{CORRUPTION_KEY}.sentinel_ids'"
            )


@dataclass(eq=False, repr=False)
class _CorruptedRows(Plan):
    """Split packing with the widths of the corrupted rows. The segments are of the intact text."""

    plan: Plan
    widths: Mapping[str, int]

    def __len__(self) -> int:
        return len(self.plan)

    def _shapes(self) -> Shapes:
        return self._with_widths(self.plan.shapes)

    def outline(self, first: int, stop: int) -> Shapes:
        return self._with_widths(self.plan.outline(first, stop))

    def segments(self, first: int, stop: int) -> Segments:
        segments = self.plan.segments(first, stop)
        return replace(segments, shapes=self._with_widths(segments.shapes))

    def _with_widths(self, shapes: Shapes) -> Shapes:
        widths = {name: np.full(len(shapes), width) for name, width in self.widths.items()}
        return replace(shapes, widths=widths)


def read_corruption(request: PlanRequest, sources: Sequence[Source]) -> Corruption | None:
    """Read `span_corruption`, which is true or a dict, and refuse what cannot go with it."""
    hparams, batching = request.hparams, request.batching
    given = hparams.values.get(CORRUPTION_KEY)
    if given is None or given is False:
        return None
    if given is not True and not isinstance(given, Mapping):
        raise hparams.must_be(CORRUPTION_KEY, "true, or a dict")
    own = Section(_DEFAULTS, CORRUPTION_KEY)
    if given is not True:
        own = hparams.child(CORRUPTION_KEY, _DEFAULTS)
    density, mean_length = map(own.optional_number, ("noise_density", "mean_span_length"))
    if density is None or not 0 < density < 1:
        raise own.must_be("noise_density", "above 0 and below 1")
    if mean_length is None or mean_length < 1:
        raise own.must_be("mean_span_length", "a number of at least 1")

    hparams.refuse_set(["chunk_context", POOL_KEY], _NAME)
    if batching["type"] not in _BATCHINGS:
        raise batching.must_be("type", f"one of {list(_BATCHINGS)} with {_NAME}")
    if batching.values.get("overlap"):
        raise batching.error("overlap", f"cannot be combined with {_NAME}")
    text = _only_text(hparams, sources)
    assert isinstance(text, _Text)
    sentinel_ids = _read_sentinel_ids(own, text.vocab)
    corruption = Corruption(
        text.name, density, mean_length, sentinel_ids, text.opening, text.closing
    )
    if not batching.values.get("split"):
        return corruption
    # An input needs room for a kept token and a sentinel.
    return replace(corruption, row_length=batching.integer("length", corruption.markers + 2))


def batching_request(request: PlanRequest, corruption: Corruption | None) -> PlanRequest:
    """What the batching reads its options from: it places inputs and targets, or intact rows."""
    if corruption is None:
        return request
    if corruption.row_length is None:
        return replace(request, measured=[corruption.name, TARGET])
    values = {**request.batching.values, "length": corruption.row_tokens}
    return replace(request, batching=replace(request.batching, values=values))


def _only_text(hparams: Section, sources: Sequence[Source]) -> Source:
    """The dataset to corrupt. Any others may have only a value for each example."""
    text, *others = [source for source in sources if source.kind is not Kind.VALUE] or sources
    if others or not isinstance(text, _Text) or text.kind is not Kind.SEQUENCE:
        problem = "needs one dataset of text or token ids, without utterances, and no other steps"
    elif text.token_fields:
        problem = f"would part the tokens of {text} from their {quoted(min(text.token_fields))}"
    elif len(text.opening) > 1 or len(text.closing) > 1:
        problem = f"takes one marker a side; name it in the 'bos_token' or 'eos_token' of {text}"
    elif TARGET in [source.name for source in sources]:
        problem = f"makes a dataset named '{TARGET}'; change the 'data_name' of the other"
    else:
        return text
    raise hparams.error(CORRUPTION_KEY, problem)


def _read_sentinel_ids(own: Section, vocab: _Vocab) -> Sequence[int]:
    """The ids from a given first to a given last one, or else those of T5's spellings."""
    given = own["sentinel_ids"]
    if given is None:
        id_of = vocab.token_to_id_map_py
        spellings = takewhile(id_of.__contains__, (f"<extra_id_{n}>" for n in count()))
        if ids := tuple(id_of[spelling] for spelling in spellings):
            return ids
        raise own.error(
            "sentinel_ids",
            "is required, since the vocabulary has no '<extra_id_0>'. Give the first and the last "
            f"id, such as [{len(id_of)}, {len(id_of) + 99}] for 100 after the vocabulary's.",
        )
    is_pair = isinstance(given, list | tuple) and len(given) == 2
    if not is_pair or not all(is_integer(each, 0) and each < 2**31 for each in given):
        raise own.must_be("sentinel_ids", "the first and the last id, such as [32099, 32000]")
    first, last = map(int, given)
    step = 1 if last >= first else -1
    return range(first, last + step, step)
