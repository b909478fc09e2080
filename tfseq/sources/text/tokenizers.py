"""Tokenizers: SentencePiece models, Hugging Face's tokenizer.json, and UTF-8 bytes."""

import hashlib
import json
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

from tfseq.arrays import Array, offsets_of
from tfseq.errors import DataError, import_extra, quoted
from tfseq.io.files import File, PathLike
from tfseq.io.writing import write_whole
from tfseq.sources.tables.cells import Cells, Examples, is_empty, string_bytes
from tfseq.sources.text.splitting import Splitting
from tfseq.sources.text.tokenizer_config import CONFIG_FILE, TokenizerConfig
from tfseq.sources.text.word_cache import WordCache, keeps_words_apart

JSON_FILE = "tokenizer.json"
_SENTENCEPIECE_FILE = "tokenizer.model"

# Less text than this, such as an encoder's sentence, is not worth cutting into words.
_LEAST_CACHED_BYTES = 1 << 14

# Neither format says which token masks, and a tokenizer.json seldom says which one pads. So these
# tokens are recognised by their usual spellings, in lower case.
_ROLE_OF_SPELLING = {
    **dict.fromkeys(("<pad>", "[pad]", "<|pad|>", "<|padding|>"), "pad"),
    **dict.fromkeys(("<mask>", "[mask]", "<|mask|>"), "mask"),
}


@dataclass(frozen=True)
class PairTemplate:
    """How two texts become one row: `opening`, the first, `middle`, the second and `closing`.

    `types` has a token type for each of these markers and for either text, in that order.
    """

    opening: tuple[int, ...]
    middle: tuple[int, ...]
    closing: tuple[int, ...]
    types: tuple[int, ...]


class Tokenizer(ABC):
    """Turns strings into ids and back."""

    pieces: list[str]  # The token of each id.
    roles: dict[str, int]  # The ids of pad, bos, eos, unk and mask, as far as it has them.
    special_ids: set[int]  # All ids that do not stand for text.
    opening: tuple[int, ...]  # The ids of the markers that its library puts before a text.
    closing: tuple[int, ...]  # The ids of the markers that its library puts after a text.
    # True if its library adds the markers unasked, and finds their spellings within a text too.
    handles_markers = False
    version: str  # Tokenizers of one version give the same ids.
    name: str  # How messages name it.
    config = TokenizerConfig()

    @property
    def chat_template(self) -> str | None:
        """The default chat template, if there is one. `config.chat_templates` has all by name."""
        return self.config.default_chat_template

    @property
    def special_tokens(self) -> dict[str, str]:
        """Its tokens by names such as "eos_token", which is how chat templates refer to them."""
        found = {f"{role}_token": self.pieces[i] for role, i in self.roles.items()}
        return found | self.config.special_tokens

    @abstractmethod
    def save_to(self, folder: PathLike) -> str:
        """Write it into a local folder of its own, and return a `tokenizer` that reads it again."""

    @abstractmethod
    def encode(self, strings: pa.Array) -> tuple[Array, Array]:
        """Return the strings' ids end to end, without markers, and the count for each string."""

    @abstractmethod
    def decode(self, ids: list[int]) -> str:
        """Return the text of some ids."""

    def pair_template(self) -> PairTemplate | None:
        """Return its library's template for pairs, if it has one, or raise `ValueError`."""
        return None


def parse_tokenizer(content: bytes, is_json: bool, config: TokenizerConfig, name: str) -> Tokenizer:
    """Make a tokenizer from the content of a tokenizer.json or of a SentencePiece model."""
    library = import_extra("tokenizers" if is_json else "sentencepiece", "subwords")
    kind = _HuggingFace if is_json else _SentencePiece
    try:
        tokenizer = kind(library, content, config)
    except DataError as error:
        raise DataError(f"{name}: {error}") from None
    except Exception as error:  # The tokenizers library raises nothing more specific.
        wanted = "Hugging Face tokenizer.json" if is_json else "SentencePiece model"
        raise DataError(
            f"{name}: is no {wanted} ({quoted(str(error), 200)}). A 'tokenizer' is 'bytes', a "
            "tokenizer.json, a SentencePiece model, a folder with either, or a hub name; a list "
            "of tokens goes in 'vocab_file'."
        ) from error
    tokenizer.name = name
    return tokenizer


def unused_id_token(token_id: int) -> str:
    """Return what stands in a vocabulary for an id that no token has."""
    return f"<no token {token_id}>"


