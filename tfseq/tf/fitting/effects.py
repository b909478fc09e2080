"""Opening the recordings of `add_noise` and `add_reverb` once, when the builder is made."""

import inspect
import zlib
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from tfseq.corpus.arrays import ArrayColumn
from tfseq.engine.corpus import CorpusEngine, Transformation
from tfseq.errors import HParamsError
from tfseq.hparams.section import Function, Section
from tfseq.sources.audio import AudioSource
from tfseq.store.cache import Store
from tfseq.tf.transformations.acoustics import Effect, Noise, Reverb, add_noise, add_reverb

_EFFECTS: dict[Function, type[Effect]] = {add_noise: Noise, add_reverb: Reverb}


def with_recordings(
    entry: Transformation, earlier: Sequence[Transformation], engine: CorpusEngine, store: Store
) -> Transformation:
    """Return an entry with its recordings opened, or as it is if it has none."""
    function = entry.function
    if not (isinstance(function, partial) and function.func in _EFFECTS):
        return entry
    defaults = {key: each.default for key, each in inspect.signature(function).parameters.items()}
    options = Section(defaults, f"{entry.hparam}.kwargs")
    column = engine.corpus.columns.get(options["data_name"])
    if isinstance(column, ArrayColumn):
        has_vectors = column.sequences.values.ndim > 1 and not isinstance(
            column.source, AudioSource
        )
        if has_vectors or column.source.stacking:
            raise HParamsError(
                f"Hparam '{entry.hparam}' needs waveforms, but {column.source} gives frames"
            )
    for each in earlier:
        if each.reframes == options["data_name"]:
            raise HParamsError(
                f"Hparam '{entry.hparam}' needs waveforms, so it must come before '{each.hparam}'"
            )
    # Two entries, such as music and babble, must not pick the same rows.
    effect = _EFFECTS[function.func](options, store, stream=zlib.crc32(entry.hparam.encode()))
    return replace(entry, function=effect, checksum=effect.recordings.checksum)
