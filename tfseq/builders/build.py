"""Making the builder that a dict or a file describes."""

from tfseq.builders.base import Builder
from tfseq.builders.hparams_files import load_hparams, naming_file
from tfseq.builders.mixed import CORPUS_BUILDERS, MixedData
from tfseq.hparams.container import HParamsLike
from tfseq.hparams.section import Section
from tfseq.io.files import PathLike

BUILDERS: dict[str, type[Builder]] = {**CORPUS_BUILDERS, "MixedData": MixedData}


def build(dict_or_path: HParamsLike | PathLike, allow_code: bool = False) -> Builder:
    """Make a builder from a dict, or from a YAML or JSON file.

    Args:
        dict_or_path: The hparams, with the builder's class under the key `type`. Paths in a file
            are relative to that file.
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
        name = Section({"type": hparams.pop("type", None)}).choice("type", BUILDERS)
        return BUILDERS[name](hparams)