def strings_to_encode(block: Examples, splitting: Splitting) -> tuple[pa.Array, Array]:
    """Return the strings that a tokenizer gets, and the number of them in each nested line."""
    strings = Cells.of(splitting.prefixed(block)).values
    if splitting.changes_text:
        strings = pa.array(map(splitting.normalised, strings.to_pylist()), strings.type)
    utterances = np.zeros(0, np.int32)
    if splitting.utterance_delimiter is not None:
        parts = pc.split_pattern(strings, splitting.normalised(splitting.utterance_delimiter))
        strings = pc.utf8_trim_whitespace(parts.flatten())
        is_filled = ~is_empty(strings)
        strings = strings.filter(is_filled)
        utterances = np.diff(offsets_of(is_filled)[np.asarray(parts.offsets)]).astype(np.int32)
    return strings, utterances


def encode_subwords(
    tokenizer: Tokenizer, splitting: Splitting, dtype: npt.DTypeLike, block: Examples
) -> dict[str, Array]:
    """Return a block's `ids` and `lengths`, and the number of `utterances` in each nested line."""
    strings, utterances = strings_to_encode(block, splitting)
    try:
        ids, lengths = tokenizer.encode(strings)
    except Exception as error:  # For example, at an unknown word where there is no unknown token.
        raise block.error(0, f"the tokenizer fails here or soon after: {error!r}") from error
    ids = ids.astype(dtype, copy=False)
    return {"ids": ids, "lengths": lengths.astype(np.int32), "utterances": utterances}


class ByteTokenizer(Tokenizer):
    """Ids 0 to 3 are the special tokens, byte `b` has the id `b + 4`, and 260 is a mask token."""

    def __init__(self, special_tokens: Sequence[str]) -> None:
        spellings = [chr(byte) if 32 <= byte < 127 else f"<0x{byte:02X}>" for byte in range(256)]
        self.pieces = [*special_tokens, *spellings, "<MASK>"]
        self.roles = {"pad": 0, "bos": 1, "eos": 2, "unk": 3, "mask": 260}
        self.special_ids = set(self.roles.values())
        self.opening, self.closing = (self.roles["bos"],), (self.roles["eos"],)
        self.version = self.name = "bytes"

    def save_to(self, folder: PathLike) -> str:
        return "bytes"

    def encode(self, strings: pa.Array) -> tuple[Array, Array]:
        data, sizes = string_bytes(strings)
        return data.astype(np.uint16) + np.uint16(4), sizes

    def decode(self, ids: list[int]) -> str:
        parts = (self.pieces[i].encode() if i in self.special_ids else bytes([i - 4]) for i in ids)
        return b"".join(parts).decode(errors="replace")


class _FileTokenizer(Tokenizer):
    """A tokenizer that is made from the content of one file, and from a config."""

    _file_name: str  # What that file is called in a folder.

    def __init__(self, library: ModuleType, content: bytes, config: TokenizerConfig) -> None:
        self._content = content
        self.config = config
        self.version = f"{library.__version__} {hashlib.sha256(content).hexdigest()}"

    def save_to(self, folder: PathLike) -> str:
        path = Path(folder).expanduser()
        write_whole(File(str(path / self._file_name)), self._content)
        write_whole(File(str(path / CONFIG_FILE)), self.config.to_json())
        if self._file_name != JSON_FILE:  # One from an earlier save would be read in its place.
            (path / JSON_FILE).unlink(missing_ok=True)
        return str(path)

    def _named_roles(self) -> dict[str, int]:
        """Return the id of each role for which the config names a token."""
        roles = {}
        for role in ("pad", "bos", "eos", "unk", "mask"):
            token = self.config.special_tokens.get(f"{role}_token")
            if token is None:
                continue
            if token not in self.pieces:
                raise DataError(
                    f"lacks {quoted(token)}, which its config names as '{role}_token', so its ids "
                    f"are not the model's. With transformers, save_pretrained makes a {JSON_FILE}."
                )
            roles[role] = self.pieces.index(token)
        return roles


