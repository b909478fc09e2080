"""Decoders, which turn a line or a record into a dict of tensors inside the graph.

The public classes come first, and decode one example a call. The work is done below them, on a
block of many examples at once, since that is much faster. The streamed route passes whole blocks,
and a public decoder passes a block of one.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import tensorflow as tf

from tfseq.corpus.records import Feature, Method
from tfseq.errors import quoted
from tfseq.hparams.section import Section
from tfseq.sources.records.features import read_features
from tfseq.sources.text.splitting import WHITESPACE
from tfseq.sources.text.vocab import SpecialTokens
from tfseq.tf.records import converted, decode_image, parse_records

_ANY_SPACE = "[" + "".join(rf"\x{{{ord(space):x}}}" for space in WHITESPACE) + "]"

# An example or a batch, by key.
Tensors: TypeAlias = dict[str, tf.Tensor | tf.SparseTensor | tf.RaggedTensor]
# Many examples by key. A plain tensor has a row for each of them.
Block: TypeAlias = dict[str, "tf.Tensor | Uneven"]
# For each hparam that drops or cuts examples, a bool tensor that is True for those it hit.
Flags: TypeAlias = dict[str, tf.Tensor]


class Decoder(ABC):
    """The base class of the decoders. A decoder is a function to map over a dataset of strings."""

    @abstractmethod
    def __call__(self, data: tf.Tensor) -> Tensors:
        """Return the example that a scalar string holds."""

    @abstractmethod
    def list_items(self) -> list[str]:
        """Return the keys of a decoded example."""

    def decode(self, data: tf.Tensor, items: Sequence[str]) -> list[tf.Tensor]:
        """Decode one example, and pick some of its values.

        Args:
            data: A scalar string: a line or a serialised record.
            items: Keys out of `list_items()`.

        Returns:
            The value of each key, in the order of `items`.

        Raises:
            KeyError: The example has no such key.

        Example:
            >>> [length] = tfseq.TextDataDecoder().decode("the soup is good", ["length"])
            >>> int(length)
            4
        """
        example = self(data)
        return [example[item] for item in items]


class TextDataDecoder(Decoder):
    """Splits a line into tokens, truncates it, adds the markers and looks the ids up.

    Args:
        split_level: "word" splits at `delimiter`, and "char" into characters.
        delimiter: What separates tokens. As in the hparams, None is any white space, and ""
            splits into characters.
        bos_token: A marker to put before the tokens.
        eos_token: A marker to put after them.
        max_seq_length: The most tokens to keep, not counting the markers.
        token_to_id_map: A lookup table, such as `Vocab.token_to_id_map`. Without one there are
            no ids.
        text_tensor_name: The key of the tokens.
        length_tensor_name: The key of their number, which counts the markers.
        text_id_tensor_name: The key of their ids.

    Raises:
        ValueError: `split_level` is neither "word" nor "char".

    Example:
        >>> table = tfseq.Vocab("hparams/sample/vocab.en").token_to_id_map
        >>> decoder = tfseq.TextDataDecoder(eos_token="<EOS>", token_to_id_map=table)
        >>> examples = tf.data.TextLineDataset("hparams/sample/sentences.en").map(decoder)
        >>> next(iter(examples))["text_ids"].numpy().tolist()
        [14, 15, 9, 10, 2]
    """

    def __init__(
        self,
        split_level: str = "word",
        delimiter: str | None = " ",
        bos_token: str | None = None,
        eos_token: str | None = None,
        max_seq_length: int | None = None,
        token_to_id_map: tf.lookup.StaticHashTable | None = None,
        text_tensor_name: str = "text",
        length_tensor_name: str = "length",
        text_id_tensor_name: str = "text_ids",
    ) -> None:
        if split_level not in ("word", "char"):
            raise ValueError(f"split_level must be 'word' or 'char', not {quoted(split_level)}")
        if split_level == "char":
            delimiter = ""
        self._rules = TextRules(delimiter, bos_token, eos_token, max_seq_length, token_to_id_map)
        self.text_tensor_name = text_tensor_name
        self.length_tensor_name = length_tensor_name
        self.text_id_tensor_name = text_id_tensor_name
        self.utterance_cnt_tensor_name: str | None = None

    @property
    def added_length(self) -> int:
        """The number of markers that it adds: 0, 1 or 2."""
        return self._rules.markers

    def __call__(self, data: tf.Tensor) -> Tensors:
        """Return the example that a line holds."""
        block, _ = self._decode_block(tf.reshape(data, [1]))
        names = self._names()
        return {names[key]: value for key, value in _first_example(block).items() if key in names}

    def list_items(self) -> list[str]:
        return list(self._names().values())

    def _decode_block(self, lines: tf.Tensor) -> tuple[Block, Flags]:
        return decode_lines(lines, self._rules)

    def _names(self) -> dict[str, str]:
        """The user's name for each key of a block that an example is to have."""
        names = {
            "text": self.text_tensor_name,
            "length": self.length_tensor_name,
            "text_ids": None if self._rules.token_to_id_map is None else self.text_id_tensor_name,
            "utterance_cnt": self.utterance_cnt_tensor_name,
        }
        return {key: name for key, name in names.items() if name is not None}


