"""Which hparams hold paths."""

_KEYS = ("files", "lengths", "tokenizer")
_SUFFIXES = ("_file", "_files", "_dir")


def is_path_key(key: object) -> bool:
    """Whether a key of the top level or of a dataset may hold a path."""
    return key in _KEYS or str(key).endswith(_SUFFIXES)
