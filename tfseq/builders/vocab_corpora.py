"""Finding in a builder's hparams the vocabularies to make, and the training text of each."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from tfseq.arrays import Array
from tfseq.builders.hparams_files import load_hparams
from tfseq.builders.train_data import train_hparams, train_masks
from tfseq.errors import HParamsError
from tfseq.hparams.container import HParamsLike, join
from tfseq.hparams.section import Section
from tfseq.io.files import PathLike
from tfseq.sources.conversations import is_conversation
from tfseq.sources.text.tokenizer_loading import is_missing_model

_SINGLE_DATASETS = ("dataset", "source_dataset", "target_dataset")
# A dict with one of these holds a builder's hparams, and not a dataset's.
BUILDER_KEYS = (*_SINGLE_DATASETS, "datasets", "builders")

# The hparams that say how text is split. A dataset may take them over from another.
_SPLITTING = (
    "delimiter",
    "utterance_delimiter",
    "lowercase",
    "unicode_normalization",
    "split_pattern",
)
# Prefixes of the hparams that are not copied from a dataset: they are shared, or play no part.
_NOT_COPIED = (*_SPLITTING, "processing_share", "other_transformations", "embedding_init")
# Of the keys of a builder, only these make `vocab_corpora` or the counting call a function.
_KEYS_THAT_RUN_CODE = ("preprocess", "splits")


@dataclass(frozen=True)
class VocabCorpus:
    """A text dataset from which a vocabulary is made."""

    hparams: HParamsLike
    is_counted: Array | None = None  # For each example, in file order. None stands for all.


def load_for_vocab(dict_or_path: HParamsLike | PathLike, allow_code: bool) -> dict[str, Any]:
    """Load a builder's hparams. A file need not be trusted if none of its functions is called."""
    hparams = load_hparams(dict_or_path, allow_code=True)
    return load_hparams(dict_or_path, allow_code) if _may_run_code(hparams) else hparams


def vocab_corpora(hparams: dict[str, Any]) -> dict[str, list[VocabCorpus]]:
    """Return train's text for each `vocab_file`, and for each SentencePiece model to be made."""
    needs, masks = vocab_needs(hparams), train_masks(hparams)
    corpora: dict[str, list[VocabCorpus]] = {}
    for output, hparam, dataset in needs:
        corpora.setdefault(output, []).append(VocabCorpus(dataset, masks.get(hparam)))
    return corpora


def vocab_needs(hparams: dict[str, Any]) -> list[tuple[str, str, dict[str, Any]]]:
    """Return the file to write, the path and the hparams of each dataset that needs one made."""
    needs = list(_needs(train_hparams(hparams), ""))
    if not needs:
        raise HParamsError(
            "No dataset in the hparams names a 'vocab_file' to write, or a 'tokenizer' file "
            "*.model that does not exist yet. One that exists may be a pretrained model's, and is "
            "never replaced; remove it to train a new one."
        )
    return needs


def refuse_conversations(dataset: Section) -> None:
    """Their text is known only once a template has a tokenizer's markers to write."""
    if is_conversation(dataset):
        raise HParamsError(
            f"'{dataset.path}' holds conversations, from which no vocabulary is made. Use a "
            "model's tokenizer or 'bytes', or train one on plain text."
        )


def _needs(hparams: dict[str, Any], path: str) -> Iterator[tuple[str, str, dict[str, Any]]]:
    """Yield the file to write, the path and the hparams of each dataset that lacks a vocabulary.

    What a dataset shares with another is filled in.
    """
    for member_path, member in _listed(hparams, "builders", path).items():
        yield from _needs(train_hparams(member), member_path)
    by_path = _listed(hparams, "datasets", path)
    for key in _SINGLE_DATASETS:
        if isinstance(hparams.get(key), dict):
            by_path[join(path, key)] = hparams[key]
    datasets = list(by_path.values())
    for hparam, dataset in by_path.items():
        owner = _owner_of("vocab", dataset, datasets)
        vocab = {"vocab_file": owner.get("vocab_file") or "", "tokenizer": owner.get("tokenizer")}
        is_text = dataset.get("data_type", "text") in ("text", "tags")
        if is_text and (vocab["vocab_file"] or is_missing_model(vocab["tokenizer"])):
            refuse_conversations(Section(dataset, hparam))
            processing = _owner_of("processing", dataset, datasets)
            copied = {key: dataset[key] for key in dataset if not str(key).startswith(_NOT_COPIED)}
            if copied.get("preprocess") is None:
                copied["preprocess"] = processing.get("preprocess")
            splitting = {key: processing[key] for key in _SPLITTING if key in processing}
            yield str(vocab["vocab_file"] or vocab["tokenizer"]), hparam, copied | splitting | vocab


def _listed(hparams: dict[str, Any], key: str, path: str) -> dict[str, dict[str, Any]]:
    """Return the dicts in the list under `key`, by their paths."""
    entries = hparams.get(key)
    numbered = enumerate(entries if isinstance(entries, list | tuple) else ())
    return {join(path, f"{key}[{i}]"): entry for i, entry in numbered if isinstance(entry, dict)}


def _owner_of(what: str, dataset: dict[str, Any], datasets: list[dict[str, Any]]) -> dict[str, Any]:
    """The dataset whose "vocab" or "processing" `dataset` shares, or else `dataset` itself."""
    for _ in datasets:  # no chain of links is longer, so this also ends a circle
        # A pair's target shares with the source by a flag. Other datasets give an index.
        index = 0 if dataset.get(f"{what}_share") else dataset.get(f"{what}_share_with", -1)
        if index in range(len(datasets)):
            dataset = datasets[index]
    return dataset


def _may_run_code(value: object) -> bool:
    if isinstance(value, list | tuple):
        return any(map(_may_run_code, value))
    if not isinstance(value, Mapping):
        return False
    return any(value.get(key) for key in _KEYS_THAT_RUN_CODE) or _may_run_code([*value.values()])
