"""The public vocabulary class, which loads TensorFlow only at its first TensorFlow lookup."""

from __future__ import annotations

from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

from tfseq.sources.text.vocab import TokenTable

if TYPE_CHECKING:
    import tensorflow as tf

# Each vocabulary's eager tables, by direction. They are kept here so that it stays picklable.
_EAGER_TABLES: WeakKeyDictionary[Vocab, dict[bool, tf.lookup.StaticHashTable]] = WeakKeyDictionary()


class Vocab(TokenTable):
    """The tokens of a vocabulary file and their ids, with lookups in Python and in TensorFlow.

    The ids 0 to 3 are padding, the two markers and the unknown token. The file's tokens follow.

    Args:
        filename: A UTF-8 file with one token on each line.
        pad_token: The spelling of padding.
        bos_token: The spelling of the marker that opens a text.
        eos_token: The spelling of the marker that closes a text.
        unk_token: The spelling of the token that stands for all unknown words.
        vocab_has_special_tokens: If true, the file lists the special tokens itself, and the ids
            are its lines, counted from 0. It need not list one that is None or "".
        vocab_has_counts: If true, each line ends in a count. If None, a file that looks so is
            refused.
        vocab_has_ids: If true, each line ends in its token's id, and the file lists the special
            tokens itself. Ids may have gaps. If None, a file whose own ids seem to be lost draws
            a warning.
        delimiter: What `decode` puts between tokens. None means a space.

    Attributes:
        pad_token_id, bos_token_id, eos_token_id, unk_token_id: The ids of the special tokens,
            whose spellings are `pad_token` and so on. One that the vocabulary lacks is None.

    Raises:
        HParamsError: Two special tokens are spelt alike, or the file should list one and does not.
        DataError: The file is missing, repeats a token or an id, or does not fit the arguments.

    Example:
        >>> vocab = tfseq.Vocab("hparams/sample/vocab.en")
        >>> vocab.map_tokens_to_ids_py([["<BOS>", "cold", "unheard-of"]])
        array([[1, 4, 3]])
    """

    @property
    def token_to_id_map(self) -> tf.lookup.StaticHashTable:
        """A TensorFlow lookup table from strings to int64 ids."""
        return self._table(to_ids=True)

    @property
    def id_to_token_map(self) -> tf.lookup.StaticHashTable:
        """A TensorFlow lookup table from int64 ids to strings."""
        return self._table(to_ids=False)

    def map_tokens_to_ids(self, tokens: tf.Tensor) -> tf.Tensor:
        """Look up the ids of tokens in TensorFlow, eagerly or in a graph.

        Args:
            tokens: A string tensor of any shape, or a value that converts to one.

        Returns:
            An int64 tensor of the same shape. Unknown tokens have the id `unk_token_id`.
        """
        import tensorflow as tf

        return self.token_to_id_map.lookup(tf.cast(tokens, tf.string))

    def map_ids_to_tokens(self, ids: tf.Tensor) -> tf.Tensor:
        """Look up the tokens of ids in TensorFlow, eagerly or in a graph.

        Args:
            ids: An integer tensor of any shape, or a value that converts to one.

        Returns:
            A string tensor of the same shape. An id that is out of range gives `unk_token`.
        """
        import tensorflow as tf

        return self.id_to_token_map.lookup(tf.cast(ids, tf.int64))

    def _table(self, to_ids: bool) -> tf.lookup.StaticHashTable:
        """Return the table of one direction, which is made once for each graph that uses it."""
        import tensorflow as tf

        # A table belongs to the outermost graph, of which an estimator makes several.
        with tf.init_scope():
            if tf.executing_eagerly():
                tables = _EAGER_TABLES.setdefault(self, {})
            else:
                stored = tf.compat.v1.get_default_graph().get_collection_ref(("tfseq", id(self)))
                if not stored:
                    stored.extend([self, {}])  # Holding `self` keeps its id from being reused.
                _, tables = stored
            if to_ids not in tables:
                tokens = tf.constant(self.words().to_pylist())
                ids = tf.range(self.size, dtype=tf.int64)
                keys, values = (tokens, ids) if to_ids else (ids, tokens)
                in_python = self.token_to_id_map_py if to_ids else self.id_to_token_map_py
                initializer = tf.lookup.KeyValueTensorInitializer(keys, values)
                tables[to_ids] = tf.lookup.StaticHashTable(initializer, in_python.unknown)
            return tables[to_ids]
