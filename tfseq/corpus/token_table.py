"""Tokens and their ids, without TensorFlow."""

import os
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfseq.arrays import Array
from tfseq.errors import HParamsError, quoted
from tfseq.formats.files import File, PathLike
from tfseq.formats.words import read_vocabulary


class SpecialTokens:
    """The default spellings of ids 0 to 3."""

    PAD = "<PAD>"
    BOS = "<BOS>"
    EOS = "<EOS>"
    UNK = "<UNK>"


class TokenTable:
    """Four special tokens, then a file's lines."""

    pad_token_id, bos_token_id, eos_token_id, unk_token_id = range(4)

    def __init__(
        self,
        filename: PathLike,
        pad_token: str = SpecialTokens.PAD,
        bos_token: str = SpecialTokens.BOS,
        eos_token: str = SpecialTokens.EOS,
        unk_token: str = SpecialTokens.UNK,
    ) -> None:
        self.filename = os.fspath(filename)
        self.pad_token, self.bos_token = pad_token, bos_token
        self.eos_token, self.unk_token = eos_token, unk_token
        for token in self.special_tokens:
            if self.special_tokens.count(token) > 1:
                raise HParamsError(
                    f"pad_token, bos_token, eos_token and unk_token must differ, "
                    f"but {quoted(token)} is given twice"
                )
        words = read_vocabulary(File.named(filename), self.special_tokens)
        self._tokens = [*self.special_tokens, *words]

    @property
    def special_tokens(self) -> list[str]:
        """The tokens of ids 0 to 3."""
        return [self.pad_token, self.bos_token, self.eos_token, self.unk_token]

    @property
    def size(self) -> int:
        """The number of ids, special ones included."""
        return len(self._tokens)

    def __len__(self) -> int:
        return self.size

    @cached_property
    def token_to_id_map_py(self) -> dict[str, int]:
        """Each token's id. Indexing it with an unknown token gives the unknown id."""
        return _Lookup(zip(self._tokens, range(self.size), strict=True), self.unk_token_id)

    @cached_property
    def id_to_token_map_py(self) -> dict[int, str]:
        """Each id's token. Indexing it with an unknown id gives the unknown token."""
        return _Lookup(enumerate(self._tokens), self.unk_token)

    def map_tokens_to_ids_py(self, tokens: Any) -> Array:
        """The int64 ids of an array or nested list of `str` or `bytes`."""
        given, ids = np.asarray(tokens, dtype=object), self.token_to_id_map_py
        found = [ids[t.decode() if isinstance(t, bytes) else t] for t in given.flat]
        return np.array(found, np.int64).reshape(given.shape)

    def map_ids_to_tokens_py(self, ids: Any) -> Array:
        """The tokens of an array or nested list of ids."""
        given, tokens = np.asarray(ids), self.id_to_token_map_py
        return np.array([tokens[i] for i in given.ravel().tolist()], str).reshape(given.shape)

    def ids_of_words(self, words: Any) -> Array:
        """The ids of an Arrow array of UTF-8 bytes."""
        known = pa.array(self._tokens, pa.large_string()).view(pa.large_binary())
        ids = pc.index_in(words, value_set=known).fill_null(self.unk_token_id)
        return np.asarray(ids, np.int64)


class _Lookup(dict[Any, Any]):
    """Unlike a defaultdict, it does not grow when asked for an unknown key."""

    def __init__(self, pairs: Any, unknown: Any) -> None:
        super().__init__(pairs)
        self._unknown = unknown

    def __missing__(self, key: Any) -> Any:
        return self._unknown


def map_ids_to_strs(
    ids: Any,
    vocab: TokenTable,
    join: bool = True,
    strip_pad: str | None = SpecialTokens.PAD,
    strip_bos: str | None = SpecialTokens.BOS,
    strip_eos: str | None = SpecialTokens.EOS,
) -> Any:
    """A string for each row of ids, or with `join=False` a list of tokens.

    Leading BOS, padding and everything from the first EOS on are left out; None keeps them.
    The default spellings stand for the vocabulary's own.
    """
    own = dict(zip(("<PAD>", "<BOS>", "<EOS>"), vocab.special_tokens, strict=False))
    pad, bos, eos = (own.get(token or "", token) for token in (strip_pad, strip_bos, strip_eos))

    def convert(rows: Any) -> Any:
        if len(rows) and np.ndim(rows[0]):
            return [convert(row) for row in rows]
        tokens = vocab.map_ids_to_tokens_py(rows).tolist()
        tokens = [t for t in tokens[: tokens.index(eos) if eos in tokens else None] if t != pad]
        while tokens and tokens[0] == bos:
            del tokens[0]
        return " ".join(tokens) if join else tokens

    return convert(ids if isinstance(ids, list | tuple) else np.asarray(ids))
