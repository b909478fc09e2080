"""Vocabularies: tokens and their ids. `tfseq.tf.vocab` adds the TensorFlow lookups."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any, TypeVar, cast

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

from tfseq.arrays import Array
from tfseq.errors import HParamsError, printable, quoted
from tfseq.io.files import File, PathLike
from tfseq.sources.text.tokenizers import Tokenizer, unused_id_token
from tfseq.sources.text.vocab_files import read_vocabulary
from tfseq.warning_log import warn

# What a special token is for, in the order of the ids 0 to 3. Markers go around a text.
ROLES = ("pad", "bos", "eos", "unk")
MARKER_ROLES = ("bos", "eos")

# The special token of each role. None means that a vocabulary has no such token.
Spellings = dict[str, str | None]

# CTC decoders pad their rows with this.
_NO_ID = -1

# How other programs' vocabulary files spell special tokens, in lower case. An unknown token alone
# is no sign of such a file, since corpora like the Penn Treebank have it as a word.
_FOREIGN_SPECIAL_TOKENS = (("[pad]",), ("<pad>",), ("<unk>", "<s>"), ("[unk]", "[cls]"))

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
        vocab_has_ids: bool | None = None,
        delimiter: str | None = " ",
    ) -> None:
        self.delimiter = " " if delimiter is None else delimiter
        file = File.named(filename)
        spellings = {"pad": pad_token, "bos": bos_token, "eos": eos_token, "unk": unk_token}
        if vocab_has_counts and vocab_has_ids:
            raise HParamsError("'vocab_has_ids' cannot be combined with 'vocab_has_counts'")
        lists_special_tokens = vocab_has_special_tokens or vocab_has_ids
        if lists_special_tokens:
            entries = read_vocabulary(file, vocab_has_counts, vocab_has_ids, special_tokens=())
            if not pad_token and SpecialTokens.PAD in entries:
                spellings["pad"] = SpecialTokens.PAD
            roles = _find_roles(spellings, entries, str(file))
        else:
            special = [token or DEFAULT_SPELLINGS[role] for role, token in spellings.items()]
            if repeated := [token for token in special if special.count(token) > 1]:
                raise HParamsError(
                    f"pad_token, bos_token, eos_token and unk_token must differ, "
                    f"but {quoted(repeated[0])} is given twice"
                )
            listed = read_vocabulary(file, vocab_has_counts, vocab_has_ids, special)
            if vocab_has_ids is None:
                _warn_of_listed_special_tokens(file, listed)
            entries = [*special, *listed]
            roles = {role: place for place, role in enumerate(ROLES)}
        unused_ids = {i for i, entry in enumerate(entries) if entry is None}
        tokens = [unused_id_token(i) if entry is None else entry for i, entry in enumerate(entries)]
        _ensure_padding(tokens, roles, unused_ids)
        self._set_tokens(os.fspath(filename), tokens, roles)
        self._special_ids |= unused_ids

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
        unknown = _NO_ID if self.unk_token_id is None else self.unk_token_id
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

    def decode(self, ids: npt.ArrayLike, stop_at_eos: bool = False) -> Any:
        """Turn ids back into text, leaving out padding and markers.

        Args:
            ids: A row of ids, or rows nested to any depth. Lists of rows may differ in length.
                -1, with which CTC decoders pad, is left out too.
            stop_at_eos: If true, a row ends at its first closing marker, as a model's output does.

        Returns:
            A string for one row. For several, lists of strings that are nested as the rows are.

        Raises:
            ValueError: An id is out of range, or there is no closing marker to stop at.

        Example:
            >>> vocab = tfseq.Vocab("hparams/sample/vocab.en")
            >>> vocab.decode([[1, 14, 13, 2], [1, 3, 2, 0]])
            ['the soup', '<UNK>']
            >>> vocab.decode([14, 13, 2, 9], stop_at_eos=True)
            'the soup'
        """
        if stop_at_eos and not self.closing_ids:
            raise ValueError("stop_at_eos needs a closing marker; set the dataset's 'eos_token'")
        items = ids if isinstance(ids, list | tuple) else np.atleast_1d(np.asarray(ids))
        is_matrix = isinstance(items, np.ndarray) and items.ndim > 1  # It may have no rows.
        if is_matrix or (len(items) and np.ndim(items[0]) > 0):
            return [self.decode(row, stop_at_eos) for row in items]
        row = [token_id for token_id in map(int, items) if token_id != _NO_ID]
        kept = self._without_markers(self._before_end(row) if stop_at_eos else row)
        for token_id in kept:
            if not 0 <= token_id < self.size:
                raise ValueError(f"{token_id} is no id of a vocabulary of size {self.size}")
        if self.tokenizer:
            return self.tokenizer.decode(kept)
        return self.delimiter.join(self._tokens[token_id] for token_id in kept)

    def _before_end(self, row: list[int]) -> list[int]:
        """Return the ids before the first closing marker."""
        # One token may both open and close a text.
        start = len(self.opening_ids) if self._is_opened(row) else 0
        for place in range(start, len(row)):
            if row[place] in self.closing_ids:
                return row[:place]
        return row

    def _without_markers(self, row: list[int]) -> list[int]:
        """Return the ids that stand for text."""
        row = [token_id for token_id in row if token_id != self.pad_token_id]
        if self.tokenizer and self.tokenizer.handles_markers and self._is_one_text(row):
            # A closing marker within it, as in "x [SEP] y", was written in the text.
            while row and row[-1] in self.closing_ids:
                row.pop()
            return row[len(self.opening_ids) :]
        markers = {*self.opening_ids, *self.closing_ids}
        return [token_id for token_id in row if token_id not in markers]

    def _is_opened(self, row: list[int]) -> bool:
        """Return True if there are opening markers, and the row starts with them."""
        return bool(self.opening_ids) and tuple(row[: len(self.opening_ids)]) == self.opening_ids

    def _is_one_text(self, row: list[int]) -> bool:
        """Return True if the markers show the row to be one whole text, unlike a packed row."""
        return self._is_opened(row) and row.count(row[0]) == 1 and row[-1] in self.closing_ids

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
            An int64 array. Unknown tokens have the id `unk_token_id`, or -1 if there is none.
        """
        unknown = _NO_ID if self.unk_token_id is None else self.unk_token_id
        ids = pc.index_in(words, value_set=self.words()).fill_null(unknown)
        return np.asarray(ids, np.int64)