class VarUttTextDataDecoder(TextDataDecoder):
    """Splits a line into utterances, and decodes each of them as `TextDataDecoder` does.

    The utterances are filled up with "<PAD>": to `max_seq_length` plus the markers if that is
    given, and else to the longest of the line.

    Args:
        split_level: "word" splits an utterance at `delimiter`, and "char" into characters.
        delimiter: What separates tokens. None is any white space.
        sentence_delimiter: What separates utterances.
        bos_token: A marker to put before each utterance.
        eos_token: A marker to put after each utterance.
        max_seq_length: The most tokens to keep of an utterance, not counting the markers.
        max_utterance_cnt: The most utterances to keep of a line.
        token_to_id_map: A lookup table. Without one there are no ids.
        text_tensor_name: The key of the tokens, which have a row for each utterance.
        length_tensor_name: The key of the utterances' lengths.
        text_id_tensor_name: The key of the ids.
        utterance_cnt_tensor_name: The key of the number of utterances.

    Raises:
        ValueError: `split_level` is neither "word" nor "char".

    Example:
        >>> example = tfseq.VarUttTextDataDecoder()("hello ||| how is the soup")
        >>> example["length"].numpy().tolist(), int(example["utterance_cnt"])
        ([1, 4], 2)
    """

    def __init__(
        self,
        split_level: str = "word",
        delimiter: str | None = " ",
        sentence_delimiter: str = "|||",
        bos_token: str | None = None,
        eos_token: str | None = None,
        max_seq_length: int | None = None,
        max_utterance_cnt: int | None = None,
        token_to_id_map: tf.lookup.StaticHashTable | None = None,
        text_tensor_name: str = "text",
        length_tensor_name: str = "length",
        text_id_tensor_name: str = "text_ids",
        utterance_cnt_tensor_name: str = "utterance_cnt",
    ) -> None:
        names = (text_tensor_name, length_tensor_name, text_id_tensor_name)
        super().__init__(
            split_level, delimiter, bos_token, eos_token, max_seq_length, token_to_id_map, *names
        )
        self._sentence_delimiter = sentence_delimiter
        self._max_utterances = max_utterance_cnt
        self.utterance_cnt_tensor_name = utterance_cnt_tensor_name

    def _decode_block(self, lines: tf.Tensor) -> tuple[Block, Flags]:
        return decode_utterances(lines, self._rules, self._sentence_delimiter, self._max_utterances)


class ScalarDataDecoder(Decoder):
    """Reads a number from a string, or converts another number.

    Args:
        dtype: The type of the result.
        data_name: The key of the result. None stands for "data".

    Example:
        >>> decoder = tfseq.ScalarDataDecoder(tf.float32, "score")
        >>> float(decoder("0.5")["score"])
        0.5
    """

    def __init__(self, dtype: tf.DType | str = tf.int32, data_name: str | None = "data") -> None:
        self._dtype = dtype
        self.data_tensor_name = "data" if data_name is None else data_name

    def __call__(self, data: tf.Tensor) -> Tensors:
        """Return the example that a scalar holds."""
        return {self.data_tensor_name: converted(tf.reshape(data, [1]), self._dtype)[0]}

    def list_items(self) -> list[str]:
        return [self.data_tensor_name]