class _SentencePiece(_FileTokenizer):
    """A SentencePiece model."""

    _file_name = _SENTENCEPIECE_FILE

    def __init__(self, sentencepiece: ModuleType, content: bytes, config: TokenizerConfig) -> None:
        super().__init__(sentencepiece, content, config)
        model = self._model = sentencepiece.SentencePieceProcessor()
        model.load_from_serialized_proto(content)
        ids = list(range(model.get_piece_size()))
        self.pieces = model.id_to_piece(ids)
        stated = {role: getattr(model, f"{role}_id")() for role in ("pad", "bos", "eos", "unk")}
        self.roles = _roles_by_spelling(dict(enumerate(self.pieces)))
        self.roles |= {role: i for role, i in stated.items() if i >= 0}  # -1 means "none".
        self.roles |= self._named_roles()
        self.special_ids = {i for i in ids if model.is_control(i)} | set(self.roles.values())
        is_opened = "bos" in self.roles and config.add_bos_token is not False
        self.opening = (self.roles["bos"],) if is_opened else ()
        self.closing = (self.roles["eos"],) if "eos" in self.roles else ()

    def encode(self, strings: pa.Array) -> tuple[Array, Array]:
        texts = strings.to_pylist()
        if len(texts) == 1:  # For a list it starts threads, which take longer than one text does.
            return _flattened([self._model.encode(texts[0])])
        return _flattened(self._model.encode(texts))

    def decode(self, ids: list[int]) -> str:
        return self._model.decode(ids)


