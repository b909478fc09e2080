"""Vocabularies: tokens and their ids. `tfseq.tf.vocab` adds the TensorFlow lookups."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any, TypeVar, cast

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

from tfseq.arrays import Array
from tfseq.errors import HParamsError, quoted
from tfseq.io.files import File, PathLike
from tfseq.sources.text.tokenizers import ByteTokenizer, Tokenizer, read_tokenizer
from tfseq.sources.text.vocab_files import read_vocabulary

# What a special token is for, in the order of the ids 0 to 3. Markers go around a text.
ROLES = ("pad", "bos", "eos", "unk")
MARKER_ROLES = ("bos", "eos")

# The special token of each role. None means that a vocabulary has no such token.
Spellings = dict[str, str | None]

_Table = TypeVar("_Table", bound="TokenTable")
_Key = TypeVar("_Key")
_Value = TypeVar("_Value")


class SpecialTokens:
    """The default spellings of the ids 0 to 3: padding, the two markers and the unknown token.

    Example:
        >>> vocab = tfseq.Vocab("hparams/sample/vocab.en")
        >>> tfseq.SpecialTokens.EOS, vocab.token_to_id_map_py[tfseq.SpecialTokens.EOS]
        ('<EOS>', 2)
    """

    PAD = "<PAD>"
    BOS = "<BOS>"
    EOS = "<EOS>"
    UNK = "<UNK>"


DEFAULT_SPELLINGS = {role: getattr(SpecialTokens, role.upper()) for role in ROLES}


class TokenTable:
    """A vocabulary without TensorFlow lookups. `tfseq.Vocab` describes arguments and attributes."""

    tokenizer: Tokenizer | None = None
    delimiter = " "  # What `decode` puts between tokens, unless there is a tokenizer.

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
        spellings = {"pad": pad_token, "bos": bos_token, "eos": eos_token, "unk": unk_token}
        if vocab_has_special_tokens:
            tokens = read_vocabulary(file, vocab_has_counts, special_tokens=())
            roles = _find_roles(spellings, tokens, file)
        else:
            special = [token or DEFAULT_SPELLINGS[role] for role, token in spellings.items()]
            if repeated := [token for token in special if special.count(token) > 1]:
                raise HParamsError(
                    f"pad_token, bos_token, eos_token and unk_token must differ, "
                    f"but {quoted(repeated[0])} is given twice"
                )
            tokens = [*special, *read_vocabulary(file, vocab_has_counts, special)]
            roles = {role: place for place, role in enumerate(ROLES)}
        self._set_tokens(os.fspath(filename), tokens, roles)

    def _set_tokens(self, filename: str, tokens: list[str], roles: Mapping[str, int]) -> None:
        """Set all attributes from the token of each id and the id of each role."""
        self.filename = filename
        self._tokens = tokens
        self._special_ids = {roles[role] for role in ROLES if role in roles}
        spellings = {role: tokens[token_id] for role, token_id in roles.items()}
        # Only padding is there in the vocabulary of every dataset.
        self.pad_token = cast(str, spellings.get("pad"))
        self.pad_token_id = cast(int, roles.get("pad"))
        self.bos_token, self.bos_token_id = spellings.get("bos"), roles.get("bos")
        self.eos_token, self.eos_token_id = spellings.get("eos"), roles.get("eos")
        self.unk_token, self.unk_token_id = spellings.get("unk"), roles.get("unk")
        # These markers go before and after a text. A tokenizer may have several on one side.
        self.opening_ids: tuple[int, ...] = (roles["bos"],) if "bos" in roles else ()
        self.closing_ids: tuple[int, ...] = (roles["eos"],) if "eos" in roles else ()

    @property
    def special_tokens(self) -> list[str]:
        """The tokens that do not stand for text, in the order of their ids."""
        return [self._tokens[token_id] for token_id in sorted(self._special_ids)]

    @property
    def size(self) -> int:
        """The number of ids, special ones included."""
        return len(self._tokens)

    def __len__(self) -> int:
        return self.size

    @cached_property
    def token_to_id_map_py(self) -> _Lookup[str, int]:
        """A dict of each token's id. Other tokens give `unk_token_id`, or -1 if there is none."""
        unknown = -1 if self.unk_token_id is None else self.unk_token_id
        return _Lookup(zip(self._tokens, range(self.size), strict=True), unknown)

    @cached_property
    def id_to_token_map_py(self) -> _Lookup[int, str]:
        """A dict of each id's token. Other ids give `unk_token`, or "" if there is none."""
        return _Lookup(enumerate(self._tokens), self.unk_token or "")

    def map_tokens_to_ids_py(self, tokens: npt.ArrayLike) -> Array:
        """Look up the ids of tokens, without TensorFlow.

        Args:
            tokens: An array or nested list of `str` or `bytes`.

        Returns:
            An int64 array of the same shape. Unknown tokens have the id `unk_token_id`.
        """
        array = np.asarray(tokens, dtype=object)
        strings = (token.decode() if isinstance(token, bytes) else token for token in array.flat)
        ids = [self.token_to_id_map_py[string] for string in strings]
        return np.array(ids, np.int64).reshape(array.shape)

    def map_ids_to_tokens_py(self, ids: npt.ArrayLike) -> Array:
        """Look up the tokens of ids, without TensorFlow.

        Args:
            ids: An array or nested list of integers.

        Returns:
            An array of `str` of the same shape. An id that is out of range gives `unk_token`.
        """
        array = np.asarray(ids)
        tokens = [self.id_to_token_map_py[token_id] for token_id in array.ravel().tolist()]
        return np.array(tokens, str).reshape(array.shape)

    def decode(self, ids: npt.ArrayLike) -> Any:
        """Turn ids back into text, leaving out padding and markers.

        Args:
            ids: A row of ids, or rows nested to any depth. Lists of rows may differ in length.

        Returns:
            A string for one row. For several, lists of strings that are nested as the rows are.

        Raises:
            ValueError: An id is out of range.

        Example:
            >>> vocab = tfseq.Vocab("hparams/sample/vocab.en")
            >>> vocab.decode([[1, 14, 13, 2], [1, 3, 2, 0]])
            ['the soup', '<UNK>']
        """
        items = ids if isinstance(ids, list | tuple) else np.asarray(ids)
        is_matrix = isinstance(items, np.ndarray) and items.ndim > 1  # It may have no rows.
        if is_matrix or (len(items) and np.ndim(items[0]) > 0):
            return [self.decode(row) for row in items]
        left_out = {self.pad_token_id, *self.opening_ids, *self.closing_ids}
        kept = [token_id for token_id in map(int, items) if token_id not in left_out]
        for token_id in kept:
            if not 0 <= token_id < self.size:
                raise ValueError(f"{token_id} is no id of a vocabulary of size {self.size}")
        if self.tokenizer:
            return self.tokenizer.decode(kept)
        return self.delimiter.join(self._tokens[token_id] for token_id in kept)

    def word_ids(self) -> Array:
        """Return the ids of all tokens but the special ones, in rising order."""
        return np.delete(np.arange(self.size), list(self._special_ids))

    def words(self) -> pa.Array:
        """Return the token of each id, special ones included, as an Arrow array of UTF-8 bytes."""
        return pa.array(self._tokens, pa.large_string()).view(pa.large_binary())

    def ids_of_words(self, words: pa.Array) -> Array:
        """Look up the ids of many tokens, without making a Python object for any.

        Args:
            words: An Arrow array of UTF-8 bytes.

        Returns:
            An int64 array. Unknown tokens have the id `unk_token_id`.
        """
        ids = pc.index_in(words, value_set=self.words()).fill_null(self.unk_token_id)
        return np.asarray(ids, np.int64)


