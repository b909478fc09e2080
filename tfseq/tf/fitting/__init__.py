"""What ready transformations need once the corpus is read: statistics and recordings."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from tfseq.corpus.arrays import ArrayColumn
from tfseq.engine.corpus import CorpusEngine, Transformation
from tfseq.engine.route import Route
from tfseq.errors import DataError, HParamsError, printable, quoted
from tfseq.hparams.section import Section
from tfseq.io.files import File
from tfseq.plan.varied import VariedBatching
from tfseq.store.cache import Store
from tfseq.tf.fitting.effects import with_recordings
from tfseq.tf.fitting.measuring import Features, Speakers
from tfseq.tf.fitting.moments import Moments, read_cmvn
from tfseq.tf.transformations import READY
from tfseq.tf.transformations.lengths import LengthRule
from tfseq.tf.transformations.normalizing import (
    lacks_statistics,
    normalize_features,
    normalize_frames,
)
from tfseq.warning_log import warn

# What `Builder.metadata` gives as "statistics": `mean` and `std`, and by speaker also the names of
# the `speakers`, with a row for each in `speaker_means` and `speaker_stds`.
Statistics: TypeAlias = Mapping[str, Any]

_DEFAULTS = dict.fromkeys(("statistics", "cmvn_file", "base_dir")) | {"data_name": ""}


def fit_transformations(engine: CorpusEngine, store: Store) -> None:
    """Check a new engine's transformations against its corpus, and bind what they need to them."""
    _refuse_left_padding(engine)
    _refuse_long_rows(engine)
    fitted: list[Transformation] = []
    for each in engine.transformations:
        function = each.function
        if (
            isinstance(function, partial)
            and function.func in (normalize_features, normalize_frames)
            and lacks_statistics(function.keywords)
        ):
            options = Section(_DEFAULTS | function.keywords, f"{each.hparam}.kwargs")
            features = Features(engine, options["data_name"], fitted, each.hparam)
            arguments = _fitted_arguments(engine, options, features, store)
            each = replace(each, function=partial(function.func, **arguments))
        fitted.append(with_recordings(each, fitted, engine, store))
    engine.transformations = fitted


def _fitted_arguments(
    engine: CorpusEngine, options: Section, features: Features, store: Store
) -> dict[str, object]:
    """The arguments of `normalize_features` as plain values and arrays, which an encoder saves."""
    name = options["data_name"]
    column = engine.corpus.columns[name]
    if "statistics" in column.metadata:
        raise options.error("statistics", f"cannot be asked a second time of {column.source}")
    speakers = None
    if options["statistics"] == "speaker":
        speakers = Speakers(engine, options.values.get("speaker_name", "speaker"))

    if options["cmvn_file"] is not None:
        statistics = _summary(_read(options, features), by_speaker=speakers is not None)
    elif (training := engine.train_split()) is not engine:
        statistics = _of_training(training, options)
    else:
        if not engine.hparams["training"] and not engine.hparams.values.get("splits"):
            warn(
                f"{options.name('statistics')} are computed from this builder's own data, though "
                "'training' is false. To use those of the training data, set 'splits', or give "
                "the 'mean' and 'std' of its metadata(data_name)['statistics']."
            )
        statistics = _summary(features.moments(speakers, store), by_speaker=speakers is not None)
    metadata = {**column.metadata, "statistics": statistics}
    engine.corpus.columns[name] = replace(column, metadata=metadata)

    arguments = {"data_name": name, "mean": statistics["mean"], "std": statistics["std"]}
    if speakers is not None:
        arguments |= _by_speaker(engine, options, statistics, speakers)
    if not options.values.get("variance", True):
        arguments |= {"variance": False, "std": None}
    return arguments


def _read(options: Section, features: Features) -> Moments:
    """Read the `cmvn_file`, and check that it suits the features."""
    file = File.named(options["cmvn_file"])
    moments = read_cmvn(file, options.optional_path("base_dir"))
    if options["statistics"] is None and len(moments.speakers) > 1:
        raise options.error(
            "statistics",
            f"must say how to use the {len(moments.speakers):,} entries of {file}: each for its "
            "'speaker', or all together as 'global'",
        )
    found, size = moments.sums.shape[1], features.size()
    if size not in (None, found):
        raise DataError(f"{file} is for {found} features, but '{options.path}' gets {size}")
    return moments


