"""The builder that mixes other builders."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import product
from typing import Any, cast

from tfseq.builders.base import Builder
from tfseq.builders.multi_aligned import MultiAlignedData
from tfseq.builders.presets import MonoTextData, PairedTextData, ScalarData
from tfseq.builders.records import RecordData, TFRecordData
from tfseq.builders.stored_corpus import prepared_type
from tfseq.engine.base import Engine
from tfseq.engine.corpus import CorpusEngine
from tfseq.engine.example_mixture import ExampleMixture
from tfseq.engine.mixture import BATCHING_KEYS, MembersInTurn, Mixture, Shares
from tfseq.errors import DataError, HParamsError, quoted
from tfseq.hparams.section import Section
from tfseq.sources.text.source import TextSource
from tfseq.tf.fitting.members import fit_to_members
from tfseq.tf.vocab import Vocab
from tfseq.warning_log import warn

# The builders of one corpus, by the names that the key `type` takes. Only these can be mixed.
CORPUS_BUILDERS: dict[str, type[Builder]] = {
    "MonoTextData": MonoTextData,
    "PairedTextData": PairedTextData,
    "MultiAlignedData": MultiAlignedData,
    "ScalarData": ScalarData,
    "TFRecordData": TFRecordData,
    "RecordData": RecordData,
}

# The values of `mix`, each with the hparams that only the other one uses.
_KEYS_OF_OTHER_MIX = {"batches": ("weigh_by", "epoch_size"), "examples": ("batches_per_epoch",)}
# With `training: false`, every example comes once, whatever the weights.
_STEADY = {"num_epochs": 1, "shuffle": False, "epoch_size": None, "seed": 0}


class MixedData(Builder):
    """The examples of several builders, in shares set by weights or temperature.

    Each batch is whole from one builder or, with `mix: examples`, they share batches and packed
    rows. Each builder goes on through its own epochs across the mixture's, so none repeats an
    example before it has given all. The batch key `builder_id` says where an example came from.

    Args:
        hparams: The keys that differ from `default_hparams()`. An entry of `builders` is a
            builder, or a dict for `tfseq.build`.

    Raises:
        HParamsError: A key is invalid, the builders' batches differ in keys or types, or a
            builder is a mixture or on the streamed route.
        DataError: A builder has no example.

    Example:
        >>> news = tfseq.ScalarData({"dataset": {"values": [1, 2, 3]}, "batch_size": 1})
        >>> talks = tfseq.ScalarData({"dataset": {"values": [4]}, "batch_size": 1})
        >>> data = tfseq.MixedData({"builders": [news, talks], "weights": [1, 1], "seed": 1})
        >>> sorted(int(batch["builder_id"][0]) for batch in data.batches())
        [0, 0, 1, 1]
    """

    @staticmethod
    def default_hparams() -> dict[str, Any]:
        """Return a new dict of every key with its default."""
        return {
            "name": "mixed_data",
            "training": True,
            "splits": None,
            "split": None,
            "split_overrides": None,
            "builders": [],
            "mix": "batches",
            "weights": None,
            "weigh_by": "examples",
            "temperature": None,
            "batches_per_epoch": None,
            "epoch_size": None,
            **dict.fromkeys(BATCHING_KEYS),
            "num_epochs": 1,
            "shuffle": True,
            "seed": None,
            "outputs": None,
            "device": None,
            "prefetch_buffer_size": None,
        }

    @property
    def builders(self) -> list[Builder]:
        """The builders, for their vocabularies and reports. `builder_id` counts in this list."""
        return list(self._builders)

    @property
    def batch_size(self) -> int:
        """The builders' `batch_size`. It is an `AttributeError` if they differ in it."""
        sizes = [builder.batch_size for builder in self._builders]
        if len(set(sizes)) > 1:
            raise AttributeError(f"The batch sizes {sizes} differ; ask one of `builders`")
        return sizes[0]

    @property
    def vocab(self) -> Vocab | tuple[Vocab, Vocab] | Callable[[str | int], Vocab | None]:
        """The first builder's `vocab`. It is an `AttributeError` if another has other tokens."""
        first, *others = map(_tokens_by_dataset, self._builders)
        if not first:
            raise AttributeError("The mixture has no vocab, since 'builders[0]' has no text")
        for index, other in enumerate(others, 1):
            if other != first:
                raise AttributeError(
                    f"The vocabularies of 'builders[0]' and 'builders[{index}]' differ; ask one "
                    "of `builders` for its `vocab`"
                )
        return cast(MonoTextData | PairedTextData | MultiAlignedData, self._builders[0]).vocab

    def _make_route(self, hparams: Section) -> Engine:
        if not hparams["builders"]:
            raise hparams.must_be("builders", "a list of at least one builder or dict")
        mix = hparams.choice("mix", _KEYS_OF_OTHER_MIX)
        defaults = MixedData.default_hparams()
        replace(hparams, defaults=defaults).refuse_set(_KEYS_OF_OTHER_MIX[mix], f"'mix' '{mix}'")
        shares = Shares.read(hparams)
        if not hparams["training"]:
            hparams, shares = replace(hparams, values={**hparams.values, **_STEADY}), Shares()
        paths = [f"builders[{index}]" for index in range(len(hparams["builders"]))]
        self._builders = [
            _member(given, hparams, path)
            for given, path in zip(hparams["builders"], paths, strict=True)
        ]
        engines = list(map(_engine_of, self._builders, paths))
        _warn_of_unlike_ids(self._builders)
        if mix == "examples":
            _refuse_variation(engines)
            of_examples = ExampleMixture(hparams, defaults, engines, shares)
            fit_to_members(of_examples)
            return of_examples
        if not hparams["training"]:
            return MembersInTurn(hparams, defaults, engines, shares, seed=0)
        mixture = Mixture(hparams, defaults, engines, shares)
        mixture.warn_of_rounded_shares()
        return mixture

    def _hparams_to_rebuild(self) -> dict[str, Any]:
        return super()._hparams_to_rebuild() | {"builders": self._builders}