def vocab_of_tokenizer(vocab_class: type[_Table], name: str, spellings: Spellings) -> _Table:
    """Make the vocabulary of a tokenizer. `name` is "bytes" or the path of its file.

    A role that `spellings` leaves at its default keeps the tokenizer's own token. This second
    constructor is a function, since a class method would be a public method of `tfseq.Vocab`.
    """
    file = File.named(name)
    is_bytes = name == "bytes"
    tokenizer = ByteTokenizer([*DEFAULT_SPELLINGS.values()]) if is_bytes else read_tokenizer(file)
    tokens = list(tokenizer.pieces)
    chosen = {role: token for role, token in spellings.items() if token != DEFAULT_SPELLINGS[role]}
    roles = tokenizer.roles | _find_roles(chosen, tokens, file)
    if "pad" not in roles:
        # Masks come from lengths, so any token will do that does not stand for text.
        spare_ids = tokenizer.special_ids - {roles.get("unk"), roles.get("mask")}
        roles["pad"] = roles.get("eos", min(spare_ids, default=len(tokens)))
        if roles["pad"] == len(tokens):
            tokens.append(SpecialTokens.PAD)

    vocab = vocab_class.__new__(vocab_class)  # `__init__` would read a vocabulary file.
    vocab._set_tokens(name, tokens, roles)
    vocab._special_ids |= tokenizer.special_ids
    vocab.tokenizer = tokenizer
    if not chosen.get("bos"):
        vocab.opening_ids = tokenizer.opening
    if not chosen.get("eos"):
        vocab.closing_ids = tokenizer.closing
    return vocab


