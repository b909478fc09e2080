"""Decoders: from a line or a record to a dict of tensors, in the graph.

Each works on a block of many at a time; calling it decodes a block of one.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from tfseq.corpus.records import Feature, Method
from tfseq.errors import quoted
from tfseq.hparams.section import Section
from tfseq.sources.records.features import read_features
from tfseq.sources.text.splitting import WHITESPACE
from tfseq.sources.text.vocab import SpecialTokens
from tfseq.tf.records import converted, decode_image, parse_records

_ANY_SPACE = "[" + "".join(rf"\x{{{ord(space):x}}}" for space in WHITESPACE) + "]"


class Uneven(NamedTuple):
    """Tensors of different shapes: their flat values end to end, and a row of shape for each."""

    values: Any
    shapes: Any

    @classmethod
    def of(cls, ragged: Any) -> Uneven:
        """The rows of a tensor with one ragged axis."""
        inner = tf.constant(ragged.values.shape[1:].as_list(), tf.int64)
        inner = tf.tile(inner[None], [ragged.nrows(), 1])
        shapes = tf.concat([ragged.row_lengths()[:, None], inner], axis=1)
        shapes.set_shape((None, ragged.values.shape.rank))
        return cls(tf.reshape(ragged.values, [-1]), shapes)


class Decoder(ABC):
    """Maps over a dataset of strings."""

    @abstractmethod
    def list_items(self) -> list[str]:
        """The keys of a decoded example."""

    @abstractmethod
    def _decode_block(self, data: Any) -> dict[str, Any]:
        """For each key, a tensor with a row for each example, or an `Uneven`."""

    def _finish(self, example: dict[str, Any]) -> dict[str, Any]:
        """What is left to do for each example."""
        return example

    def __call__(self, data: Any) -> dict[str, Any]:
        """The example that a scalar string holds."""
        block = self._decode_block(tf.reshape(data, [1]))
        firsts = {
            key: tf.reshape(part.values, part.shapes[0]) if isinstance(part, Uneven) else part[0]
            for key, part in block.items()
            if key in self.list_items()
        }
        return self._finish(firsts)

    def decode(self, data: Any, items: Sequence[str]) -> list[Any]:
        """The values of `items`, in their order."""
        example = self(data)
        return [example[item] for item in items]


class TextDataDecoder(Decoder):
    """Splits a line, truncates it, adds the markers and looks the ids up.

    >>> decoder = TextDataDecoder(eos_token="<EOS>", token_to_id_map=vocab.token_to_id_map)
    >>> tf.data.TextLineDataset("train.txt").map(decoder).padded_batch(64)

    `delimiter` is as in the hparams; `split_level="char"` stands for the delimiter "". Without
    `token_to_id_map` there are no ids.
    """

    # Beside its items, a block says which examples lost something.
    _TRUNCATED, _LOST_UTTERANCES = "@max_seq_length", "@max_utterance_cnt"

    def __init__(
        self,
        split_level: str = "word",
        delimiter: str | None = " ",
        bos_token: str | None = None,
        eos_token: str | None = None,
        max_seq_length: int | None = None,
        token_to_id_map: Any = None,
        text_tensor_name: str = "text",
        length_tensor_name: str = "length",
        text_id_tensor_name: str = "text_ids",
    ) -> None:
        if split_level not in ("word", "char"):
            raise ValueError(f"split_level must be 'word' or 'char', not {quoted(split_level)}")
        self._delimiter = "" if split_level == "char" else delimiter
        self._bos, self._eos, self._limit = bos_token, eos_token, max_seq_length
        self._table = token_to_id_map
        self.text_tensor_name = text_tensor_name
        self.length_tensor_name = length_tensor_name
        self.text_id_tensor_name = text_id_tensor_name
        self.utterance_cnt_tensor_name: str | None = None

    @property
    def added_length(self) -> int:
        """How many markers it adds."""
        return bool(self._bos) + bool(self._eos)

    def list_items(self) -> list[str]:
        ids = None if self._table is None else self.text_id_tensor_name
        names = (
            self.text_tensor_name,
            self.length_tensor_name,
            ids,
            self.utterance_cnt_tensor_name,
        )
        return [name for name in names if name is not None]

    def _decode_block(self, data: Any) -> dict[str, Any]:
        tokens, is_truncated = self._tokens(data)
        lengths = tf.cast(tokens.row_lengths(), tf.int32)
        block = {self.length_tensor_name: lengths, self._TRUNCATED: is_truncated}
        return self._text_and_ids(Uneven.of(tokens)) | block

    def _tokens(self, lines: Any) -> tuple[Any, Any]:
        """The ragged tokens with their markers, and which lines were truncated."""
        tokens = _split(lines, self._delimiter)
        is_truncated = tf.zeros_like(lines, tf.bool)
        if self._limit is not None:
            tokens, is_truncated = tokens[:, : self._limit], tokens.row_lengths() > self._limit
        bos, eos = ([tf.fill([tf.size(lines), 1], m)] if m else [] for m in (self._bos, self._eos))
        return tf.concat([*bos, tokens, *eos], axis=1), is_truncated

    def _text_and_ids(self, text: Uneven) -> dict[str, Any]:
        block = {self.text_tensor_name: text}
        if self._table is not None:
            block[self.text_id_tensor_name] = Uneven(self._table.lookup(text.values), text.shapes)
        return block


class VarUttTextDataDecoder(TextDataDecoder):
    """Like `TextDataDecoder` for each utterance of a line; they are evened out with "<PAD>"."""

    def __init__(
        self,
        split_level: str = "word",
        delimiter: str | None = " ",
        sentence_delimiter: str = "|||",
        bos_token: str | None = None,
        eos_token: str | None = None,
        max_seq_length: int | None = None,
        max_utterance_cnt: int | None = None,
        token_to_id_map: Any = None,
        text_tensor_name: str = "text",
        length_tensor_name: str = "length",
        text_id_tensor_name: str = "text_ids",
        utterance_cnt_tensor_name: str = "utterance_cnt",
    ) -> None:
        names = (text_tensor_name, length_tensor_name, text_id_tensor_name)
        super().__init__(
            split_level, delimiter, bos_token, eos_token, max_seq_length, token_to_id_map, *names
        )
        self._sentence_delimiter, self._most = sentence_delimiter, max_utterance_cnt
        self.utterance_cnt_tensor_name = utterance_cnt_tensor_name

    def _decode_block(self, data: Any) -> dict[str, Any]:
        given = _split(data, self._sentence_delimiter)
        utterances = given[:, : self._most] if self._most else given
        counts = utterances.row_lengths()
        tokens, is_truncated = self._tokens(utterances.values)
        lengths = utterances.with_values(tokens.row_lengths())
        if self._limit is None:
            widths = tf.maximum(tf.reduce_max(lengths, axis=1), 0)
        else:
            widths = tf.ones_like(counts) * (self._limit + self.added_length)
        missing = tf.repeat(widths, counts) - lengths.values
        fillers = tf.fill([tf.reduce_sum(missing)], SpecialTokens.PAD)
        filled = tf.concat([tokens, tf.RaggedTensor.from_row_lengths(fillers, missing)], axis=1)
        return self._text_and_ids(Uneven(filled.values, tf.stack([counts, widths], axis=1))) | {
            self.length_tensor_name: Uneven.of(tf.cast(lengths, tf.int32)),
            str(self.utterance_cnt_tensor_name): tf.cast(counts, tf.int32),
            self._TRUNCATED: tf.reduce_any(utterances.with_values(is_truncated), axis=1),
            self._LOST_UTTERANCES: given.row_lengths() > counts,
        }


class ScalarDataDecoder(Decoder):
    """Reads a number, from a string or another number, under the key `data_name`."""

    def __init__(self, dtype: Any = tf.int32, data_name: str | None = "data") -> None:
        self._dtype = dtype
        self.data_tensor_name = "data" if data_name is None else data_name

    def list_items(self) -> list[str]:
        return [self.data_tensor_name]

    def _decode_block(self, data: Any) -> dict[str, Any]:
        return {self.data_tensor_name: converted(data, self._dtype)}


class TFRecordDataDecoder(Decoder):
    """Parses a `tf.train.Example`. The arguments are the hparams of the same names.

    >>> decoder = TFRecordDataDecoder({"label": ["int64", "FixedLenFeature"]})
    >>> tf.data.TFRecordDataset("train.tfrecord").map(decoder)
    """

    def __init__(
        self,
        feature_original_types: Mapping[str, Any],
        feature_convert_types: Mapping[str, Any] | None = None,
        image_options: Any = None,
    ) -> None:
        given = {
            "feature_original_types": feature_original_types,
            "feature_convert_types": feature_convert_types or {},
            "image_options": image_options or {},
        }
        self._features = read_features(Section(given))

    @classmethod
    def _of(cls, features: tuple[Feature, ...]) -> TFRecordDataDecoder:
        decoder = cls.__new__(cls)
        decoder._features = features
        return decoder

    def list_items(self) -> list[str]:
        return [feature.name for feature in self._features]

    def _decode_block(self, data: Any) -> dict[str, Any]:
        records, names = data if isinstance(data, tuple) else (data, None)
        parsed = parse_records(records, self._features, names)
        return {k: Uneven.of(v) if isinstance(v, tf.RaggedTensor) else v for k, v in parsed.items()}

    def _finish(self, example: dict[str, Any]) -> dict[str, Any]:
        for feature in (f for f in self._features if f.name in example):
            value = example[feature.name]
            if feature.image:
                value = decode_image(value, feature)
            elif feature.method is not Method.STACKED:
                value.set_shape((None, *feature.shape))
            example[feature.name] = as_sparse(value) if feature.method is Method.SPARSE else value
        return example


def as_sparse(vector: Any) -> Any:
    """A SparseTensor that stores every element of a vector, zeros too."""
    size = tf.shape(vector, tf.int64)
    return tf.SparseTensor(tf.range(size[0])[:, None], vector, size)


def _split(lines: Any, delimiter: str | None) -> Any:
    if delimiter == "":
        return tf.strings.unicode_split(lines, "UTF-8")
    if delimiter is None:
        lines, delimiter = tf.strings.regex_replace(lines, _ANY_SPACE, " "), " "
    pieces = tf.strings.split(lines, delimiter)
    return tf.ragged.boolean_mask(pieces, pieces.with_values(tf.strings.length(pieces.values) > 0))