class TFRecordDataDecoder(Decoder):
    """Parses a `tf.train.Example` or `SequenceExample`. The arguments are hparams of a dataset.

    Args:
        feature_original_types: For each feature to read, its stored type, and optionally how it
            is batched and its shape.
        feature_convert_types: For some of those features, the type to convert them to.
        image_options: Which feature holds an encoded image, and the size to give it. It may be a
            list of such dicts.

    Raises:
        HParamsError: A type is unknown, or an option names a feature that is not read.

    Example:
        >>> decoder = tfseq.TFRecordDataDecoder({"label": ["int64", "FixedLenFeature"]})
        >>> examples = tf.data.TFRecordDataset("hparams/sample/train.tfrecord").map(decoder)
        >>> examples.element_spec["label"].dtype
        tf.int64
    """

    def __init__(
        self,
        feature_original_types: Mapping[str, Any],
        feature_convert_types: Mapping[str, Any] | None = None,
        image_options: Mapping[str, Any] | Sequence[Mapping[str, Any]] | None = None,
    ) -> None:
        hparams = {
            "feature_original_types": feature_original_types,
            "feature_convert_types": feature_convert_types or {},
            "image_options": image_options or {},
        }
        self._features = read_features(Section(hparams))

    def __call__(self, data: tf.Tensor) -> Tensors:
        """Return the example that a serialised record holds."""
        block = decode_records(tf.reshape(data, [1]), self._features)
        return finish_record(_first_example(block), self._features)

    def list_items(self) -> list[str]:
        return [feature.name for feature in self._features]


class FeaturesDecoder(TFRecordDataDecoder):
    """The record decoder of a builder, whose features have been read from the hparams already."""

    def __init__(self, features: tuple[Feature, ...]) -> None:
        self._features = features


class Uneven(NamedTuple):
    """The examples of a block, where their shapes differ."""

    values: tf.Tensor  # all of them flattened, end to end
    shapes: tf.Tensor  # a row for each example

    @classmethod
    def from_ragged(cls, ragged: tf.RaggedTensor) -> Uneven:
        """Take each row of a tensor with one ragged axis as an example."""
        step_shape = tf.constant(ragged.values.shape[1:].as_list(), tf.int64)
        step_shapes = tf.tile(step_shape[None], [ragged.nrows(), 1])
        shapes = tf.concat([ragged.row_lengths()[:, None], step_shapes], axis=1)
        shapes.set_shape((None, ragged.values.shape.rank))
        return cls(tf.reshape(ragged.values, [-1]), shapes)


@dataclass(frozen=True)
class TextRules:
    """How a text becomes tokens and ids. The fields are arguments of `TextDataDecoder`."""

    delimiter: str | None
    bos_token: str | None
    eos_token: str | None
    max_seq_length: int | None
    token_to_id_map: tf.lookup.StaticHashTable | None

    @property
    def markers(self) -> int:
        """The number of markers around each text."""
        return bool(self.bos_token) + bool(self.eos_token)


def decode_lines(lines: tf.Tensor, rules: TextRules) -> tuple[Block, Flags]:
    """Decode a vector of lines, and flag those that were cut."""
    tokens, is_truncated = _tokenize(lines, rules)
    block = _text_and_ids(Uneven.from_ragged(tokens), rules)
    block["length"] = tf.cast(tokens.row_lengths(), tf.int32)
    return block, {"max_seq_length": is_truncated}


