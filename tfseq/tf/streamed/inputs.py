"""How the streamed route reads, decodes and measures each type of source."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, cast

import tensorflow as tf

from tfseq.corpus.columns import Source
from tfseq.corpus.records import Method
from tfseq.errors import quoted
from tfseq.sources.records import RecordSource
from tfseq.sources.scalars.numbers import ScalarSource
from tfseq.sources.text.embedding import Embedding
from tfseq.sources.text.source import TextSource
from tfseq.tf.graph import no_autograph
from tfseq.tf.streamed import decoders, readers
from tfseq.tf.streamed.decoders import Block, Flags, Tensors
from tfseq.tf.vocab import Vocab
from tfseq.warning_log import warn


@dataclass
class StreamedInput(ABC):
    """One dataset on the streamed route. It belongs to the graph in which it was made.

    Its blocks and examples have the decoder's keys, which do not have the prefix yet.
    """

    source: Source
    decoder: decoders.Decoder  # for transformations to look at
    prefix: str
    shard: tuple[int, int] | None = None  # (i, k) keeps every k-th example, from the i-th on
    ragged_keys: tuple[str, ...] = ()  # the keys that a batch holds as ragged tensors
    is_slow_to_finish: bool = False  # True if `finish` has enough work to gain from threads
    warn: Callable[[str], None] = warn  # for what is found while the files are read

    @abstractmethod
    def raw_blocks(self) -> tf.data.Dataset:
        """Return a dataset of what `decode` takes, in blocks of any size."""

    @abstractmethod
    def decode(self, raw_block: tf.Tensor) -> tuple[Block, Flags]:
        """Decode many examples at once, and flag those that were cut."""

    def finish(self, example: Tensors) -> Tensors:
        """Do the part of decoding that takes one example at a time."""
        return example

    def length(self, example: Tensors) -> tf.Tensor | None:
        """Return the length that filters and buckets go by, or None if examples have none."""
        return None

    def data_spec(self) -> DataSpec:
        """Return the second argument of the dataset's transformations."""
        undecoded = self.raw_blocks().map(no_autograph(lambda values, *_: values)).unbatch()
        vocab = getattr(self.source, "vocab", None)
        embedding = getattr(self.source, "embedding", None)
        return DataSpec(undecoded, self.decoder, self.prefix or None, vocab, embedding)


class TextInput(StreamedInput):
    """Lines of tokens, or of several utterances."""

    source: TextSource

    def __init__(self, source: TextSource) -> None:
        self._rules = decoders.TextRules(
            delimiter=source.splitting.delimiter,
            bos_token=source.vocab.bos_token if source.adds_bos else None,
            eos_token=source.vocab.eos_token if source.adds_eos else None,
            max_seq_length=source.truncate_at,
            token_to_id_map=cast(Vocab, source.vocab).token_to_id_map,
        )
        decoder = decoders.TextDataDecoder(**vars(self._rules))
        if source.splitting.utterance_delimiter is not None:
            decoder = decoders.VarUttTextDataDecoder(
                sentence_delimiter=source.splitting.utterance_delimiter,
                max_utterance_cnt=source.max_utterances,
                **vars(self._rules),
            )
        super().__init__(source, decoder, source.name)

    def raw_blocks(self) -> tf.data.Dataset:
        lines = readers.read_lines(self.source.files, self.source.max_line_bytes)
        return lines.map(no_autograph(lambda lines, *_: lines))

    def decode(self, raw_block: tf.Tensor) -> tuple[Block, Flags]:
        delimiter = self.source.splitting.utterance_delimiter
        if delimiter is None:
            return decoders.decode_lines(raw_block, self._rules)
        limit = self.source.max_utterances
        return decoders.decode_utterances(raw_block, self._rules, delimiter, limit)

    def length(self, example: Tensors) -> tf.Tensor:
        length = example["length"]
        return tf.maximum(tf.reduce_max(length), 0) if self.source.is_nested else length


