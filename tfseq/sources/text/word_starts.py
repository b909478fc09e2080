"""Telling from the spelling of subwords which of them begin a word."""

from collections.abc import Sequence

import numpy as np

from tfseq.arrays import Array

# WordPiece puts this before each piece that goes on with a word.
_CONTINUATION = "##"
# The others keep the whitespace before a word in its first piece. Each entry has the spellings of
# a space, and of line ends and tabs: in SentencePiece, in byte-level BPE, and among plain bytes.
_WHITESPACE = (
    ("▁", "\n", "\r", "\t", "<0x0A>", "<0x0D>", "<0x09>"),
    ("Ġ", "Ċ", "č", "ĉ"),
    (" ", "\n", "\r", "\t", "<0x0A>", "<0x0D>", "<0x09>"),
)


def word_edges(pieces: Sequence[str]) -> tuple[Array, Array] | None:
    """Return masks of the pieces before which a word begins, and of those after which one does.

    A vocabulary may hold stray pieces in another's style, so its commonest mark decides. The result
    is None if no piece has a mark.
    """
    continues = np.array([p.startswith(_CONTINUATION) and p != _CONTINUATION for p in pieces])
    counts = [sum(piece.startswith(space) for piece in pieces) for space, *_ in _WHITESPACE]
    if continues.sum() > max(counts):
        return ~continues, np.zeros(len(pieces), bool)
    if not max(counts):
        return None
    whitespace = _WHITESPACE[counts.index(max(counts))]
    line_ends = whitespace[1:]  # no space follows them to mark the next word
    begins = np.array([piece.startswith(whitespace) for piece in pieces])
    return begins, np.array([piece.endswith(line_ends) for piece in pieces])