def vocab_of_tokenizer(
    vocab_class: type[_Table], tokenizer: Tokenizer, spellings: Spellings
) -> _Table:
    """Make the vocabulary of a tokenizer.

    A role that `spellings` leaves at its default keeps the tokenizer's own token. This second
    constructor is a function, since a class method would be a public method of `tfseq.Vocab`.
    """
    tokens = list(tokenizer.pieces)
    chosen = {role: token for role, token in spellings.items() if token != DEFAULT_SPELLINGS[role]}
    roles = tokenizer.roles | _find_roles(chosen, tokens, tokenizer.name)
    _ensure_padding(tokens, roles, tokenizer.special_ids - {roles.get("unk"), roles.get("mask")})
    for role in MARKER_ROLES:
        # The default spelling is taken literally where the tokenizer has no such marker of its own.
        if role not in roles and spellings[role] in tokens:
            chosen[role] = spellings[role]
            roles[role] = tokens.index(DEFAULT_SPELLINGS[role])

    vocab = vocab_class.__new__(vocab_class)  # `__init__` would read a vocabulary file.
    vocab._set_tokens(tokenizer.name, tokens, roles)
    vocab._special_ids |= tokenizer.special_ids
    vocab.tokenizer = tokenizer
    if not chosen.get("bos"):
        vocab.opening_ids = tokenizer.opening
    # Where the library closes a text with nothing, as for GPT, the config's end token does it.
    if not chosen.get("eos") and tokenizer.closing:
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


def _ensure_padding(tokens: list[str], roles: dict[str, int], spare_ids: Collection[int]) -> None:
    """If no token pads, let the closing marker, a spare id or else a new last token do it."""
    if "pad" not in roles:
        # Masks come from lengths, so any token will do that does not stand for text.
        roles["pad"] = roles.get("eos", min(spare_ids, default=len(tokens)))
        if roles["pad"] == len(tokens):
            tokens.append(SpecialTokens.PAD)


def _warn_of_listed_special_tokens(file: File, tokens: Sequence[str | None]) -> None:
    """Warn if the file seems to be a model's whole vocabulary, whose ids are its line numbers."""
    bracketed = {token.lower(): token for token in tokens if token and token[0] in "<["}
    for spellings in _FOREIGN_SPECIAL_TOKENS:
        if all(spelling in bracketed for spelling in spellings):
            warn(
                f"{file} lists {quoted(bracketed[spellings[0]])}, yet its ids start at 4, after "
                "tfseq's own special tokens. To number its lines from 0, as a pretrained model "
                "needs, set 'vocab_has_special_tokens'. If the ids need match nothing else, set "
                "'vocab_has_ids' to false."
            )
            return


def _find_roles(spellings: Spellings, tokens: Sequence[str | None], name: str) -> dict[str, int]:
    """Return the id of each role that has a spelling. It must be among the file's tokens."""
    problems = [
        f"has no token {quoted(token)}. Set '{role}_token' to its spelling, or to '' for none."
        for role, token in spellings.items()
        if token and token not in tokens
    ]
    if problems:
        raise HParamsError(f"{printable(name)} " + " It ".join(problems))
    return {role: tokens.index(token) for role, token in spellings.items() if token}