class _HuggingFace(_FileTokenizer):
    """A Hugging Face tokenizer.json."""

    handles_markers = True
    _file_name = JSON_FILE

    def __init__(self, tokenizers: ModuleType, content: bytes, config: TokenizerConfig) -> None:
        super().__init__(tokenizers, content, config)
        spec = json.loads(content)
        # Batches are padded and truncated by the hparams, and stored ids must not be random.
        plain_spec = spec | {"padding": None, "truncation": None}
        if spec["model"].get("dropout"):
            plain_spec["model"] = spec["model"] | {"dropout": None}
        model = tokenizers.Tokenizer.from_str(json.dumps(plain_spec))
        added_tokens = spec.get("added_tokens", [])
        if further_tokens := _further_tokens(config, added_tokens):
            model.add_tokens([tokenizers.AddedToken(**token) for token in further_tokens])
            self.version += f" {json.dumps(further_tokens)}"
        # From version 1.0 of the library on, a tokenizer is compiled before use.
        self._is_compiled = hasattr(model, "compile")
        self._model = model.compile() if self._is_compiled else model
        # A compiled one tokenises a word sooner than Python looks it up.
        gains = not self._is_compiled and keeps_words_apart(spec, added_tokens + further_tokens)
        self._word_cache = WordCache() if gains else None

        id_of_piece = self._model.get_vocab()
        # Ids may have gaps, but a huge id would make the list of pieces fill the memory.
        if not 0 <= max(id_of_piece.values(), default=-1) < 2 * len(id_of_piece) + (1 << 16):
            raise ValueError("its ids are far more than its tokens")
        piece_of_id = {i: piece for piece, i in id_of_piece.items()}
        all_ids = range(max(piece_of_id) + 1)
        self.pieces = [piece_of_id[i] if i in piece_of_id else unused_id_token(i) for i in all_ids]
        for i, token in config.added_tokens.items():
            if id_of_piece.get(token["content"]) != i:
                problem = f"does not give {quoted(token['content'])} the id {i}, as its config does"
                raise DataError(f"{problem}. They seem to be of different tokenizers.")
        named_roles = self._named_roles()
        self.opening, self.closing = self._find_markers()
        if config.add_bos_token and not self.opening and "bos" in named_roles:
            self.opening = (named_roles["bos"],)

        added = [token["content"] for token in added_tokens + further_tokens if token["special"]]
        special = {id_of_piece[piece]: piece for piece in added if piece in id_of_piece}
        stated = {
            # The stated `pad_id` is 0 unless someone chose it, even where id 0 is a word.
            "pad": id_of_piece.get((spec.get("padding") or {}).get("pad_token")),
            "bos": self.opening[0] if self.opening else None,
            "eos": self.closing[-1] if self.closing else None,
            "unk": spec["model"].get("unk_id", id_of_piece.get(spec["model"].get("unk_token"))),
        }
        self.roles = _roles_by_spelling(special)
        stated_roles = {role: i for role, i in stated.items() if i in piece_of_id}
        # What the tokenizer really puts into a text wins over the config. Padding is a choice.
        self.roles |= named_roles | stated_roles
        if "pad" in named_roles:
            self.roles["pad"] = named_roles["pad"]
        self.special_ids = {*special, *self.opening, *self.closing, *self.roles.values()}

    def encode(self, strings: pa.Array) -> tuple[Array, Array]:
        if self._word_cache is not None and strings.nbytes >= _LEAST_CACHED_BYTES:
            return self._word_cache.encode(strings, self._encode_texts)
        return self._encode_texts(strings.to_pylist())

    def _encode_texts(self, texts: list[str]) -> tuple[Array, Array]:
        if len(texts) == 1:  # Handing one text to the library's threads only takes longer.
            return _flattened([self._model.encode(texts[0], add_special_tokens=False).ids])
        # Some versions can skip the tokens' offsets, which are of no use here.
        encode_batch = getattr(self._model, "encode_batch_fast", self._model.encode_batch)
        encodings = encode_batch(texts, add_special_tokens=False)
        lengths = np.fromiter(map(len, encodings), np.int64, len(encodings))
        if self._is_compiled and texts:  # It gives the ids without a Python object for each.
            rows = [np.from_dlpack(encoding.ids_dlpack) for encoding in encodings]
            return np.concatenate(rows, dtype=np.int32), lengths
        ids = chain.from_iterable(encoding.ids for encoding in encodings)
        return np.fromiter(ids, np.int32, lengths.sum()), lengths

    def decode(self, ids: list[int]) -> str:
        return self._model.decode(ids, skip_special_tokens=False)

    def pair_template(self) -> PairTemplate:
        # As in `_find_markers`, the template is seen at work. The texts differ, to show the order.
        texts = self._probe, f"{self._probe} {self._probe}"
        pair = self._model.encode(*texts)
        parts, types, start = [], [], 0
        for text in texts:
            ids = self._model.encode(text, add_special_tokens=False).ids
            places = range(start, len(pair.ids) - len(ids) + 1)
            place = next((i for i in places if pair.ids[i : i + len(ids)] == ids), None)
            if place is None or not ids:
                raise ValueError("its post_processor does more than put tokens around the texts")
            parts.append(tuple(pair.ids[start:place]))
            types += pair.type_ids[start : place + 1]
            start = place + len(ids)
        opening, middle = parts
        types += pair.type_ids[start:]
        return PairTemplate(opening, middle, tuple(pair.ids[start:]), tuple(types))

    @property
    def _probe(self) -> str:
        """A text of a few of its pieces."""
        step = len(self.pieces) // 8 + 1
        return " ".join(reversed(self.pieces[::step]))

    def _find_markers(self) -> tuple[tuple[int, ...], tuple[int, ...]]:
        """Return the ids that the tokenizer puts before and after a text.

        Post-processors are of many kinds. So this does not read the tokenizer's, but encodes a few
        of its pieces with and without it, and compares the results.
        """
        marked = self._model.encode(self._probe).ids
        unmarked = self._model.encode(self._probe, add_special_tokens=False).ids
        for start in range(len(marked) - len(unmarked) + 1):
            stop = start + len(unmarked)
            if marked[start:stop] == unmarked and max(marked) < len(self.pieces):
                return tuple(marked[:start]), tuple(marked[stop:])
        raise ValueError("its post_processor does more than put its own tokens around a text")


def _further_tokens(config: TokenizerConfig, listed: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Return the config's tokens that are not `listed` as added, in the order of their new ids.

    As in transformers, these are then found whole within a text, and get an id if they have none.
    """
    tokens = {token["content"]: token for _, token in sorted(config.added_tokens.items())}
    for spelling in (*config.special_tokens.values(), *config.additional_special_tokens):
        tokens.setdefault(spelling, {"content": spelling, "special": True, "normalized": False})
    known = {token["content"] for token in listed}
    return [{"special": False} | tokens[spelling] for spelling in tokens if spelling not in known]


def _roles_by_spelling(piece_of_id: dict[int, str]) -> dict[str, int]:
    """Return the ids of the pad and mask tokens, as far as their spellings give them away."""
    role_of_id = {i: _ROLE_OF_SPELLING.get(piece.lower()) for i, piece in piece_of_id.items()}
    return {role: i for i, role in role_of_id.items() if role}


def _flattened(rows: list[list[int]]) -> tuple[Array, Array]:
    """Return the rows end to end, and the length of each."""
    lengths = np.fromiter(map(len, rows), np.int64, len(rows))
    return np.fromiter(chain.from_iterable(rows), np.int32, lengths.sum()), lengths
