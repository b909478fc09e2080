"""What belongs to train, for tools that make a vocabulary before any builder can be made."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.compute as pc

from tfseq.arrays import Array
from tfseq.builders.build import build
from tfseq.builders.splits import read_split
from tfseq.corpus.text import TextColumn
from tfseq.engine.corpus import CorpusEngine
from tfseq.engine.example_hashes import hash_origin
from tfseq.engine.splits import TRAIN
from tfseq.hparams.container import HParams, join
from tfseq.sources.text.source import TextSource
from tfseq.store.cache import read_store
from tfseq.warning_log import collecting

# The top-level hparams that decide which examples there are, and which split each is in.
_DECIDING_KEYS = (
    *("type", "dataset", "source_dataset", "target_dataset", "datasets"),
    *("on_mismatch", "cache_dir", "splits", "split_by", "stratify_by"),
)
# These keys of a dataset need its real vocabulary, and play no part in that decision.
_NEEDING_VOCAB = ("embedding_init", "vocab_has_", "unk_token", "pad_token", "other_transformations")


def train_hparams(hparams: dict[str, Any]) -> dict[str, Any]:
    """Return the train split's own hparams, or the given ones if they have no `splits`."""
    if isinstance(hparams.get("builders"), list):
        own = _own_hparams(hparams)
        return own | {"builders": [_own_hparams(member) for member in own["builders"]]}
    return _own_hparams(hparams)


def train_masks(hparams: dict[str, Any]) -> dict[str, Array]:
    """For each text dataset that fractions divide, say which of its examples are train's.

    The result is by the dataset's path, such as "builders[1].dataset". Each mask is in the order of
    that dataset's files. The vocabularies need not exist yet.
    """
    own = train_hparams(hparams)
    if not isinstance(own.get("builders"), list):
        return _masks_of_corpus(own)
    return {
        join(f"builders[{index}]", path): mask
        for index, member in enumerate(own["builders"])
        for path, mask in _masks_of_corpus(member).items()
    }


@contextmanager
def without_vocabs(own: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Yield hparams that give a corpus's examples and splits before its vocabularies exist."""
    deciding = HParams({key: own[key] for key in _DECIDING_KEYS if key in own}, None).todict()
    with tempfile.TemporaryDirectory() as folder, collecting(passes_on=False):
        stand_in = Path(folder, "vocab.txt")
        stand_in.write_text("word\n")
        singles = [deciding.get(key) for key in ("dataset", "source_dataset", "target_dataset")]
        for dataset in (*singles, *deciding.get("datasets", ())):
            if isinstance(dataset, dict) and dataset.get("data_type", "text") in ("text", "tags"):
                _do_without_vocab(dataset, stand_in)
        yield deciding


def _own_hparams(hparams: dict[str, Any]) -> dict[str, Any]:
    if not isinstance(hparams, dict) or hparams.get("splits") is None:
        return hparams
    split = read_split(hparams | {"split": TRAIN})
    assert split is not None
    return split.hparams


def _masks_of_corpus(own: dict[str, Any]) -> dict[str, Array]:
    split = read_split(own)
    if split is None or not split.fractions:
        return {}
    with without_vocabs(own) as deciding:
        engine = build(deciding).route
    assert isinstance(engine, CorpusEngine)

    corpus, masks = engine.corpus, {}
    for column in corpus.join.columns:
        if isinstance(column, TextColumn) and isinstance(column.source, TextSource):
            mask = corpus.is_member
            if column.keys is not None:  # the join may have reordered them, and left some out
                _, keys = hash_origin(column.source.origin.raw, read_store(engine.hparams))
                mask = np.asarray(pc.is_in(keys, value_set=pc.filter(corpus.join.keys, mask)))
            masks[column.source.hparam] = mask
    return masks


def _do_without_vocab(dataset: dict[str, Any], stand_in: Path) -> None:
    """Put a stand-in for a vocabulary or SentencePiece model that is yet to be made, in place."""
    for key in [key for key in dataset if str(key).startswith(_NEEDING_VOCAB)]:
        del dataset[key]
    model = dataset.get("tokenizer")
    lacks_model = isinstance(model, str) and model.endswith(".model") and not os.path.exists(model)
    if dataset.get("vocab_file") or lacks_model:
        dataset.update(vocab_file=os.fspath(stand_in), tokenizer=None)
