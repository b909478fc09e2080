"""Tokens and their ids, without TensorFlow."""

import os
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfseq.arrays import Array
from tfseq.errors import HParamsError, quoted
from tfseq.io.files import File, PathLike
from tfseq.sources.text.tokenizers import ByteTokenizer, Tokenizer, read_tokenizer
from tfseq.sources.text.vocab_files import read_vocabulary

_Table = TypeVar("_Table", bound="TokenTable")
ROLES = ("pad", "bos", "eos", "unk")


class SpecialTokens:
    """The default spellings of ids 0 to 3."""

    PAD = "<PAD>"
    BOS = "<BOS>"
    EOS = "<EOS>"
    UNK = "<UNK>"


DEFAULT_SPELLINGS = {role: getattr(SpecialTokens, role.upper()) for role in ROLES}


class TokenTable:
    """Tokens by id. Of the special tokens, all but padding may be None."""

    tokenizer: Tokenizer | None = None
    delimiter = " "

    def __init__(
        self,
        filename: PathLike,
        pad_token: str = SpecialTokens.PAD,
        bos_token: str | None = SpecialTokens.BOS,
        eos_token: str | None = SpecialTokens.EOS,
        unk_token: str = SpecialTokens.UNK,
        *,
        vocab_has_special_tokens: bool = False,
        vocab_has_counts: bool | None = None,
        delimiter: str | None = " ",
    ) -> None:
        self.delimiter = " " if delimiter is None else delimiter
        file = File.named(filename)
        given = dict(zip(ROLES, (pad_token, bos_token, eos_token, unk_token), strict=True))
        if vocab_has_special_tokens:
            tokens = read_vocabulary(file, vocab_has_counts, refused=())
            roles = {
                role: _id_of(role, token, tokens, file) for role, token in given.items() if token
            }
        else:
            special = [token or DEFAULT_SPELLINGS[role] for role, token in given.items()]
            if repeated := [token for token in special if special.count(token) > 1]:
                raise HParamsError(
                    f"pad_token, bos_token, eos_token and unk_token must differ, "
                    f"but {quoted(repeated[0])} is given twice"
                )
            tokens = [*special, *read_vocabulary(file, vocab_has_counts, refused=special)]
            roles = {role: place for place, role in enumerate(ROLES)}
        self._set_tokens(os.fspath(filename), tokens, roles)

    @classmethod
    def _of_tokenizer(cls: type[_Table], name: str, spellings: Mapping[str, str | None]) -> _Table:
        """A tokenizer's tokens. A role that `spellings` leaves at its default is its own."""
        file = File.named(name)
        own = (
            ByteTokenizer([*DEFAULT_SPELLINGS.values()])
            if name == "bytes"
            else read_tokenizer(file)
        )
        tokens = list(own.pieces)
        chosen = {
            role: _id_of(role, token, tokens, file)
            for role, token in spellings.items()
            if token and token != DEFAULT_SPELLINGS[role]
        }
        roles = own.roles | chosen
        if "pad" not in roles:
            # Masks come from lengths, so any token will do that does not stand for text.
            spare = own.special_ids - {roles.get("unk"), roles.get("mask")}
            roles["pad"] = roles.get("eos", min(spare, default=len(tokens)))
            tokens += [SpecialTokens.PAD] * (roles["pad"] == len(tokens))
        vocab = cls.__new__(cls)
        vocab._set_tokens(name, tokens, roles, own.special_ids)
        vocab.tokenizer = own
        vocab.opening_ids = vocab.opening_ids if "bos" in chosen else own.opening
        vocab.closing_ids = vocab.closing_ids if "eos" in chosen else own.closing
        return vocab

    def _set_tokens(
        self,
        filename: str,
        tokens: list[str],
        roles: Mapping[str, int | None],
        other_special_ids: Iterable[int] = (),
    ) -> None:
        self.filename, self._tokens = filename, tokens
        ids: list[Any] = [roles.get(role) for role in ROLES]
        self.pad_token_id, self.bos_token_id, self.eos_token_id, self.unk_token_id = ids
        spelt: list[Any] = [None if i is None else tokens[i] for i in ids]
        self.pad_token, self.bos_token, self.eos_token, self.unk_token = spelt
        self._special_ids = {i for i in (*ids, *other_special_ids) if i is not None}
        # The markers that go before and after a text.
        self.opening_ids: tuple[int, ...]
        self.closing_ids: tuple[int, ...]
        self.opening_ids, self.closing_ids = (() if i is None else (i,) for i in ids[1:3])

    @property
    def special_tokens(self) -> list[str]:
        """The tokens that are not text, by id."""
        return [self._tokens[i] for i in sorted(self._special_ids)]

    @property
    def size(self) -> int:
        """The number of ids, special ones included."""
        return len(self._tokens)

    def __len__(self) -> int:
        return self.size

    @cached_property
    def token_to_id_map_py(self) -> "_Lookup":
        """Each token's id. Indexing it with an unknown token gives the unknown id, or -1."""
        unknown = -1 if self.unk_token_id is None else self.unk_token_id
        return _Lookup(zip(self._tokens, range(self.size), strict=True), unknown)

    @cached_property
    def id_to_token_map_py(self) -> "_Lookup":
        """Each id's token. Indexing it with an unknown id gives the unknown token, or ""."""
        return _Lookup(enumerate(self._tokens), self.unk_token or "")

    def map_tokens_to_ids_py(self, tokens: Any) -> Array:
        """The int64 ids of an array or nested list of `str` or `bytes`."""
        given, ids = np.asarray(tokens, dtype=object), self.token_to_id_map_py
        found = [ids[t.decode() if isinstance(t, bytes) else t] for t in given.flat]
        return np.array(found, np.int64).reshape(given.shape)

    def map_ids_to_tokens_py(self, ids: Any) -> Array:
        """The tokens of an array or nested list of ids."""
        given, tokens = np.asarray(ids), self.id_to_token_map_py
        return np.array([tokens[i] for i in given.ravel().tolist()], str).reshape(given.shape)

    def decode(self, ids: Any) -> Any:
        """The text of a row of ids, without padding and markers. Rows give a list of texts.

        >>> vocab.decode([1, 4, 3, 2, 0])
        'first <UNK>'
        """
        ids = ids if isinstance(ids, list | tuple) else np.asarray(ids)
        if np.ndim(ids[0]) if len(ids) else getattr(ids, "ndim", 1) > 1:
            return [self.decode(row) for row in ids]
        silent = {self.pad_token_id, *self.opening_ids, *self.closing_ids}
        kept = [i for i in map(int, ids) if i not in silent]
        if strays := [i for i in kept if not 0 <= i < self.size]:
            raise ValueError(f"{strays[0]} is no id of a vocabulary of size {self.size}")
        if self.tokenizer:
            return self.tokenizer.decode(kept)
        return self.delimiter.join(self._tokens[i] for i in kept)

    def word_ids(self) -> Array:
        """The ids that are not special."""
        return np.delete(np.arange(self.size), list(self._special_ids))

    def words(self) -> Any:
        """The tokens as an Arrow array of UTF-8 bytes."""
        return pa.array(self._tokens, pa.large_string()).view(pa.large_binary())

    def ids_of_words(self, words: Any) -> Array:
        """The ids of an Arrow array of UTF-8 bytes."""
        ids = pc.index_in(words, value_set=self.words()).fill_null(self.unk_token_id)
        return np.asarray(ids, np.int64)


