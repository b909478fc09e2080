"""Reading the `batch_transformations` hparam, and the ready transformations that it can name.

A transformation is a function of `(batch, seeds)` that runs in the graph and returns a new batch.
`import tfseq` loads this package, so its functions import TensorFlow only when they are called.
"""

import inspect
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from tfseq.corpus.arrays import ArraySource
from tfseq.corpus.columns import Kind, Source
from tfseq.engine.corpus import Transformation
from tfseq.errors import HParamsError, printable, quoted
from tfseq.hparams.container import merge
from tfseq.hparams.section import Function, Section, optional_switch, resolve_function
from tfseq.plan.batching import batching_section, batching_type
from tfseq.plan.interfaces import POOL_KEY, Handling
from tfseq.sources.audio import AudioSource
from tfseq.sources.scalars.numbers import ScalarSource
from tfseq.sources.text.source import TextSource
from tfseq.tf.transformations.acoustics import add_noise, add_reverb
from tfseq.tf.transformations.frames import add_deltas, delta_weights, stack_frames, stacking_rule
from tfseq.tf.transformations.lengths import LengthRule
from tfseq.tf.transformations.mel import log_mel, log_mel_recipe, mfcc
from tfseq.tf.transformations.normalizing import (
    check_normalizing,
    lacks_statistics,
    normalize_features,
    normalize_frames,
)
from tfseq.tf.transformations.spectra import KaldiCepstra
from tfseq.tf.transformations.speech import spec_augment
from tfseq.tf.transformations.text import checked_word_edges, masked_lm, word_dropout

_FOR_TEXT: tuple[Function, ...] = (word_dropout, masked_lm)
_FOR_SPEECH: tuple[Function, ...] = (
    add_noise,
    add_reverb,
    log_mel,
    mfcc,
    add_deltas,
    stack_frames,
    normalize_features,
    spec_augment,
)
_FOR_TRAINING: tuple[Function, ...] = (word_dropout, spec_augment, add_noise, add_reverb)

# The functions that hparams can name without `allow_code`.
READY: dict[str, Function] = {
    prefix + function.__name__: function
    for function in (*_FOR_TEXT, *_FOR_SPEECH)
    for prefix in ("", "tfseq.")
}


def read_batch_transformations(hparams: Section, sources: Sequence[Source]) -> list[Transformation]:
    """Check each entry of the hparam, and say what the engine has to know of it."""
    transformations: list[Transformation] = []
    # After a function of the user's own, a batch need no longer be as the plan says.
    is_as_planned = True
    for index, entry in enumerate(hparams["batch_transformations"]):
        path = f"batch_transformations[{index}]"
        if not isinstance(entry, Mapping):
            entry = {"type": entry}
        entry = merge(entry, {"type": None, "kwargs": {}, "training_only": None}, path)
        training_only = optional_switch(Section(entry, path), "training_only")
        function = resolve_function(entry["type"], f"'{path}'", READY)
        kwargs = entry["kwargs"]
        if function in _FOR_SPEECH and _needs_utterances(function, kwargs):
            _refuse_frames(hparams, path)
            if is_as_planned:
                _refuse_shared_rows(hparams, path)
        if function in READY.values():
            kwargs = _with_dataset(function, kwargs, sources, path)
            if function is normalize_features:
                function = _checked_normalizer(hparams, path, kwargs, sources)
        else:
            is_as_planned = False
        bound = partial(function, **kwargs) if kwargs else function
        transformation = _described(bound, path, sources, transformations, is_as_planned)
        if training_only is not None:
            transformation = replace(transformation, is_for_training=training_only)
        transformations.append(transformation)
    return transformations


def _described(
    function: Function,
    path: str,
    sources: Sequence[Source],
    earlier: Sequence[Transformation],
    is_as_planned: bool,
) -> Transformation:
    """The record of a function. It knows the ready ones, also inside a `functools.partial`."""
    if not isinstance(function, partial):
        return Transformation(function, path, is_for_training=function in _FOR_TRAINING)
    name = function.keywords.get("data_name", "")
    is_ours = function.func in _FOR_SPEECH and name in [source.name for source in sources]
    rule = _length_rule(function) if is_ours else None
    if rule is None:
        return Transformation(function, path, is_for_training=function.func in _FOR_TRAINING)
    # `stack_frames` leaves a frame wherever there was one, so the bound before it holds.
    min_steps = max((each.min_steps for each in earlier if each.reframes == name), default=0)
    if is_as_planned and function.func is not stack_frames:
        min_steps = rule.least_for(1)
    return Transformation(function, path, reframes=name, min_steps=min_steps, length_rule=rule)


def _length_rule(function: partial[Any]) -> LengthRule | None:
    """Check a ready transformation's options. Return its rule, or None if it keeps the lengths."""
    options = _options_of(function)
    if function.func is log_mel:
        return log_mel_recipe(options).rule
    if function.func is mfcc:
        return KaldiCepstra(options).rule
    if function.func is stack_frames:
        return stacking_rule(options)
    if function.func is add_deltas:
        delta_weights(options)
    return None


def _options_of(function: partial[Any]) -> Section:
    """The arguments that are bound to a function, and the defaults of the others."""
    parameters = inspect.signature(function).parameters
    return Section({key: each.default for key, each in parameters.items()}, function.func.__name__)


def _checked_normalizer(
    hparams: Section, path: str, kwargs: Mapping[str, Any], sources: Sequence[Source]
) -> Function:
    """Check an entry of `normalize_features`, and return the function that suits the batching."""
    options = _options_of(partial(normalize_features, **kwargs))
    check_normalizing(options)
    has_frames = batching_section(hparams)["type"] == "frames"
    if options["statistics"] == "speaker":
        scalars = [source for source in sources if isinstance(source, ScalarSource)]
        if options["speaker_name"] not in [each.name for each in scalars if each.dtype == "int32"]:
            raise HParamsError(
                f"Hparam '{path}' needs a dataset of type 'label' or 'int' that says who speaks, "
                f"and none is named {quoted(options['speaker_name'])}; set 'speaker_name'"
            )
        if not has_frames:
            _refuse_shared_rows(hparams, path)
    return normalize_frames if has_frames else normalize_features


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
        if function is masked_lm and kwargs.get("whole_words"):
            checked_word_edges(kwargs["vocab"])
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


def _needs_utterances(function: Function, kwargs: Mapping[str, Any]) -> bool:
    """True unless a transformation for speech treats each step on its own."""
    if function is not normalize_features:
        return True
    return kwargs.get("mean") is None and not lacks_statistics(kwargs)


def _refuse_frames(hparams: Section, path: str) -> None:
    """The function cannot check this itself, since such a batch looks like one of waveforms."""
    if batching_section(hparams)["type"] == "frames":
        raise HParamsError(
            f"Hparam '{path}' needs an utterance in each row, but 'batching.type' is 'frames'"
        )


def _refuse_shared_rows(hparams: Section, path: str) -> None:
    batching = batching_section(hparams)
    if batching_type(batching).handling is not Handling.KEEPS_APART:
        cause = f"'batching.type' is '{batching['type']}'"
    elif hparams.is_set(POOL_KEY):
        cause = f"'{POOL_KEY}' is set"
    else:
        return
    raise HParamsError(
        f"Hparam '{path}' needs each utterance in a row of its own, but rows are shared, since "
        f"{cause}. Batch by 'examples' or 'tokens', or store the features beforehand."
    )
