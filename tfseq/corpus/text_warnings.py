"""Pointing out text that is valid, but probably not what was meant."""

import unicodedata
import warnings
from typing import Any

import numpy as np

from tfseq.arrays import Array
from tfseq.corpus.token_table import TokenTable
from tfseq.errors import printable, quoted

_SAMPLED_WORDS = 2000


def warn_of_unknown_words(subject: str, words: Any, ids: Array, vocab: TokenTable) -> None:
    """`words` is an Arrow array of a dataset's distinct words as bytes, and `ids` are theirs."""
    unknown, known = np.flatnonzero(ids == vocab.unk_token_id), vocab.token_to_id_map_py
    if len(ids) and len(unknown) == len(ids):
        _warn(
            f"No token of {subject} is in {printable(vocab.filename)}. A vocabulary file "
            "holds one token a line and nothing else; check also the dataset's delimiter."
        )
        return
    for word in (own.decode() for own in words.take(unknown[:_SAMPLED_WORDS]).to_pylist()):
        forms = [form for form in ("NFC", "NFD") if unicodedata.normalize(form, word) in known]
        if forms and word not in known:
            advice = f"Set 'unicode_normalization' to '{forms[0]}'"
        elif len(parts := word.split()) > 1 and all(part in known for part in parts):
            advice = "A 'delimiter' of None splits at any whitespace"
        else:
            continue
        _warn(f"{quoted(word)} in {subject} is unknown only by how it is written. {advice}.")
        return


def warn_of_blank_end(subject: str, lengths: Array) -> None:
    """`lengths` are the tokens on each line."""
    if len(lengths) and not lengths[-1]:
        _warn(
            f"{subject} ends in a blank line, which is an example without tokens. Remove it, or "
            "set 'min_seq_length': 1 drops all such examples, and 0 keeps them."
        )


def _warn(message: str) -> None:
    warnings.warn(message, stacklevel=3)
