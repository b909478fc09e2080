"""Reading `batch_transformations`."""

import inspect
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from tfseq.corpus.columns import Source
from tfseq.corpus.text import TextSource
from tfseq.errors import HParamsError, printable, quoted
from tfseq.hparams.container import merge
from tfseq.hparams.functions import Function, resolve_function
from tfseq.hparams.section import Section
from tfseq.pipeline.augmentation import masked_lm, word_dropout

READY: dict[str, Function] = {
    prefix + function.__name__: function
    for function in (word_dropout, masked_lm)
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
            kwargs = _with_dataset(function, kwargs, sources, path)
        functions.append(partial(function, **kwargs) if kwargs else function)
    return functions


def _with_dataset(
    function: Function, kwargs: dict[str, Any], sources: Sequence[Source], path: str
) -> dict[str, Any]:
    """Tell a ready transformation its text dataset, by default the first."""
    texts = {source.name: source for source in sources if isinstance(source, TextSource)}
    name = kwargs.get("data_name", next(iter(texts), None))
    if not isinstance(name, str) or name not in texts:
        raise HParamsError(f"Hparam '{path}' needs a text dataset, and there is no {quoted(name)}")
    signature = inspect.signature(function)
    told = {"data_name": name, "vocab": texts[name].vocab}
    kwargs = {key: value for key, value in told.items() if key in signature.parameters} | kwargs
    try:
        signature.bind("batch", "seeds", **kwargs)
    except TypeError as error:
        raise HParamsError(f"Hparam '{path}.kwargs': {printable(error)}") from None
    return kwargs
