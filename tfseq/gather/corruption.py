"""The outputs of `span_corruption`: drawing the spans, and making inputs and targets of them.

For the text `a b c d e f`, with `c` and `e f` as noise, the input is `a b <0> d <1>` and the target
is `<0> c <1> e f`. `plan/corruption.py` has settled how long both are.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from tfseq.arrays import Array, expand_runs, offsets_of
from tfseq.corpus.columns import Column, Sequences
from tfseq.corpus.join import Corpus
from tfseq.corpus.text import LABEL_WEIGHTS, TextColumn
from tfseq.gather.block import Block, Runs, Stacked
from tfseq.gather.outputs import Output, step_outputs
from tfseq.plan.corruption import TARGET, Corruption
from tfseq.plan.planner import PlanOptions
from tfseq.plan.randomness import INCREMENT, mixed
from tfseq.plan.segments import Layout, Segments, Span

_Fill = Callable[[Block], Stacked]


@dataclass(frozen=True, eq=False)
class Pieces:
    """The intact pieces of a block."""

    tokens: Array  # of all pieces, end to end
    lengths: Array
    block: Block  # it has a segment for each piece, with the spans of its input and its target


@dataclass(frozen=True, eq=False)
class Corrupter:
    """Gives a text's batch keys in their corrupted form, and adds those of the target.

    Attributes:
        chunk_size: The most tokens in a piece, if `chunking` cuts the texts.
        seed: Returns the builder's seed, which a restored position may change.
        is_steady: True if a piece gets the same spans in every epoch and batch.
    """

    corruption: Corruption
    column: TextColumn
    chunk_size: int | None
    seed: Callable[[], int]
    is_steady: bool

    @classmethod
    def of(
        cls, corpus: Corpus, options: PlanOptions, seed: Callable[[], int], is_steady: bool
    ) -> Corrupter | None:
        """The corrupter of a planner with these options, if they ask for one."""
        if options.corruption is None:
            return None
        column = corpus.columns[options.corruption.name]
        assert isinstance(column, TextColumn)
        chunk_size = options.chunking.sizes[column.name] if options.chunking else None
        return cls(options.corruption, column, chunk_size, seed, is_steady)

    def outputs(self, layout: Layout) -> Iterator[Output]:
        """The keys of both sides. They are named as those of paired text are."""
        text = self.column
        target = Column(
            source=replace(text.source, name=TARGET), size=text.size, lengths=text.lengths
        )

        def per_step(side: Column, suffix: str, dtype: str, fill: _Fill) -> Output:
            shape = (layout.rows, layout.widths.get(side.name))
            is_default = suffix == "text_ids"
            return Output(
                side.source.key(suffix), dtype, shape, fill, is_default, steps_of=side.name
            )

        for side in (text, target):
            ids = per_step(side, "text_ids", "int64", partial(self._ids, side.name))
            yield replace(ids, carried_as="int32")
            for output in step_outputs(side, layout):
                if output.key != side.source.key("start"):  # a side has no place in the text
                    yield replace(output, fill=partial(self._of_pieces, output.fill))
        for suffix, fill in (
            ("input_ids", self._shifted),
            ("label_ids", partial(self._ids, TARGET)),
        ):
            yield replace(per_step(target, suffix, "int64", fill), carried_as="int32")
        yield per_step(target, LABEL_WEIGHTS, "float32", self._weights)

    def pieces(self, block: Block) -> Pieces:
        """Read the block's pieces, once."""
        return block.shared("pieces", partial(self._read_pieces, block))

    def _of_pieces(self, fill: _Fill, block: Block) -> Stacked:
        return fill(self.pieces(block).block)

    def _ids(self, name: str, block: Block) -> Stacked:
        return self._runs(name, block).read(self._sides(block)[name])

    def _shifted(self, block: Block) -> Stacked:
        """The target one step later. Decoding starts from the opening marker, or as in T5 a pad."""
        target = self._sides(block)[TARGET]
        [start_id] = self.corruption.opening or [target.pad]
        return self._runs(TARGET, block).read(replace(target, first=start_id, last=None))

    def _weights(self, block: Block) -> Stacked:
        return self._runs(TARGET, block).mask(np.float32)

    def _runs(self, name: str, block: Block) -> Runs:
        runs = self.pieces(block).block.runs(name)
        return replace(runs, sequence=np.arange(len(runs.length)))

    def _read_pieces(self, block: Block) -> Pieces:
        corruption, ids, segments = self.corruption, self.column.ids, block.segments
        span = segments.spans[corruption.name]
        if corruption.row_length is None:
            starts = span.start + len(corruption.opening)
            lengths = ids.lengths[segments.example] - corruption.markers - span.start
            lengths = np.minimum(lengths, self.chunk_size or lengths).astype(np.int64)
            piece_lengths, placed = lengths, segments
        else:  # the segments of a row follow each other
            starts, lengths = span.start, span.length
            firsts = np.flatnonzero(segments.place == 0)
            piece_lengths = np.diff(offsets_of(lengths)[np.append(firsts, len(lengths))])
            placed = segments[firsts]

        offsets = offsets_of(lengths)
        tokens = np.empty(offsets[-1], ids.values.dtype)
        Runs(np.zeros(0), segments.example, starts, lengths, offsets[:-1]).read(ids, tokens)

        first, sides = int(block.steps[0]), self._as_sides(placed, piece_lengths)
        of_pieces = Block(block.plan, block.epoch, first, first + len(block.steps), sides)
        return Pieces(tokens.astype(np.int32), piece_lengths, of_pieces)

    def _as_sides(self, placed: Segments, piece_lengths: Array) -> Segments:
        """The segments with a span for each side, which starts at that side's first step."""
        zeros = np.zeros(len(piece_lengths), np.int64)
        spans = {
            name: Span(zeros, lengths, placed.spans[name].offset if name in placed.spans else zeros)
            for name, lengths in self.corruption.lengths(piece_lengths).items()
        }
        return replace(placed, spans=spans)

    def _sides(self, block: Block) -> dict[str, Sequences]:
        """Each piece's input and target, by dataset."""
        return block.shared("sides", partial(self._corrupt, block))

    def _corrupt(self, block: Block) -> dict[str, Sequences]:
        corruption, pieces = self.corruption, self.pieces(block)
        noise, spans = corruption.noise_and_spans(pieces.lengths)
        seeds = self._seeds(block)
        # A piece is kept tokens and noise in turn, so that it ends in noise.
        kept_lengths = _random_parts(pieces.lengths - noise, spans, seeds)
        noise_lengths = _random_parts(noise, spans, mixed(seeds))
        piece, number = expand_runs(spans)
        ends = np.cumsum(kept_lengths + noise_lengths)
        ends += np.cumsum(np.where(spans == 0, pieces.lengths, 0))[piece]  # of pieces too short
        starts = ends - noise_lengths

        changes = np.zeros(len(pieces.tokens) + 1, np.int8)
        changes[starts], changes[ends] = 1, -1
        is_noise = np.cumsum(changes[:-1], dtype=np.int8).view(bool)
        sentinels = np.array(corruption.sentinel_ids[: spans.max(initial=0)], np.int32)[number]
        # A sentinel takes the place of a span's first token, or of the kept token before it.
        inputs = _with_sentinels(pieces.tokens, ~is_noise, starts, sentinels)
        targets = _with_sentinels(pieces.tokens, is_noise, starts - 1, sentinels)

        lengths = corruption.lengths(pieces.lengths)
        return {
            corruption.name: self._marked(inputs, lengths[corruption.name], corruption.opening),
            TARGET: self._marked(targets, lengths[TARGET], ()),
        }

    def _marked(self, values: Array, lengths: Array, opening: tuple[int, ...]) -> Sequences:
        closing = self.corruption.closing
        offsets = offsets_of(lengths - len(opening) - len(closing))
        first, last = (markers[0] if markers else None for markers in (opening, closing))
        return Sequences(values, offsets, lengths, self.column.ids.pad, first, last)

    def _seeds(self, block: Block) -> Array:
        """A uint64 for each piece, which no worker's number and no block's bounds change."""
        segments = block.segments
        if self.corruption.row_length is not None:
            segments = segments[segments.place == 0]
        parts: list[Array | int] = [segments.example, segments.spans[self.corruption.name].start]
        if not self.is_steady:  # an example may come more than once in an epoch
            global_row = segments.row + block.plan.worker * segments.shapes.rows[segments.batch]
            parts += [block.epoch, block.steps[segments.batch], global_row, segments.place]
        state: Array = np.full(len(segments.example), self.seed(), np.uint64)
        for part in parts:
            state = mixed(state) ^ np.asarray(part, np.uint64)
        return mixed(state)