def _member(given: object, mixture: Section, path: str) -> Builder:
    """Build a member with the mixture's batching, unless it has its own, and in its mode."""
    handed_down = {key: mixture[key] for key in BATCHING_KEYS if mixture[key] is not None}
    if isinstance(given, Builder):
        own = given.route.hparams
        if own["training"] and not mixture["training"]:
            raise mixture.error("training", f"is false, so it must be false in '{path}' too")
        for key, value in handed_down.items():
            if own["training"] and not own.is_set(key) and own.values.get(key) != value:
                raise mixture.error(key, f"cannot reach '{path}', which is already built")
        return given
    if not isinstance(given, Mapping):
        raise HParamsError(f"Hparam '{path}' must be a builder or a dict, not {quoted(given)}")
    hparams = {**handed_down, **given}
    if not mixture["training"]:
        hparams["training"] = False
    name = hparams.pop("type", None) or prepared_type(hparams)
    if name == "MixedData":
        raise _cannot_be_mixed(path, "a mixture")
    try:
        return CORPUS_BUILDERS[Section({"type": name}).choice("type", CORPUS_BUILDERS)](hparams)
    except HParamsError as error:
        raise HParamsError(f"{path}: {error}") from error.__cause__


def _engine_of(builder: Builder, path: str) -> CorpusEngine:
    engine = builder.route
    if isinstance(builder, MixedData):
        raise _cannot_be_mixed(path, "a mixture")
    if not isinstance(engine, CorpusEngine):
        raise _cannot_be_mixed(path, "on the streamed route")
    for key in ("num_epochs", "device"):
        if engine.hparams.is_set(key):
            raise HParamsError(f"Hparam '{path}.{key}' has no effect; set it on the mixture")
    if not len(engine.planner.items):  # the mixture would wait for ever for a batch
        raise DataError(f"'{path}' has no batch.\n{engine.report(0)}")
    return engine


def _refuse_variation(members: Sequence[CorpusEngine]) -> None:
    for index, member in enumerate(members):
        if variation := member.planner.options.variation:
            raise HParamsError(
                f"Hparam 'builders[{index}].{variation.hparam}' cannot be combined with 'mix' "
                "'examples'; mix the 'batches' instead"
            )


def _cannot_be_mixed(path: str, what: str) -> HParamsError:
    return HParamsError(f"Hparam '{path}' is {what}, but only planned builders can be mixed")


def _tokens_by_dataset(builder: Builder) -> dict[str, list[str]]:
    texts = [source for source in builder.route.sources if isinstance(source, TextSource)]
    return {text.name: list(text.vocab.id_to_token_map_py.values()) for text in texts}


def _warn_of_unlike_ids(builders: Sequence[Builder]) -> None:
    """It is no error, since a model may have an embedding or a head for each `builder_id`."""
    # By dataset and kind of id: who has it first, and its names.
    firsts: dict[tuple[str, str], tuple[int, list[str]]] = {}
    for index, builder in enumerate(builders):
        tokens = _tokens_by_dataset(builder)
        for source, kind in product(builder.route.sources, ("tokens", "classes")):  # tags have both
            classes = builder.metadata(source.name).get("class_names")
            names = tokens.get(source.name) if kind == "tokens" else classes
            if not names:
                continue
            first_index, first_names = firsts.setdefault((source.name, kind), (index, names))
            for number, (expected, found) in enumerate(zip(first_names, names, strict=False)):
                if found != expected:
                    warn(
                        f"In {source}, id {number} is {quoted(found)} for 'builders[{index}]' but "
                        f"{quoted(expected)} for 'builders[{first_index}]'. Give them one "
                        "vocabulary or one list of classes, unless the model tells them apart by "
                        "'builder_id'."
                    )
                    break
