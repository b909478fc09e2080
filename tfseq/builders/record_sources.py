"""From a record dataset's hparams to its source."""

import importlib
from typing import cast

from tfseq.builders.dataset_keys import length_fields, source_fields
from tfseq.corpus.feature_hparams import read_features
from tfseq.corpus.features import Method
from tfseq.corpus.records import Codec, RecordSource
from tfseq.hparams.section import Section


def codec() -> Codec:
    """Loads TensorFlow."""
    return cast(Codec, importlib.import_module("tfseq.pipeline.record_codec"))


def record_source(dataset: Section) -> RecordSource:
    """A dataset of records. Those with `feature_types` among their keys may be pickles."""
    features = read_features(dataset)
    measured = tuple(feature.name for feature in features if feature.method is not Method.STACKED)
    if dataset["length_feature"] is not None:
        if dataset["length_feature"] not in measured:
            raise dataset.must_be("length_feature", f"a feature of variable length: {measured}")
        measured = (dataset["length_feature"],)
    for key in ("max_seq_length", "min_seq_length"):
        if dataset[key] is not None and not measured:
            raise dataset.error(key, "needs a feature of variable length")
    shards, shard = (
        dataset.optional_integer("num_shards", 1),
        dataset.optional_integer("shard_id", 0),
    )
    if shards is not None and shard is not None and shard >= shards:
        raise dataset.must_be("shard_id", f"below {dataset.name('num_shards')}")
    return RecordSource(
        **source_fields(dataset),
        features=features,
        measured=measured,
        **length_fields(dataset, truncate_at=None),
        shard=None if shards is None or shard is None else (shard, shards),
        skips_corrupt=dataset["skip_corrupt_records"],
        takes_pickles="feature_types" in dataset.values,
        codec=codec,
    )