class ScalarInput(StreamedInput):
    """A number on each line."""

    source: ScalarSource

    def __init__(self, source: ScalarSource) -> None:
        # In a batch the number's key is the dataset's name either way. Only the keys that
        # transformations see and add differ.
        prefix = source.name if source.name_is_prefix else ""
        self._key = "" if source.name_is_prefix else source.name
        super().__init__(source, decoders.ScalarDataDecoder(source.dtype, self._key), prefix)

    def raw_blocks(self) -> tf.data.Dataset:
        lines = readers.read_lines(self.source.files, self.source.max_line_bytes)
        if self.source.dtype == "float32" and self.source.on_non_finite is None:
            lines = readers.noticing_non_finite(lines, self._warn_of_non_finite)
        return readers.parse_numbers(lines, self.source.dtype)

    def _warn_of_non_finite(self, place: str) -> None:
        hparam = self.source.hparam_path("on_non_finite")
        self.warn(
            f"{place}: the value is NaN or infinite, and later ones may be too. Set '{hparam}' to "
            "'keep' if they are meant; on the planned route, 'skip' leaves them out."
        )

    def decode(self, raw_block: tf.Tensor) -> tuple[Block, Flags]:
        return {self._key: raw_block}, {}


class RecordInput(StreamedInput):
    """TFRecord files of `tf.train.Example`."""

    source: RecordSource

    def __init__(self, source: RecordSource) -> None:
        features = source.features
        super().__init__(source, decoders.FeaturesDecoder(features), source.name, source.shard)
        self.ragged_keys = tuple(f.name for f in features if f.method is Method.RAGGED)
        self.is_slow_to_finish = any(feature.image for feature in features)

    def raw_blocks(self) -> tf.data.Dataset:
        return readers.read_records(self.source.files)

    def decode(self, raw_block: tuple[tf.Tensor, tf.Tensor]) -> tuple[Block, Flags]:
        records, labels = raw_block
        return decoders.decode_records(records, self.source.features, labels), {}

    def finish(self, example: Tensors) -> Tensors:
        return decoders.finish_record(example, self.source.features)

    def length(self, example: Tensors) -> tf.Tensor | None:
        lengths = [tf.shape(example[name])[0] for name in self.source.measured]
        return tf.reduce_max(lengths) if lengths else None


# The types of source that can be streamed. Each input takes a source of its own type.
INPUTS: dict[type[Source], Callable[[Any], StreamedInput]] = {
    TextSource: TextInput,
    ScalarSource: ScalarInput,
    RecordSource: RecordInput,
}


@dataclass(frozen=True)
class DataSpec:
    """The description of its dataset that a function in `other_transformations` is called with."""

    dataset: tf.data.Dataset  # the undecoded lines or records
    decoder: decoders.Decoder
    name_prefix: str | None
    vocab: Vocab | None = None
    embedding: Embedding | None = None
    dataset_size: int | None = None  # always None, since it is not known beforehand


def warn_of_doubled_markers(source: TextSource) -> None:
    """Warn if the first lines already hold the markers that are put around them."""
    delimiter = source.splitting.delimiter
    if delimiter == "":  # single characters spell no marker
        return
    lines = readers.first_lines(source.files)
    texts = [[word for word in line.split(delimiter) if word] for line in lines]
    sides = (
        ("bos_token", "start", source.adds_bos, source.vocab.bos_token, 0),
        ("eos_token", "end", source.adds_eos, source.vocab.eos_token, -1),
    )
    for key, verb, is_added, token, place in sides:
        if is_added and any(words[place] == token for words in texts if words):
            warn(
                f"Texts of {source} already {verb} with {quoted(token)}, and get it a second "
                f"time. Remove it from them, or set {source.processing.name(key)} to ''."
            )


def ragged_batch_keys(inputs: Sequence[StreamedInput]) -> set[str]:
    """Return the keys, with their prefixes, that a batch holds as ragged tensors."""
    return {input_.source.key(key) for input_ in inputs for key in input_.ragged_keys}


def raw_block_size(raw_block: tf.Tensor | tuple[tf.Tensor, ...]) -> tf.Tensor:
    """Return the number of examples in an element of `StreamedInput.raw_blocks`."""
    return tf.size(tf.nest.flatten(raw_block)[0], tf.int64)
