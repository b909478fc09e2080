"""What `peek` says of the tokens that carry loss."""

from collections.abc import Callable, Iterator, Sequence
from itertools import groupby

from tfseq.cli.common import Json
from tfseq.corpus.text import LABEL_WEIGHTS
from tfseq.sources.tags.source import TAG_IDS, TAG_WEIGHTS, WORD_IDS, TagSource
from tfseq.sources.text.source import TextSource
from tfseq.sources.text.vocab import TokenTable

_Rows = list[list[int]]


def add_learnt(text: TextSource, prefix: str, described: Json) -> None:
    """Give each key of weights a list, for each row, of what has a weight in it.

    `described` is a batch as `peek` describes it, and `prefix` is that of the text's keys.
    """

    def rows_of(suffix: str) -> _Rows:
        value = described.get(prefix + suffix)
        return value["rows"] if value and len(value["shape"]) == 2 else []

    # Without `label_ids`, the labels are the ids one step on.
    inputs = rows_of("text_ids") or rows_of("input_ids")
    labels = rows_of("label_ids") or [row[1:] for row in inputs]
    for suffix, ids in ((LABEL_WEIGHTS, labels), ("mlm_weights", rows_of("mlm_labels"))):
        if ids and (weights := rows_of(suffix)):
            runs = [list(_runs(text, *row)) for row in zip(ids, weights, strict=True)]
            described[prefix + suffix]["learnt"] = runs
    if isinstance(text, TagSource):
        ids = rows_of("mlm_labels") or rows_of("text_ids")
        needed = (ids, rows_of(TAG_IDS), rows_of(TAG_WEIGHTS))
        if all(needed):
            words = rows_of(WORD_IDS) or [[] for _ in ids]
            tagged = [list(_tagged(text, *row)) for row in zip(*needed, words, strict=True)]
            described[prefix + TAG_WEIGHTS]["learnt"] = tagged


def _runs(text: TextSource, ids: Sequence[int], weights: Sequence[float]) -> Iterator[str]:
    """Spell each run of tokens that have a weight. Unlike `vocab.decode`, this keeps markers."""
    vocab = text.vocab

    def with_markers(run: list[int]) -> str:
        if vocab.tokenizer:
            return vocab.tokenizer.decode(run)
        return vocab.delimiter.join(vocab.map_ids_to_tokens_py(run))

    for has_loss, steps in groupby(zip(ids, weights, strict=False), key=lambda step: step[1] != 0):
        if not has_loss:
            continue
        yield spelt([token_id for token_id, _ in steps], vocab, with_markers)


def spelt(ids: Sequence[int], vocab: TokenTable, decode: Callable[[list[int]], str]) -> str:
    """Decode ids. A sentinel may lie past the vocabulary, and then shows its number."""
    parts = groupby(ids, key=lambda token_id: token_id < vocab.size)
    return "".join(
        decode(list(part)) if is_token else "".join(f"<{token_id}>" for token_id in part)
        for is_token, part in parts
    )


def _tagged(
    text: TagSource,
    ids: Sequence[int],
    tags: Sequence[int],
    weights: Sequence[float],
    words: Sequence[int],
) -> Iterator[str]:
    """Spell each token that has a weight as "token/TAG", with its word's others in brackets."""
    vocab = text.vocab
    tokens = vocab.map_ids_to_tokens_py(ids).tolist()
    for step, weight in enumerate(weights):
        if weight == 0:
            continue
        stop = step + 1
        while stop < len(words) and words[stop] == words[step] and weights[stop] == 0:
            stop += 1
        rest = "".join(tokens[step + 1 : stop]).strip()
        yield f"{tokens[step]}{f'[{rest}]' if rest else ''}/{text.class_names[tags[step]]}"
