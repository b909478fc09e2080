"""Refusing hparams that do not go together."""

from collections.abc import Iterable, Sequence

from tfseq.builders import defaults
from tfseq.corpus.columns import Kind, Source
from tfseq.errors import HParamsError
from tfseq.hparams.section import Section

_CAUSES = {Kind.NESTED: "variable_utterance", Kind.OPAQUE: "feature_original_types"}


def is_set(top: Section, key: str) -> bool:
    """Whether a top-level key differs from its default."""
    default = (defaults.top_level("") | defaults.buckets())[key]
    return bool(top.values.get(key, default) != default)


def refuse_set(top: Section, keys: Iterable[str], other: str) -> None:
    """None of `keys` may be set beside what `other` names."""
    for key in keys:
        if is_set(top, key):
            raise top.error(key, f"cannot be combined with {other}")


def refuse_uncuttable(sources: Sequence[Source], step: str, only_joins: bool = False) -> None:
    """A step that cuts or joins examples takes plain sequences and values, at their own lengths."""
    for source in sources:
        if source.kind is Kind.BUNDLE and not only_joins:
            cause, why = "data_type", f"it cannot cut {source.kind.value}"
        elif source.kind in _CAUSES:
            cause, why = _CAUSES[source.kind], f"it cannot cut or join {source.kind.value}"
        elif source.fixed_width is not None:
            cause, why = "pad_to_max_seq_length", "it sets the widths itself"
        else:
            continue
        raise HParamsError(f"Hparam '{source.reason(cause)}' cannot be combined with {step}: {why}")