def _of_training(training: Route, options: Section) -> Statistics:
    name = options["data_name"]
    has_dataset = name in [source.name for source in training.sources]
    statistics: Statistics = training.metadata(name).get("statistics", {}) if has_dataset else {}
    if ("speakers" if options["statistics"] == "speaker" else "mean") not in statistics:
        raise options.error("statistics", "must be asked of the training split too")
    return statistics


def _summary(moments: Moments, by_speaker: bool) -> Statistics:
    pooled = moments.pooled()
    statistics: dict[str, object] = {"mean": pooled.means[0], "std": pooled.stds[0]}
    if by_speaker:
        statistics["speakers"] = moments.speakers
        statistics["speaker_means"], statistics["speaker_stds"] = moments.means, moments.stds
    return statistics


def _by_speaker(
    engine: CorpusEngine, options: Section, statistics: Statistics, speakers: Speakers
) -> dict[str, object]:
    """The arguments that give each of this builder's speakers a row, and all others the last."""
    row_of = {name: row for row, name in enumerate(statistics["speakers"])}
    rows = np.array([row_of.get(name, -1) for name in speakers.names], np.int64)
    is_known = rows >= 0
    in_use = np.unique(speakers.of_examples[engine.loaded().planner.examples.example])
    if unknown := [speakers.names[place] for place in in_use if not is_known[place]]:
        who = f"{len(unknown):,} speaker(s), such as {quoted(unknown[0])}"
        if options["cmvn_file"] is not None:
            raise DataError(f"{printable(options['cmvn_file'])} has no statistics for {who}")
        warn(
            f"The training split has no frame of {who}, so they get its global statistics. For "
            f"their own, set {options.name('cmvn_file')}."
        )
    return {
        "statistics": "speaker",
        "speaker_name": speakers.key,
        "speakers": speakers.ids[is_known],
        "mean": np.vstack([statistics["speaker_means"][rows[is_known]], statistics["mean"]]),
        "std": np.vstack([statistics["speaker_stds"][rows[is_known]], statistics["std"]]),
    }


def _refuse_left_padding(engine: CorpusEngine) -> None:
    """The ready transformations for speech take a row's steps to be its first ones."""
    for each in engine.transformations:
        function = each.function
        if not (isinstance(function, partial) and function.func in READY.values()):
            continue
        name = function.keywords.get("data_name", "")
        column = engine.corpus.columns.get(name)
        if isinstance(column, ArrayColumn) and name in engine.planner.options.left_padded:
            asker = next(source for source in engine.sources if source.pads_left)
            raise HParamsError(
                f"Hparam '{each.hparam}' needs its padding on the right, but {column.source} "
                f"follows '{asker.hparam_path('pad_side')}', which is 'left'"
            )


def _refuse_long_rows(engine: CorpusEngine) -> None:
    """Refuse now what Whisper's preset would refuse in the middle of an epoch."""
    items, batching = engine.planner.items, engine.planner.batching
    for each in engine.transformations:
        if not (isinstance(each.function, partial) and each.function.func in READY.values()):
            return  # a user's function may shorten the rows
        rule = each.length_rule
        if not isinstance(rule, LengthRule) or rule.longest is None or each.reframes is None:
            continue
        lengths = items.lengths[each.reframes]
        if isinstance(batching, VariedBatching):  # evaluation has the recordings as they are
            lengths = np.maximum(lengths, batching.longest(each.reframes))
        long_examples = np.unique(items.example[lengths > rule.longest])
        if len(long_examples):
            if not engine.corpus.is_loaded:  # its items may be classes, which name no example
                _refuse_long_rows(engine.loaded())
            source = engine.corpus.columns[each.reframes].source
            [name] = engine.corpus.names(long_examples[:1])
            raise DataError(
                f"{source}: {len(long_examples):,} example(s), such as {printable(name)}, have "
                f"more than the {rule.longest} samples that '{each.hparam}' takes. Set "
                f"the dataset's 'max_seconds' or 'max_seq_length', or cut them with 'chunking'."
            )
