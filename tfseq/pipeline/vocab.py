"""Vocab: a token table with TensorFlow lookups. TensorFlow loads at the first of them."""

import os
from collections.abc import Mapping
from typing import Any
from weakref import WeakKeyDictionary

from tfseq.corpus.token_table import DEFAULT_SPELLINGS, ROLES, SpecialTokens, TokenTable
from tfseq.errors import HParamsError, quoted
from tfseq.formats.files import File, PathLike
from tfseq.formats.subwords import ByteTokenizer, read_tokenizer
from tfseq.formats.words import read_vocabulary


class Vocab(TokenTable):
    """A vocabulary file with one token a line. Ids 0 to 3 are PAD, BOS, EOS and UNK.

    >>> vocab = Vocab("vocab.txt")
    >>> vocab.map_tokens_to_ids_py([["<BOS>", "first", "unheard-of"]])
    array([[1, 4, 3]])

    The keywords are as in a text dataset. With `vocab_has_special_tokens` the lines count from 0,
    and the file need not list a marker that is None.
    """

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
        super().__init__(os.fspath(filename), tokens, roles)

    @property
    def token_to_id_map(self) -> Any:
        """A lookup table from strings to int64 ids."""
        return self._table(to_ids=True)

    @property
    def id_to_token_map(self) -> Any:
        """A lookup table from int64 ids to strings."""
        return self._table(to_ids=False)

    def map_tokens_to_ids(self, tokens: Any) -> Any:
        """The int64 ids of a string tensor of any shape."""
        import tensorflow as tf

        return self.token_to_id_map.lookup(tf.cast(tokens, tf.string))

    def map_ids_to_tokens(self, ids: Any) -> Any:
        """The tokens of an integer tensor of any shape."""
        import tensorflow as tf

        return self.id_to_token_map.lookup(tf.cast(ids, tf.int64))

    def _table(self, to_ids: bool) -> Any:
        import tensorflow as tf

        # A table belongs to the outermost graph, of which an estimator makes several.
        with tf.init_scope():
            if tf.executing_eagerly():
                tables = _EAGER_TABLES.setdefault(self, {})
            else:
                owner = tf.compat.v1.get_default_graph().get_collection_ref(("tfseq", id(self)))
                owner[:] = owner or [self, {}]  # holding `self` keeps its id from being reused
                tables = owner[1]
            if to_ids not in tables:
                tokens, ids = tf.constant(self._tokens), tf.range(self.size, dtype=tf.int64)
                pairs = (tokens, ids) if to_ids else (ids, tokens)
                tables[to_ids] = tf.lookup.StaticHashTable(
                    tf.lookup.KeyValueTensorInitializer(*pairs),
                    self.token_to_id_map_py.unknown if to_ids else self.id_to_token_map_py.unknown,
                )
            return tables[to_ids]


class TokenizerVocab(Vocab):
    """A tokenizer's tokens. A role that `spellings` leaves at its default is its own."""

    def __init__(self, name: str, spellings: Mapping[str, str | None]) -> None:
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
        TokenTable.__init__(self, name, tokens, roles, own.special_ids)
        self.tokenizer = own
        self.opening_ids = self.opening_ids if "bos" in chosen else own.opening
        self.closing_ids = self.closing_ids if "eos" in chosen else own.closing


def _id_of(role: str, token: str, tokens: list[str], file: File) -> int:
    if token not in tokens:
        unused = ", or to '' for no such marker" if role in ("bos", "eos") else ""
        raise HParamsError(
            f"{file} has no token {quoted(token)}. Set '{role}_token' to its spelling{unused}."
        )
    return tokens.index(token)


# Kept outside the object, which so stays picklable.
_EAGER_TABLES: WeakKeyDictionary[Vocab, dict[bool, Any]] = WeakKeyDictionary()
