"""Ready batch transformations for text. A row's result depends on its seed, not on its batch."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from typing import TYPE_CHECKING

import numpy as np

from tfseq.arrays import Array
from tfseq.errors import HParamsError, quoted
from tfseq.sources.text.vocab import ROLES, SpecialTokens, TokenTable
from tfseq.sources.text.word_starts import word_edges
from tfseq.tf.transformations.rows import batch_key, row_uniform

if TYPE_CHECKING:
    import tensorflow as tf

_MASK = "<MASK>"
# Each use of random numbers has a stream of its own. Those for speech go on from 4.
_DROPOUT_STREAM, _PICK_STREAM, _ACTION_STREAM, _WORD_STREAM = range(4)


def word_dropout(
    batch: Mapping[str, tf.Tensor],
    seeds: tf.Tensor,
    rate: float = 0.1,
    data_name: str = "",
    vocab: TokenTable | None = None,
    token: str | None = None,
) -> dict[str, tf.Tensor]:
    """Replace words at random, by default with the unknown token.

    Named in `batch_transformations`, it is given the first text dataset's `data_name` and `vocab`.

    Args:
        batch: The tensors by key.
        seeds: The int64 seeds of the rows, as [rows, 2].
        rate: The chance that a word is replaced.
        data_name: The text dataset to change.
        vocab: Its vocabulary. Without one, ids 0 to 3 are special, and 3 is the unknown token.
        token: What to put in a word's place. It needs `vocab`.

    Returns:
        The batch with new `text_ids` and `input_ids`. Markers, padding and `label_ids` stay.

    Raises:
        HParamsError: `rate` is not from 0 to 1, or `token` is not in the vocabulary.

    Example:
        >>> batch = {"text_ids": tf.constant([[1, 7, 8, 2, 0]])}
        >>> seeds = tf.constant([[5, 6]], tf.int64)
        >>> tfseq.word_dropout(batch, seeds, rate=1)["text_ids"].numpy().tolist()
        [[1, 3, 3, 2, 0]]
    """
    import tensorflow as tf

    _check_rate(rate)
    if vocab is not None:
        token = token or vocab.unk_token or SpecialTokens.UNK
        new_id = _id_of(vocab, token, "word_dropout's token")
    elif token is None:
        new_id = ROLES.index("unk")
    else:
        raise HParamsError("word_dropout's token needs a vocab")

    def dropped(ids: tf.Tensor) -> tf.Tensor:
        is_word = ids >= len(ROLES) if vocab is None else _is_word(vocab, ids)
        is_dropped = is_word & (row_uniform(seeds, ids, _DROPOUT_STREAM) < rate)
        return tf.where(is_dropped, tf.constant(new_id, ids.dtype), ids)

    text_key, input_key = batch_key(data_name, "text_ids"), batch_key(data_name, "input_ids")
    result = {**batch, text_key: dropped(batch[text_key])}
    if input_key in batch:
        result[input_key] = dropped(batch[input_key])
    return result


def masked_lm(
    batch: Mapping[str, tf.Tensor],
    seeds: tf.Tensor,
    vocab: TokenTable,
    rate: float = 0.15,
    mask_token: str = _MASK,
    data_name: str = "",
    whole_words: bool = False,
) -> dict[str, tf.Tensor]:
    """BERT's masking: pick known words at `rate`; mask 80%, randomise 10% and keep 10% of them.

    Named in `batch_transformations`, it is given the first text dataset's `data_name` and `vocab`.

    Args:
        batch: The tensors by key.
        seeds: The int64 seeds of the rows, as [rows, 2].
        vocab: The dataset's vocabulary.
        rate: The chance that a word is picked.
        mask_token: What a masked word becomes. The default stands for a tokenizer's own.
        data_name: The text dataset to change.
        whole_words: If true, all subwords of a word are picked together.

    Returns:
        The batch with new `text_ids`, the original ids as `mlm_labels`, and `mlm_weights` that are
        1 at the picked words and 0 elsewhere.

    Raises:
        HParamsError: `rate` is not from 0 to 1, `mask_token` is not in the vocabulary, or with
            `whole_words` the vocabulary does not show where words begin.

    Example:
        >>> dataset = {"files": "hparams/sample/sentences.en"}
        >>> dataset["vocab_file"] = "hparams/sample/vocab.en"
        >>> data = tfseq.MonoTextData({"dataset": dataset, "batch_transformations": ["masked_lm"]})
        >>> batch = next(iter(data.batches()))
        >>> is_changed = batch["text_ids"] != batch["mlm_labels"]
        >>> bool(batch["mlm_weights"][is_changed].all())
        True
    """
    import tensorflow as tf

    _check_rate(rate)
    if mask_token == _MASK and vocab.tokenizer and "mask" in vocab.tokenizer.roles:
        mask_id = vocab.tokenizer.roles["mask"]
    else:
        mask_id = _id_of(vocab, mask_token, "masked_lm's mask_token")
    ids = batch[batch_key(data_name, "text_ids")]
    draws = row_uniform(seeds, ids, _PICK_STREAM)
    if not isinstance(whole_words, bool):
        raise HParamsError(
            f"masked_lm's whole_words must be true or false, not {quoted(whole_words)}"
        )
    if whole_words:  # each subword takes the draw of its word
        numbers = _word_numbers(vocab, ids, batch.get(batch_key(data_name, "segment_ids")))
        draws = tf.gather(draws, numbers, batch_dims=ids.shape.rank - 1)
    is_picked = _is_word(vocab, ids) & (draws < rate)
    words = tf.constant(np.flatnonzero(_word_mask(vocab)), ids.dtype)
    random_places = row_uniform(seeds, ids, _WORD_STREAM) * words.shape[0]
    random_ids = tf.gather(words, tf.cast(random_places, tf.int32))
    action = row_uniform(seeds, ids, _ACTION_STREAM)
    masks = tf.constant(mask_id, ids.dtype)
    replaced = tf.where(action < 0.8, masks, tf.where(action < 0.9, random_ids, ids))
    return {
        **batch,
        batch_key(data_name, "text_ids"): tf.where(is_picked, replaced, ids),
        batch_key(data_name, "mlm_labels"): ids,
        batch_key(data_name, "mlm_weights"): tf.cast(is_picked, tf.float32),
    }


def checked_word_edges(vocab: TokenTable) -> tuple[Array, Array]:
    """Return the `word_edges` of a vocabulary, or refuse one that does not show them."""
    edges = word_edges(list(vocab.id_to_token_map_py.values()))
    if edges is None:
        raise HParamsError(
            "masked_lm's whole_words needs subwords that show where words begin, and no token of "
            f"{quoted(vocab.filename)} does; give the dataset its 'tokenizer', or leave it false"
        )
    return edges


def _word_numbers(vocab: TokenTable, ids: tf.Tensor, segment_ids: tf.Tensor | None) -> tf.Tensor:
    """Number the words of each row from 0. No word goes on past a marker, or into another text."""
    import tensorflow as tf

    from tfseq.tf.graph import no_autograph

    begins_word, ends_word = no_autograph(checked_word_edges)(vocab)  # it loops over all tokens
    is_marker = ~_word_mask(vocab)
    if vocab.unk_token_id is not None:  # it may stand for one character within a word
        is_marker[vocab.unk_token_id] = False
    is_new = tf.gather(begins_word, ids[..., 1:]) | tf.gather(ends_word | is_marker, ids[..., :-1])
    if segment_ids is not None:
        is_new |= tf.not_equal(segment_ids[..., 1:], segment_ids[..., :-1])
    first = tf.zeros_like(ids[..., :1], tf.int32)
    return tf.concat([first, tf.cumsum(tf.cast(is_new, tf.int32), axis=-1)], axis=-1)


def _id_of(vocab: TokenTable, token: str, argument: str) -> int:
    token = str(token)  # without a tokenizer, token ids are spelt as their numbers
    if token not in vocab.token_to_id_map_py:
        raise HParamsError(
            f"{argument} {quoted(token)} is not in {quoted(vocab.filename)}; name one that is"
        )
    return vocab.token_to_id_map_py[token]


def _is_word(vocab: TokenTable, ids: tf.Tensor) -> tf.Tensor:
    """True at each id that is neither a special token nor the unknown one."""
    import tensorflow as tf

    return tf.gather(_word_mask(vocab), ids)


def _word_mask(vocab: TokenTable) -> Array:
    """Which ids stand for text. A tokenizer need not list its pairs' separator as special."""
    from tfseq.tf.graph import no_autograph

    is_word = np.bincount(vocab.word_ids(), minlength=vocab.size) > 0
    with suppress(ValueError):  # then it makes no pairs
        template = no_autograph(vocab.tokenizer.pair_template)() if vocab.tokenizer else None
        is_word[list(template.middle if template else ())] = False
    return is_word


def _check_rate(rate: object) -> None:
    if not (isinstance(rate, int | float) and 0 <= rate <= 1):
        raise HParamsError(f"A transformation's rate must be from 0 to 1, not {quoted(rate)}")
