"""Ready batch transformations. A row's result depends on its seed alone, not on its batch."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from tfseq.errors import HParamsError, quoted
from tfseq.sources.text.vocab import ROLES, SpecialTokens, TokenTable
from tfseq.tf.transformations.rows import row_uniform

_MASK = "<MASK>"


def word_dropout(
    batch: Mapping[str, Any],
    seeds: Any,
    rate: float = 0.1,
    data_name: str = "",
    vocab: TokenTable | None = None,
    token: str | None = None,
) -> dict[str, Any]:
    """Replace each word with `token`, by default the unknown one, in `text_ids` and `input_ids`.

    Markers, padding and `label_ids` stay as they are. Without `vocab`, ids 0 to 3 are special.
    """
    import tensorflow as tf

    _check_rate(rate)
    if vocab is None:
        if token is not None:
            raise HParamsError("word_dropout's token needs a vocab")
        new_id = ROLES.index("unk")
    else:
        new_id = _id_of(
            vocab, token or vocab.unk_token or SpecialTokens.UNK, "word_dropout's token"
        )
    result = dict(batch)
    for key in (_key(data_name, "text_ids"), _key(data_name, "input_ids")):
        if key in batch or key.endswith("text_ids"):
            ids = batch[key]
            is_word = ids >= len(ROLES) if vocab is None else _is_word(vocab, ids)
            is_dropped = is_word & (row_uniform(seeds, ids, stream=0) < rate)
            result[key] = tf.where(is_dropped, tf.constant(new_id, ids.dtype), ids)
    return result


def masked_lm(
    batch: Mapping[str, Any],
    seeds: Any,
    vocab: TokenTable,
    rate: float = 0.15,
    mask_token: str = _MASK,
    data_name: str = "",
) -> dict[str, Any]:
    """BERT's masking: pick known words at `rate`; mask 80%, randomise 10% and keep 10% of them.

    It rewrites `text_ids`, and adds the original ids as `mlm_labels` and the picks as
    `mlm_weights`. The default `mask_token` stands for a tokenizer's own.
    """
    import tensorflow as tf

    _check_rate(rate)
    if mask_token == _MASK and vocab.tokenizer and "mask" in vocab.tokenizer.roles:
        mask_id = vocab.tokenizer.roles["mask"]
    else:
        mask_id = _id_of(vocab, mask_token, "masked_lm's mask_token")
    ids = batch[_key(data_name, "text_ids")]
    pick, action, word = (row_uniform(seeds, ids, stream) for stream in (1, 2, 3))
    is_picked = _is_word(vocab, ids) & (pick < rate)
    words = tf.constant(vocab.word_ids(), ids.dtype)
    random_ids = tf.gather(words, tf.cast(word * words.shape[0], tf.int32))
    masks = tf.constant(mask_id, ids.dtype)
    replaced = tf.where(action < 0.8, masks, tf.where(action < 0.9, random_ids, ids))
    return {
        **batch,
        _key(data_name, "text_ids"): tf.where(is_picked, replaced, ids),
        _key(data_name, "mlm_labels"): ids,
        _key(data_name, "mlm_weights"): tf.cast(is_picked, tf.float32),
    }


def _id_of(vocab: TokenTable, token: str, argument: str) -> int:
    if token not in vocab.token_to_id_map_py:
        raise HParamsError(
            f"{argument} {quoted(token)} is not in {quoted(vocab.filename)}; name one that is"
        )
    return vocab.token_to_id_map_py[token]


def _is_word(vocab: TokenTable, ids: Any) -> Any:
    import tensorflow as tf

    return tf.gather(np.bincount(vocab.word_ids(), minlength=vocab.size) > 0, ids)


def _key(data_name: str, suffix: str) -> str:
    return f"{data_name}_{suffix}" if data_name else suffix


def _check_rate(rate: Any) -> None:
    if not (isinstance(rate, int | float) and 0 <= rate <= 1):
        raise HParamsError(f"A transformation's rate must be from 0 to 1, not {quoted(rate)}")
