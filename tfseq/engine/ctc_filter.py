"""The hparam `ctc_filter`: finding the utterances that have too few frames for their transcript.

CTC needs an output of the model for each label, and one more, a blank, between two equal labels.
With fewer, no alignment exists and the loss is infinite.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from tfseq.arrays import Array, offsets_of
from tfseq.corpus.aligned_steps import has_steps
from tfseq.corpus.arrays import ArrayColumn, ArraySource
from tfseq.corpus.columns import Column, Sequences, Source
from tfseq.corpus.join import Corpus
from tfseq.corpus.text import TextColumn
from tfseq.engine.corpus import Transformation
from tfseq.errors import HParamsError, printable
from tfseq.gather.block import Runs
from tfseq.hparams.section import Section
from tfseq.plan.chunking import asks_for_chunks
from tfseq.plan.variation import Variation, fewest_steps
from tfseq.warning_log import warn

_KEY = "ctc_filter"
_DEFAULTS = {"features": None, "labels": None, "subsampling": 1, "window": 1}
_LABELS_AT_ONCE = 1 << 20  # bounds the memory that counting repeats takes


@dataclass(frozen=True)
class CtcFilter:
    """The checked hparam.

    Attributes:
        features: The dataset that the model reads.
        labels: The dataset of the transcripts.
        subsampling: The frames from one output of the model to the next.
        window: The frames that its first output needs.
    """

    features: str
    labels: str
    subsampling: int
    window: int

    @classmethod
    def read(cls, hparams: Section, sources: Sequence[Source]) -> CtcFilter | None:
        """Return None if the hparam is not set.

        By default the features are the first dataset of numbers, and the labels the first text.
        """
        if hparams[_KEY] is None:
            return None
        if not isinstance(hparams[_KEY], dict):
            raise hparams.must_be(_KEY, "a dict such as {'subsampling': 4}")
        if asks_for_chunks(hparams):
            raise hparams.error(_KEY, "cannot be combined with 'chunking', which cuts utterances")
        options = hparams.child(_KEY, _DEFAULTS)
        sequences = [source for source in sources if has_steps(source)]
        if len(sequences) < 2:
            raise hparams.error(_KEY, "needs two datasets of sequences: features and labels")
        numbers = [source.name for source in sequences if isinstance(source, ArraySource)]
        texts = [source.name for source in sequences if source.name not in numbers]
        features = _chosen(options, "features", numbers + texts, other=options["labels"])
        labels = _chosen(options, "labels", texts + numbers, other=features)
        return cls(
            features, labels, options.integer("subsampling", 1), options.integer("window", 1)
        )

    def apply(
        self,
        corpus: Corpus,
        variation: Variation | None,
        transformations: Sequence[Transformation],
        is_training: bool,
    ) -> None:
        """Reject the utterances that do not fit at their fastest. Evaluation only warns of them."""
        labels = _label_sequences(corpus.columns[self.labels])
        outputs = self._outputs(fewest_steps(corpus, self.features, variation), transformations)
        is_unfit = _is_unfit(labels, outputs)
        if is_training:
            # The last column's reasons count last, so each dataset's own limits come first.
            *_, last = corpus.columns.values()
            corpus.columns[last.name] = replace(last, rejected={**last.rejected, _KEY: is_unfit})
        else:
            _warn_of_kept(corpus, is_unfit)

    def _outputs(self, steps: Array, transformations: Sequence[Transformation]) -> Array:
        """The outputs that the model has for features of so many steps, as the plan counts them."""
        frames = steps.astype(np.int64)
        for transformation in transformations:
            if transformation.reframes == self.features and transformation.length_rule:
                frames = transformation.length_rule(frames)
        return np.maximum((frames - self.window) // self.subsampling + 1, 0)


def _chosen(options: Section, key: str, names: Sequence[str], other: object) -> str:
    """The dataset that `key` names, or else the first of `names`. It cannot be the `other`."""
    choices = [name for name in names if name != other]
    return choices[0] if options[key] is None else options.choice(key, choices)


def _label_sequences(column: Column) -> Sequences:
    if isinstance(column, TextColumn):
        return column.ids
    assert isinstance(column, ArrayColumn)
    values = column.sequences.values
    if column.sparse or values.ndim > 1 or values.dtype.kind not in "iu":
        raise HParamsError(
            f"Hparam '{_KEY}.labels' must name a dataset of text or of whole numbers, which "
            f"{column.source} is not"
        )
    return column.sequences


def _is_unfit(labels: Sequences, outputs: Array) -> Array:
    """A mask of the utterances whose labels, with the blanks between repeats, outnumber outputs."""
    lengths = labels.lengths.astype(np.int64)
    needed = np.maximum(lengths, 1)  # even an empty transcript needs an output, for its blank
    # Most transcripts would fit even if every label were a repeat. Only the others are read.
    doubtful = np.flatnonzero((lengths <= outputs) & (outputs < 2 * lengths - 1))
    part_of = np.cumsum(lengths[doubtful]) // _LABELS_AT_ONCE
    for part in np.split(doubtful, np.flatnonzero(np.diff(part_of)) + 1):
        needed[part] += _repeats(labels, part)
    return needed > outputs


def _repeats(labels: Sequences, examples: Array) -> Array:
    """For each example, the labels that equal the one before. Markers are labels too."""
    lengths = labels.lengths[examples].astype(np.int64)
    offsets = offsets_of(lengths)
    one_row = np.array([[1, offsets[-1]]])
    runs = Runs(one_row, examples, np.zeros_like(lengths), lengths, offsets[:-1])
    ids = runs.read(labels).values
    owner = np.repeat(np.arange(len(examples)), lengths)
    is_repeat = (ids[1:] == ids[:-1]) & (owner[1:] == owner[:-1])
    return np.bincount(owner[1:][is_repeat], minlength=len(examples))


def _warn_of_kept(corpus: Corpus, is_unfit: Array) -> None:
    is_unfit = is_unfit & corpus.is_member
    if corpus.join.is_mismatched is not None:
        is_unfit &= ~corpus.join.is_mismatched
    for column in corpus.columns.values():
        for is_rejected in column.rejected.values():
            is_unfit &= ~is_rejected
    if len(examples := np.flatnonzero(is_unfit)):
        [first] = corpus.names(examples[:1])
        warn(
            f"{len(examples)} utterance(s) have too few frames for their transcript under "
            f"'{_KEY}', such as {printable(first)}. Evaluation mode keeps them, so that their "
            "errors count. Their CTC loss is infinite or huge: leave them out of a mean loss."
        )