def decode_utterances(
    lines: tf.Tensor, rules: TextRules, delimiter: str, max_utterances: int | None
) -> tuple[Block, Flags]:
    """Decode a vector of lines that hold several utterances each, and flag those that were cut."""
    all_utterances = _split(lines, delimiter)
    utterances = all_utterances[:, :max_utterances] if max_utterances else all_utterances
    counts = utterances.row_lengths()
    tokens, is_truncated = _tokenize(utterances.values, rules)
    lengths = utterances.with_values(tokens.row_lengths())

    # Pad the utterances of each line to one width.
    if rules.max_seq_length is None:
        widths = tf.maximum(tf.reduce_max(lengths, axis=1), 0)  # a line may have no utterance
    else:
        widths = tf.ones_like(counts) * (rules.max_seq_length + rules.markers)
    missing = tf.repeat(widths, counts) - lengths.values
    padding = tf.fill([tf.reduce_sum(missing)], SpecialTokens.PAD)
    padded = tf.concat([tokens, tf.RaggedTensor.from_row_lengths(padding, missing)], axis=1)

    block = _text_and_ids(Uneven(padded.values, tf.stack([counts, widths], axis=1)), rules)
    block["length"] = Uneven.from_ragged(tf.cast(lengths, tf.int32))
    block["utterance_cnt"] = tf.cast(counts, tf.int32)
    return block, {
        "max_seq_length": tf.reduce_any(utterances.with_values(is_truncated), axis=1),
        "max_utterance_cnt": all_utterances.row_lengths() > counts,
    }


def decode_records(
    records: tf.Tensor, features: Sequence[Feature], labels: tf.Tensor | None = None
) -> Block:
    """Parse a vector of records. An error names a record by its entry in `labels`."""
    return {
        name: Uneven.from_ragged(value) if isinstance(value, tf.RaggedTensor) else value
        for name, value in parse_records(records, features, labels).items()
    }


def finish_record(example: Tensors, features: Sequence[Feature]) -> Tensors:
    """Do what cannot be done to a block of records: decode images and make sparse tensors."""
    for feature in features:
        value = example[feature.name]
        if feature.image:
            value = decode_image(value, feature)
        elif feature.method is not Method.STACKED:
            value.set_shape((None, *feature.shape))
        example[feature.name] = as_sparse(value) if feature.method is Method.SPARSE else value
    return example


def as_sparse(vector: tf.Tensor) -> tf.SparseTensor:
    """Return a sparse tensor that stores every element of a vector, zeros too."""
    shape = tf.shape(vector, tf.int64)
    return tf.SparseTensor(tf.range(shape[0])[:, None], vector, shape)


def _first_example(block: Block) -> Tensors:
    """The example in a block of one."""
    return {
        key: tf.reshape(value.values, value.shapes[0]) if isinstance(value, Uneven) else value[0]
        for key, value in block.items()
    }


def _tokenize(texts: tf.Tensor, rules: TextRules) -> tuple[tf.RaggedTensor, tf.Tensor]:
    """The tokens of each text with their markers, and whether each text was truncated."""
    tokens = _split(texts, rules.delimiter)
    is_truncated = tf.zeros_like(texts, tf.bool)
    if rules.max_seq_length is not None:
        is_truncated = tokens.row_lengths() > rules.max_seq_length
        tokens = tokens[:, : rules.max_seq_length]
    before = [tf.fill([tf.size(texts), 1], rules.bos_token)] if rules.bos_token else []
    after = [tf.fill([tf.size(texts), 1], rules.eos_token)] if rules.eos_token else []
    return tf.concat([*before, tokens, *after], axis=1), is_truncated


def _text_and_ids(text: Uneven, rules: TextRules) -> Block:
    block: Block = {"text": text}
    if rules.token_to_id_map is not None:
        block["text_ids"] = Uneven(rules.token_to_id_map.lookup(text.values), text.shapes)
    return block


def _split(texts: tf.Tensor, delimiter: str | None) -> tf.RaggedTensor:
    """Split as the planned route does, which leaves out empty pieces."""
    if delimiter == "":
        return tf.strings.unicode_split(texts, "UTF-8")
    if delimiter is None:
        texts = tf.strings.regex_replace(texts, _ANY_SPACE, " ")
    pieces = tf.strings.split(texts, delimiter or " ")
    return tf.ragged.boolean_mask(pieces, pieces.with_values(tf.strings.length(pieces.values) > 0))
