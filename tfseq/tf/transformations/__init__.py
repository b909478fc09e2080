"""Reading `batch_transformations`."""

import inspect
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from tfseq.corpus.arrays import ArraySource
from tfseq.corpus.columns import Kind, Source
from tfseq.errors import HParamsError, printable, quoted
from tfseq.hparams.container import merge
from tfseq.hparams.section import Function, Section, resolve_function
from tfseq.plan.batching import batching_section
from tfseq.sources.audio import AudioSource
from tfseq.sources.text.source import TextSource
from tfseq.tf.transformations.speech import (
    log_mel,
    normalize_features,
    normalize_frames,
    spec_augment,
)
from tfseq.tf.transformations.text import masked_lm, word_dropout

_FOR_TEXT: tuple[Function, ...] = (word_dropout, masked_lm)

_FOR_SPEECH: tuple[Function, ...] = (log_mel, normalize_features, spec_augment)

READY: dict[str, Function] = {
    prefix + function.__name__: function
    for function in (*_FOR_TEXT, *_FOR_SPEECH)
    for prefix in ("", "tfseq.")
}


def read_batch_transformations(top: Section, sources: Sequence[Source]) -> list[Function]:
    """Each entry as a function of (batch, seeds)."""
    functions = []
    for index, entry in enumerate(top["batch_transformations"]):
        path = f"batch_transformations[{index}]"
        given = entry if isinstance(entry, Mapping) else {"type": entry}
        own = merge(given, {"type": None, "kwargs": {}}, path)
        function, kwargs = resolve_function(own["type"], f"'{path}'", READY), own["kwargs"]
        if function in READY.values():
            is_on_frames = function in _FOR_SPEECH and batching_section(top)["type"] == "frames"
            if is_on_frames:
                _refuse_unless_stepwise(function, kwargs, path)
            kwargs = _with_dataset(function, kwargs, sources, path)
            function = normalize_frames if is_on_frames else function
        functions.append(partial(function, **kwargs) if kwargs else function)
    return functions


def reframed_datasets(functions: Sequence[Function]) -> list[str]:
    """The datasets whose steps are no longer those of the plan."""
    ready = (f for f in functions if isinstance(f, partial) and f.func is log_mel)
    return [function.keywords.get("data_name", "") for function in ready]


def _with_dataset(
    function: Function, kwargs: dict[str, Any], sources: Sequence[Source], path: str
) -> dict[str, Any]:
    """Tell a ready transformation of its dataset, by default the first that suits it."""
    wanted, suitable = _suitable(function, sources)
    name = kwargs.get("data_name", next(iter(suitable), None))
    if not isinstance(name, str) or name not in suitable:
        missing = f"no {quoted(name)}" if "data_name" in kwargs else "none"
        raise HParamsError(f"Hparam '{path}' needs {wanted}, and there is {missing}")
    source, signature = suitable[name], inspect.signature(function)
    told: dict[str, Any] = {"data_name": name}
    if isinstance(source, TextSource) and "vocab" in signature.parameters:
        told["vocab"] = source.vocab
    if isinstance(source, AudioSource) and "sample_rate" in signature.parameters:
        rate = told["sample_rate"] = source.signal.rate
        if kwargs.get("sample_rate", rate) != rate:
            raise HParamsError(f"Hparam '{path}.kwargs.sample_rate' is not the dataset's {rate} Hz")
    kwargs = told | kwargs
    try:
        signature.bind("batch", "seeds", **kwargs)
    except TypeError as error:
        raise HParamsError(f"Hparam '{path}.kwargs': {printable(error)}") from None
    return kwargs


def _suitable(function: Function, sources: Sequence[Source]) -> tuple[str, dict[str, Source]]:
    """What a ready transformation works on, in words and by name. Audio comes first."""
    if function in _FOR_TEXT:
        return "a text dataset", {s.name: s for s in sources if isinstance(s, TextSource)}
    streams = [s for s in sources if isinstance(s, ArraySource) and s.kind is Kind.SEQUENCE]
    streams.sort(key=lambda source: not isinstance(source, AudioSource))
    return "a dataset of audio or features", {source.name: source for source in streams}


def _refuse_unless_stepwise(function: Function, kwargs: Mapping[str, Any], path: str) -> None:
    """A batch of single frames looks like one of waveforms, so the function cannot tell."""
    if function is not normalize_features or kwargs.get("mean") is None:
        raise HParamsError(
            f"Hparam '{path}' needs an utterance in each row, but 'batching.type' is 'frames'"
        )