def _with_sentinels(tokens: Array, is_kept: Array, places: Array, sentinels: Array) -> Array:
    """The tokens that are kept, and among them the sentinels, which stand at `places`."""
    tokens, is_kept = tokens.copy(), is_kept.copy()
    tokens[places], is_kept[places] = sentinels, True
    return tokens[is_kept]


def _random_parts(totals: Array, counts: Array, seeds: Array) -> Array:
    """Cut each total into `counts` parts above 0, and return all parts. Every way is as likely.

    Floyd's algorithm picks the places of the cuts, with one draw for each. A step of it serves all
    totals at once.
    """
    totals = np.where(counts > 0, totals, 0)
    offsets = offsets_of(totals)
    is_cut = np.zeros(offsets[-1] + 1, bool)
    is_cut[offsets] = True
    for cut in range(1, int(counts.max(initial=0))):
        active = np.flatnonzero(counts > cut)
        highest = totals[active] - counts[active] + cut
        draws = mixed(seeds[active] + np.uint64(cut * INCREMENT % 2**64))
        places = offsets[active] + 1 + (draws % highest.astype(np.uint64)).astype(np.int64)
        is_cut[np.where(is_cut[places], offsets[active] + highest, places)] = True
    return np.diff(np.flatnonzero(is_cut))