def map_ids_to_strs(
    ids: npt.ArrayLike,
    vocab: TokenTable,
    join: bool = True,
    strip_pad: str | None = SpecialTokens.PAD,
    strip_bos: str | None = SpecialTokens.BOS,
    strip_eos: str | None = SpecialTokens.EOS,
) -> Any:
    """Turn rows of ids into their tokens, up to the first end marker of each row.

    In the `strip_` arguments, a default spelling stands for the vocabulary's own token of that
    role, and None strips nothing. For a tokenizer's subwords, use `vocab.decode`.

    Args:
        ids: A row of ids, or rows nested to any depth.
        vocab: The vocabulary.
        join: If true, the tokens of a row are joined with spaces.
        strip_pad: This token is left out everywhere.
        strip_bos: This token is left out at the start of a row.
        strip_eos: This token is left out, with all that follows it.

    Returns:
        A string for each row, or without `join` a list of tokens, nested as the rows are.

    Example:
        >>> vocab = tfseq.Vocab("hparams/sample/vocab.en")
        >>> tfseq.map_ids_to_strs([[1, 14, 13, 2, 9], [1, 7, 0, 0, 0]], vocab)
        ['the soup', 'hello']
    """
    items = ids if isinstance(ids, list | tuple) else np.asarray(ids)
    if len(items) and np.ndim(items[0]) > 0:
        return [map_ids_to_strs(row, vocab, join, strip_pad, strip_bos, strip_eos) for row in items]
    in_vocab: dict[str | None, str | None] = {
        SpecialTokens.PAD: vocab.pad_token,
        SpecialTokens.BOS: vocab.bos_token,
        SpecialTokens.EOS: vocab.eos_token,
    }
    pad, bos, eos = (in_vocab.get(token, token) for token in (strip_pad, strip_bos, strip_eos))
    tokens = vocab.map_ids_to_tokens_py(items).tolist()
    if bos == eos and tokens[:1] == [bos]:  # One token may both open and close a text.
        del tokens[0]
    if eos in tokens:
        tokens = tokens[: tokens.index(eos)]
    tokens = [token for token in tokens if token != pad]
    while tokens and tokens[0] == bos:
        del tokens[0]
    return " ".join(tokens) if join else tokens


class _Lookup(dict[_Key, _Value]):
    """A dict that gives `unknown` for a missing key. Unlike a defaultdict, it does not grow."""

    def __init__(self, pairs: Iterable[tuple[_Key, _Value]], unknown: _Value) -> None:
        super().__init__(pairs)
        self.unknown = unknown

    def __missing__(self, key: _Key) -> _Value:
        return self.unknown


def _find_roles(spellings: Spellings, tokens: list[str], file: File) -> dict[str, int]:
    """Return the id of each role that has a spelling. It must be among the file's tokens."""
    for role, token in spellings.items():
        if token and token not in tokens:
            or_none = ", or to '' for no such marker" if role in MARKER_ROLES else ""
            advice = f"Set '{role}_token' to its spelling{or_none}."
            raise HParamsError(f"{file} has no token {quoted(token)}. {advice}")
    return {role: tokens.index(token) for role, token in spellings.items() if token}
