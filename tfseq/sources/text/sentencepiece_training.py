"""Training a SentencePiece model on texts."""

import io
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain

from tfseq.errors import DataError, HParamsError, import_extra, quoted
from tfseq.sources.text.vocab import DEFAULT_SPELLINGS, ROLES, Spellings

_DEFAULT_SIZE = 8000  # The library's own.
# The trainer holds its sentences in memory. Of more, it draws this many with a fixed seed.
_MOST_SENTENCES = 2_000_000
# The trainer silently skips a sentence of over 4,192 bytes, so a long text is given in parts.
_SENTENCE = re.compile(r".{1,1000}(?=\s|$)|.{1,1000}")
# These say what the trainer reads and writes.
_REFUSED_OPTIONS = ("input", "model_prefix", "model_writer", "sentence_iterator")


def train_sentencepiece(
    texts: Iterable[str],
    max_size: int | None,
    spellings: Spellings,
    reserved: Sequence[str],
    options: Mapping[str, object],
) -> bytes:
    """Return the content of a model file. As in a word vocabulary, ids 0 to 3 are special.

    `options` are passed on to the library's trainer, and win over those that are set here.
    """
    library = import_extra("sentencepiece", "subwords")
    for key in options:
        if key in _REFUSED_OPTIONS:
            raise HParamsError(f"The trainer option '{key}' is set by the dataset's hparams")
    own: dict[str, object] = {
        "vocab_size": max_size or _DEFAULT_SIZE,
        "hard_vocab_limit": False,  # A small text gives fewer pieces, and no error.
        "input_sentence_size": _MOST_SENTENCES,
        "minloglevel": 2,
    }
    if reserved:
        own["user_defined_symbols"] = list(reserved)
    for token_id, role in enumerate(ROLES):
        own[f"{role}_id"] = token_id
        own[f"{role}_piece"] = spellings[role] or DEFAULT_SPELLINGS[role]

    texts = iter(texts)
    first = next((text for text in texts if any(map(_is_visible, text))), None)
    if first is None:  # SentencePiece 0.2.0 would end the process.
        raise DataError("There is no text to train a SentencePiece model on")
    sentences, model = _Sentences(chain([first], texts)), io.BytesIO()
    try:
        library.SentencePieceTrainer.train(
            sentence_iterator=iter(sentences), model_writer=model, **{**own, **options}
        )
    except (OSError, RuntimeError, SystemError, ValueError) as error:
        if sentences.error is not None:
            raise sentences.error from None
        cause = str(error).rpartition("] ")[2] or str(error)  # It starts with a line of C++.
        raise HParamsError(f"SentencePiece cannot be trained: {quoted(cause, 400)}") from error
    if sentences.error is not None:
        raise sentences.error
    return model.getvalue()


def _is_visible(char: str) -> bool:
    return char.isprintable() and char != " "


class _Sentences:
    """Cuts texts into sentences, and keeps an error in reading them, which the trainer hides."""

    def __init__(self, texts: Iterable[str]) -> None:
        self._texts = texts
        self.error: BaseException | None = None

    def __iter__(self) -> Iterator[str]:
        try:
            for text in self._texts:
                yield from _SENTENCE.findall(text)
        except (Exception, KeyboardInterrupt) as error:
            self.error = error
            raise
