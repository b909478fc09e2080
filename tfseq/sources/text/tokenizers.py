"""Tokenizers: SentencePiece models, Hugging Face's tokenizer.json, and UTF-8 bytes."""

import hashlib
import json
import os
from abc import ABC, abstractmethod
from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfseq.arrays import Array, copy_ranges, offsets_of
from tfseq.errors import DataError, import_extra, quoted
from tfseq.io.files import File
from tfseq.sources.tables.cells import Cells, Examples, is_empty, string_bytes
from tfseq.sources.text.splitting import Splitting

# Neither format says which token masks, and a tokenizer.json seldom says which one pads.
_SPELLINGS = {
    "pad": ("<pad>", "[pad]", "<|pad|>", "<|padding|>"),
    "mask": ("<mask>", "[mask]", "<|mask|>"),
}


class Tokenizer(ABC):
    """Turns strings into ids and back."""

    pieces: list[str]  # by id
    roles: dict[str, int]  # the ids of pad, bos, eos, unk and mask, as far as it has them
    special_ids: set[int]
    opening: tuple[int, ...]  # what it puts around a text
    closing: tuple[int, ...]
    version: str  # differs if the ids may

    @abstractmethod
    def encode(self, strings: Any) -> tuple[Array, Array]:
        """The ids of an Arrow array's strings end to end, without markers, and their counts."""

    @abstractmethod
    def decode(self, ids: list[int]) -> str:
        """The text of some ids."""


class ByteTokenizer(Tokenizer):
    """A vocabulary file's four special tokens, then the 256 bytes, then a mask token."""

    def __init__(self, special_tokens: Sequence[str]) -> None:
        spelt = (chr(b) if 32 <= b < 127 else f"<0x{b:02X}>" for b in range(256))
        self.pieces = [*special_tokens, *spelt, "<MASK>"]
        self.roles = {"pad": 0, "bos": 1, "eos": 2, "unk": 3, "mask": 260}
        self.special_ids = set(self.roles.values())
        self.opening, self.closing, self.version = (1,), (2,), "bytes"

    def encode(self, strings: Any) -> tuple[Array, Array]:
        data, sizes = string_bytes(strings)
        return data.astype(np.uint16) + np.uint16(4), sizes

    def decode(self, ids: list[int]) -> str:
        parts = (self.pieces[i].encode() if i in self.special_ids else bytes([i - 4]) for i in ids)
        return b"".join(parts).decode(errors="replace")


class _SentencePiece(Tokenizer):
    def __init__(self, library: Any, content: bytes) -> None:
        model = self._model = library.SentencePieceProcessor()
        model.load_from_serialized_proto(content)
        ids = list(range(model.get_piece_size()))
        self.pieces = model.id_to_piece(ids)
        own = {role: getattr(model, f"{role}_id")() for role in ("pad", "bos", "eos", "unk")}
        own = {role: i for role, i in own.items() if i >= 0}
        self.roles = _roles_by_spelling(dict(enumerate(self.pieces))) | own
        self.special_ids = {i for i in ids if model.is_control(i)} | set(self.roles.values())
        self.opening, self.closing = ((own[r],) if r in own else () for r in ("bos", "eos"))

    def encode(self, strings: Any) -> tuple[Array, Array]:
        return _flattened(self._model.encode(strings.to_pylist()))

    def decode(self, ids: list[int]) -> str:
        return self._model.decode(ids)


