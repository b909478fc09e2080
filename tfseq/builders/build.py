"""Making the builder that a dict or a file describes."""

from typing import Any

from tfseq.builders.base import Builder
from tfseq.builders.hparams_files import load_hparams, naming_file
from tfseq.builders.mixed import CORPUS_BUILDERS, MixedData
from tfseq.builders.splits import check_split, split_names
from tfseq.builders.stored_corpus import manifest_of, prepared_type, with_prepared_splits
from tfseq.engine.splits import TRAIN
from tfseq.hparams.container import HParamsLike
from tfseq.hparams.section import Section
from tfseq.io.files import PathLike
from tfseq.store.sharing import sharing_entries
from tfseq.warning_log import collecting

BUILDERS: dict[str, type[Builder]] = {**CORPUS_BUILDERS, "MixedData": MixedData}


def build(dict_or_path: HParamsLike | PathLike, allow_code: bool = False) -> Builder:
    """Make a builder from a dict, or from a YAML or JSON file.

    Args:
        dict_or_path: The hparams, with the builder's class under the key `type`. Paths in a file
            are relative to that file. If they have `splits`, the key `split` picks one, by default
            train.
        allow_code: Whether to import the functions that a file names. The ready ones need no
            such trust.

    Returns:
        An instance of the class that `type` names.

    Raises:
        HParamsError: The hparams are invalid, or a file names a function without `allow_code`.
        DataError: A file is missing, or cannot be read as what it is said to be.

    Example:
        >>> data = tfseq.build("hparams/translation.yaml")
        >>> type(data).__name__
        'PairedTextData'
    """
    hparams = load_hparams(dict_or_path, allow_code)
    with naming_file(dict_or_path):
        return _take_type(hparams)(hparams)


def build_splits(
    dict_or_path: HParamsLike | PathLike, allow_code: bool = False
) -> dict[str, Builder]:
    """Make a builder for each name in the hparam `splits`. All but train are for evaluation.

    Args:
        dict_or_path: As for `build`. Its `splits` are fractions of one corpus by name, or a list of
            names that fill `{split}` in paths.
        allow_code: As for `build`.

    Returns:
        The builders by name, in the order of `splits`.

    Raises:
        HParamsError: The hparams are invalid or lack `splits`, or the fractions do not add up to 1.
        DataError: A split is empty, or one of its files is missing or unreadable.

    Example:
        >>> hparams = {"type": "ScalarData", "dataset": {"values": list(range(100))}}
        >>> splits = tfseq.build_splits(hparams | {"splits": {"train": 0.8, "val": 0.2}})
        >>> {name: data.dataset_size() for name, data in splits.items()}
        {'train': 79, 'val': 21}
    """
    hparams = load_hparams(dict_or_path, allow_code)
    with naming_file(dict_or_path), collecting(), sharing_entries():
        builder_class = _take_type(hparams)
        if manifest := manifest_of(hparams):
            hparams = with_prepared_splits(hparams, manifest)
        names = split_names(hparams)
        for name in names:  # a slip in the last split should not wait for the first to be prepared
            check_split(hparams | {"split": name})
        train_first = sorted(names, key=lambda name: name != TRAIN)
        built = {name: builder_class(hparams | {"split": name}) for name in train_first}
    return {name: built[name] for name in names}


def _take_type(hparams: dict[str, Any]) -> type[Builder]:
    """Remove the key `type`, and return the class that it names."""
    name = hparams.pop("type", None) or prepared_type(hparams)
    return BUILDERS[Section({"type": name}).choice("type", BUILDERS)]
