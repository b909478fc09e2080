"""Vocab: a token table with TensorFlow lookups. TensorFlow loads at the first of them."""

from typing import Any
from weakref import WeakKeyDictionary

from tfseq.sources.text.vocab import TokenTable


class Vocab(TokenTable):
    """A vocabulary file with one token a line. Ids 0 to 3 are PAD, BOS, EOS and UNK.

    >>> vocab = Vocab("vocab.txt")
    >>> vocab.map_tokens_to_ids_py([["<BOS>", "first", "unheard-of"]])
    array([[1, 4, 3]])

    The keywords are as in a text dataset. With `vocab_has_special_tokens` the lines count from 0,
    and the file need not list a marker that is None.
    """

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


# Kept outside the object, which so stays picklable.
_EAGER_TABLES: WeakKeyDictionary[Vocab, dict[bool, Any]] = WeakKeyDictionary()