class _HuggingFace(Tokenizer):
    def __init__(self, library: Any, content: bytes) -> None:
        spec = json.loads(content)
        # Batches pad and truncate by the hparams, and prepared ids must not be random.
        steady = spec | {"padding": None, "truncation": None}
        if spec["model"].get("dropout"):
            steady["model"] = spec["model"] | {"dropout": None}
        model = library.Tokenizer.from_str(json.dumps(steady))
        self._model = model.compile() if hasattr(model, "compile") else model  # from 1.0 on
        ids = self._model.get_vocab()
        if not 0 <= max(ids.values(), default=-1) < 2 * len(ids) + (1 << 16):
            raise ValueError("its ids are far more than its tokens")
        spelt = {i: piece for piece, i in ids.items()}
        self.pieces = [spelt.get(i, f"<no token {i}>") for i in range(max(spelt) + 1)]
        self.opening, self.closing = self._markers()
        added = [token["content"] for token in spec.get("added_tokens", ()) if token["special"]]
        special = {ids[piece]: piece for piece in added if piece in ids}
        own = {
            "pad": (spec.get("padding") or {}).get("pad_id"),
            "bos": self.opening[0] if self.opening else None,
            "eos": self.closing[-1] if self.closing else None,
            "unk": spec["model"].get("unk_id", ids.get(spec["model"].get("unk_token"))),
        }
        self.roles = _roles_by_spelling(special) | {r: i for r, i in own.items() if i in spelt}
        self.special_ids = {*special, *self.opening, *self.closing, *self.roles.values()}

    def _markers(self) -> tuple[tuple[int, ...], tuple[int, ...]]:
        """Post-processors are of many kinds, so this watches what the tokenizer's does."""
        probe = " ".join(self.pieces[:: len(self.pieces) // 8 + 1][::-1])
        whole = self._model.encode(probe).ids
        inner = self._model.encode(probe, add_special_tokens=False).ids
        for start in range(len(whole) - len(inner) + 1):
            if whole[start : start + len(inner)] == inner and max(whole) < len(self.pieces):
                return tuple(whole[:start]), tuple(whole[start + len(inner) :])
        raise ValueError("its post_processor does more than put its own tokens around a text")

    def encode(self, strings: Any) -> tuple[Array, Array]:
        encodings = self._model.encode_batch(strings.to_pylist(), add_special_tokens=False)
        return _flattened([encoding.ids for encoding in encodings])

    def decode(self, ids: list[int]) -> str:
        return self._model.decode(ids, skip_special_tokens=False)


def read_tokenizer(file: File) -> Tokenizer:
    """A tokenizer.json if the name ends in .json, and otherwise a SentencePiece model."""
    is_json = ".json" in os.path.basename(file.path).lower()
    library = import_extra("tokenizers" if is_json else "sentencepiece", "subwords")
    content = b"".join(file.chunks())
    try:
        tokenizer = (_HuggingFace if is_json else _SentencePiece)(library, content)
    except Exception as error:  # tokenizers raises nothing more specific
        wanted = "Hugging Face tokenizer.json" if is_json else "SentencePiece model"
        raise DataError(
            f"{file}: is no {wanted} ({quoted(str(error), 200)}). A 'tokenizer' is 'bytes', a "
            "tokenizer.json or a SentencePiece model; a list of tokens goes in 'vocab_file'."
        ) from error
    tokenizer.version = f"{library.__version__} {hashlib.sha256(content).hexdigest()}"
    return tokenizer


def _roles_by_spelling(pieces: dict[int, str]) -> dict[str, int]:
    return {
        r: i for r, usual in _SPELLINGS.items() for i, p in pieces.items() if p.lower() in usual
    }


def _flattened(rows: list[list[int]]) -> tuple[Array, Array]:
    counts = np.fromiter(map(len, rows), np.int64, len(rows))
    return np.fromiter(chain.from_iterable(rows), np.int32, counts.sum()), counts


def encode_subwords(
    tokenizer: Tokenizer, splitting: Splitting, dtype: Any, block: Examples
) -> dict[str, Array]:
    """The block's `ids`, `lengths` and `utterances`."""
    strings, counts = Cells.of(block).values, np.zeros(0)
    if splitting.changes_text:
        strings = pa.array(map(splitting.normalised, strings.to_pylist()), strings.type)
    if splitting.utterance_delimiter is not None:
        parts = pc.split_pattern(strings, splitting.normalised(splitting.utterance_delimiter))
        strings = pc.utf8_trim_whitespace(parts.flatten())
        is_filled = ~is_empty(strings)
        strings = strings.filter(is_filled)
        counts = np.diff(offsets_of(is_filled)[np.asarray(parts.offsets)])
    try:
        ids, lengths = tokenizer.encode(strings)
    except Exception as error:  # such as an unknown word, where there is no unknown token
        raise block.error(0, f"the tokenizer fails here or soon after: {error!r}") from error
    return {
        "ids": ids.astype(dtype, copy=False),
        "lengths": lengths.astype(np.int32),
        "utterances": counts.astype(np.int32),
    }


def framed(
    ids: Array, lengths: Array, kept: Array, before: Sequence[int], after: Sequence[int]
) -> Array:
    """The first `kept` ids of each sequence, between further ids."""
    bounds = offsets_of(kept + len(before) + len(after))
    out = np.empty(bounds[-1], ids.dtype)
    copy_ranges(ids, offsets_of(lengths)[:-1], kept, out, bounds[:-1] + len(before))
    out[bounds[:-1, None] + np.arange(len(before))] = before
    out[bounds[1:, None] + np.arange(-len(after), 0)] = after
    return out
