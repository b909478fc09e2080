"""Recordings, which are decoded and converted by the code that reads a corpus."""

from __future__ import annotations

import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np

from tfseq.arrays import Array
from tfseq.corpus.columns import Column, Source
from tfseq.encoder.inputs import Description, Input
from tfseq.encoder.kinds.arrays import ArrayInput
from tfseq.errors import DataError
from tfseq.hparams.section import Section
from tfseq.sources.audio import AudioSource
from tfseq.sources.audio.clips import Signal
from tfseq.sources.audio.values import samples_of


class AudioInput(ArrayInput):
    """Takes what `samples_of` does: paths, the bytes of files, and samples."""

    kind = "audio"

    def __init__(self, source: Source, description: Description) -> None:
        super().__init__(source, description)
        facts = Section(description.facts, source.hparam)
        rate, channels = facts.integer("sample_rate", 1), facts.integer("channels", 1)
        self._signal = Signal(rate, channels, facts["convert"] is True)

    @classmethod
    def describe(cls, column: Column, dataset: Section) -> Description | None:
        as_array = super().describe(column, dataset)
        if as_array is None or not isinstance(column.source, AudioSource):
            return None
        signal = column.source.signal
        facts = {"sample_rate": signal.rate, "channels": signal.channels}
        return Description(as_array.hparams, as_array.facts | facts | {"convert": signal.converts})

    def is_one_value(self, given: object) -> bool:
        if isinstance(given, list | tuple):  # samples end in a number, and so does (samples, rate)
            return bool(given) and isinstance(given[-1], numbers.Real)
        if isinstance(given, np.ndarray) and given.dtype.kind in "iuf":
            return True
        return Input.is_one_value(self, given)

    def column(self, values: Sequence[Any]) -> Column:
        return super().column([self._samples(value, index) for index, value in enumerate(values)])

    def _samples(self, value: object, index: int) -> Array:
        try:
            return samples_of(value, self._signal, self._dtype.name)
        except DataError as error:
            raise type(error)(f"{self.place(index)}: {error}") from None