class _Lookup(dict[Any, Any]):
    """Unlike a defaultdict, it does not grow when asked for an unknown key."""

    def __init__(self, pairs: Any, unknown: Any) -> None:
        super().__init__(pairs)
        self.unknown = unknown

    def __missing__(self, key: Any) -> Any:
        return self.unknown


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
    own = {DEFAULT_SPELLINGS[role]: getattr(vocab, f"{role}_token") for role in ROLES[:3]}
    pad, bos, eos = (own.get(token or "", token) for token in (strip_pad, strip_bos, strip_eos))

    def convert(rows: Any) -> Any:
        if len(rows) and np.ndim(rows[0]):
            return [convert(row) for row in rows]
        tokens = vocab.map_ids_to_tokens_py(rows).tolist()
        if bos == eos and tokens[:1] == [bos]:  # one token may both open and close a text
            del tokens[0]
        tokens = [t for t in tokens[: tokens.index(eos) if eos in tokens else None] if t != pad]
        while tokens and tokens[0] == bos:
            del tokens[0]
        return " ".join(tokens) if join else tokens

    return convert(ids if isinstance(ids, list | tuple) else np.asarray(ids))


def _id_of(role: str, token: str, tokens: list[str], file: File) -> int:
    if token not in tokens:
        unused = ", or to '' for no such marker" if role in ("bos", "eos") else ""
        raise HParamsError(
            f"{file} has no token {quoted(token)}. Set '{role}_token' to its spelling{unused}."
        )
    return tokens.index(token)
