"""The builder that mixes other builders."""

import copy
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from tfseq.builders.base import Builder
from tfseq.corpus.columns import Source
from tfseq.engine.mixture import MIXED_DEFAULTS, MixedRoute, Shares
from tfseq.engine.planned import PlannedRoute
from tfseq.errors import HParamsError, quoted
from tfseq.hparams.container import HParams, HParamsLike, merge
from tfseq.hparams.section import Section
from tfseq.sources.text.source import TextSource


class MixedData(Builder):
    """Batches of several builders, each whole from one, in shares set by weights or temperature.

    >>> data = MixedData({"builders": [news, talks], "weights": [3, 1], "seed": 1})

    An entry of `builders` is a builder, or a dict for `tfseq.build`. Each goes on through its own
    epochs across the mixture's, so none repeats an example before it has given all.
    """

    def __init__(self, hparams: HParamsLike | None) -> None:
        top = Section(merge(hparams, self.default_hparams()))
        if not top["builders"]:
            raise top.must_be("builders", "a list of at least one builder or dict")
        shares = Shares.read(top)
        self._hparams = HParams(top.values, None)
        self._builders = [_built(own, f"builders[{i}]") for i, own in enumerate(top["builders"])]
        routes = [_route_of(own, f"builders[{i}]") for i, own in enumerate(self._builders)]
        self._sources = self._make_sources(top)
        self._route = MixedRoute(top, routes, shares)
        self._eager_dataset = None
        _warn_of_unlike_ids(self._builders)

    @staticmethod
    def default_hparams() -> dict[str, Any]:
        """Every key with its default."""
        return copy.deepcopy(MIXED_DEFAULTS)

    @property
    def builders(self) -> list[Any]:
        """The builders, for their vocabularies and reports. `builder_id` counts in this list."""
        return list(self._builders)

    def metadata(self, data_name: str = "") -> dict[str, Any]:
        """That of the first builder's dataset."""
        return self._builders[0].metadata(data_name)

    def _make_sources(self, top: Section) -> Sequence[Source]:
        return [source for builder in self._builders for source in builder._sources]


def _built(given: Any, path: str) -> Builder:
    from tfseq.builders.build import build

    if isinstance(given, Builder):
        return given
    if not isinstance(given, Mapping):
        raise HParamsError(f"Hparam '{path}' must be a builder or a dict, not {quoted(given)}")
    try:
        return build(given)
    except HParamsError as error:
        raise HParamsError(f"{path}: {error}") from error.__cause__


def _warn_of_unlike_ids(builders: Sequence[Builder]) -> None:
    """It is no error, since a model may have an embedding or a head for each `builder_id`."""
    firsts: dict[str, tuple[int, list[Any]]] = {}
    for index, builder in enumerate(builders):
        for source in builder._sources:
            if isinstance(source, TextSource):
                names = list(source.vocab.id_to_token_map_py.values())
            elif not (names := list(builder.metadata(source.name).get("class_names") or ())):
                continue
            lead, first = firsts.setdefault(source.name, (index, names))
            for number, (own, other) in enumerate(zip(first, names, strict=False)):
                if own != other:
                    warnings.warn(
                        f"In {source}, id {number} is {quoted(other)} for 'builders[{index}]' but "
                        f"{quoted(own)} for 'builders[{lead}]'. Give them one vocabulary or one "
                        "list of classes, unless the model tells them apart by 'builder_id'.",
                        stacklevel=3,
                    )
                    break


def _route_of(builder: Builder, path: str) -> PlannedRoute:
    if not isinstance(builder._route, PlannedRoute):
        what = "a mixture" if isinstance(builder, MixedData) else "on the streamed route"
        raise HParamsError(f"Hparam '{path}' is {what}, but only planned builders can be mixed")
    for key in ("num_epochs", "device"):
        if builder.hparams[key] != MIXED_DEFAULTS[key]:
            raise HParamsError(f"Hparam '{path}.{key}' has no effect; set it on the mixture")
    builder._route.refuse_empty(f"'{path}'")
    return builder._route
