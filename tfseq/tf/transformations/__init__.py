"""Reading the `batch_transformations` hparam, and the ready transformations that it can name.

A transformation is a function of `(batch, seeds)` that runs in the graph and returns a new batch.
`import tfseq` loads this package, so its functions import TensorFlow only when they are called.
"""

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

# The functions that hparams can name without `allow_code`.
READY: dict[str, Function] = {
    prefix + function.__name__: function
    for function in (*_FOR_TEXT, *_FOR_SPEECH)
    for prefix in ("", "tfseq.")
}


def read_batch_transformations(hparams: Section, sources: Sequence[Source]) -> list[Function]:
    """Return each entry of the hparam as a function of `(batch, seeds)`."""
    functions = []
    for index, entry in enumerate(hparams["batch_transformations"]):
        path = f"batch_transformations[{index}]"
        if not isinstance(entry, Mapping):
            entry = {"type": entry}
        entry = merge(entry, {"type": None, "kwargs": {}}, path)
        function = resolve_function(entry["type"], f"'{path}'", READY)
        kwargs = entry["kwargs"]
        if function in READY.values():
            is_on_frames = function in _FOR_SPEECH and batching_section(hparams)["type"] == "frames"
            if is_on_frames:
                _refuse_unless_stepwise(function, kwargs, path)
            kwargs = _with_dataset(function, kwargs, sources, path)
            if is_on_frames:
                function = normalize_frames
        functions.append(partial(function, **kwargs) if kwargs else function)
    return functions


def reframed_datasets(functions: Sequence[Function]) -> list[str]:
    """Name the datasets that `log_mel` gives other steps than those of the plan."""
    return [
        function.keywords.get("data_name", "")
        for function in functions
        if isinstance(function, partial) and function.func is log_mel
    ]


def _with_dataset(
    function: Function, kwargs: dict[str, Any], sources: Sequence[Source], path: str
) -> dict[str, Any]:
    """Add the name of a ready transformation's dataset, and its vocabulary or sample rate.

    Unless `kwargs` name one, the dataset is the first that suits the transformation.
    """
    wanted, suitable = _suitable_sources(function, sources)
    name = kwargs.get("data_name", next(iter(suitable), None))
    if not isinstance(name, str) or name not in suitable:
        missing = f"no {quoted(name)}" if "data_name" in kwargs else "none"
        raise HParamsError(f"Hparam '{path}' needs {wanted}, and there is {missing}")
    source = suitable[name]
    signature = inspect.signature(function)
    kwargs = {"data_name": name} | kwargs
    if isinstance(source, TextSource) and "vocab" in signature.parameters:
        kwargs.setdefault("vocab", source.vocab)
    if isinstance(source, AudioSource) and "sample_rate" in signature.parameters:
        rate = source.signal.rate
        if kwargs.setdefault("sample_rate", rate) != rate:
            raise HParamsError(f"Hparam '{path}.kwargs.sample_rate' is not the dataset's {rate} Hz")
    try:
        signature.bind("batch", "seeds", **kwargs)
    except TypeError as error:
        raise HParamsError(f"Hparam '{path}.kwargs': {printable(error)}") from None
    return kwargs


def _suitable_sources(
    function: Function, sources: Sequence[Source]
) -> tuple[str, dict[str, Source]]:
    """Say in words what a ready transformation works on, and list such sources, audio first."""
    if function in _FOR_TEXT:
        return "a text dataset", {s.name: s for s in sources if isinstance(s, TextSource)}
    sequences = [s for s in sources if isinstance(s, ArraySource) and s.kind is Kind.SEQUENCE]
    sequences.sort(key=lambda source: not isinstance(source, AudioSource))
    return "a dataset of audio or features", {source.name: source for source in sequences}


def _refuse_unless_stepwise(function: Function, kwargs: Mapping[str, Any], path: str) -> None:
    """Refuse a transformation that needs whole utterances, where rows are single frames.

    The function cannot check this itself, since such a batch looks like one of waveforms.
    """
    if function is not normalize_features or kwargs.get("mean") is None:
        raise HParamsError(
            f"Hparam '{path}' needs an utterance in each row, but 'batching.type' is 'frames'"
        )
