"""What the streamed route needs to know of each type of source."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any

import tensorflow as tf

from tfseq.corpus.columns import Source
from tfseq.corpus.records import Method
from tfseq.sources.records import RecordSource
from tfseq.sources.scalars.numbers import ScalarSource
from tfseq.sources.text.source import TextSource
from tfseq.tf.graph import no_autograph
from tfseq.tf.streamed import decoders, readers


@dataclass(frozen=True)
class DataSpec:
    """What a transformation is told of its dataset. Its size is not known beforehand."""

    dataset: Any  # the undecoded lines or records
    decoder: Any
    name_prefix: str | None
    vocab: Any = None
    embedding: Any = None
    dataset_size: int | None = None


@dataclass
class StreamedInput(ABC):
    """One dataset on the streamed route. Keys are the decoder's, before any prefix."""

    source: Source
    decoder: decoders.Decoder
    prefix: str
    shard: tuple[int, int] | None = None
    fixed_widths: dict[str, int] = field(default_factory=dict)
    ragged_keys: tuple[str, ...] = ()
    is_slow_to_finish: bool = False

    @abstractmethod
    def blocks(self) -> Any:
        """A dataset of what the decoder takes, in blocks of any size."""

    def length(self, example: dict[str, Any]) -> Any:
        """The example's length, or None if it has none."""
        return None

    def spec(self) -> DataSpec:
        """The second argument of its transformations."""
        elements = self.blocks().map(no_autograph(lambda first, *_: first)).unbatch()
        vocab, embedding = (getattr(self.source, name, None) for name in ("vocab", "embedding"))
        return DataSpec(elements, self.decoder, self.prefix or None, vocab, embedding)


class TextInput(StreamedInput):
    source: TextSource

    def __init__(self, source: TextSource) -> None:
        vocab: Any = source.vocab
        options: dict[str, Any] = {
            "delimiter": source.splitting.delimiter,
            "bos_token": vocab.bos_token if source.adds_bos else None,
            "eos_token": vocab.eos_token if source.adds_eos else None,
            "max_seq_length": source.truncate_at,
            "token_to_id_map": vocab.token_to_id_map,
        }
        decoder = decoders.TextDataDecoder(**options)
        if source.splitting.utterance_delimiter is not None:
            decoder = decoders.VarUttTextDataDecoder(
                sentence_delimiter=source.splitting.utterance_delimiter,
                max_utterance_cnt=source.max_utterances,
                **options,
            )
        super().__init__(source, decoder, source.name)
        if source.fixed_width is not None:
            self.fixed_widths = dict.fromkeys(("text", "text_ids"), source.fixed_width)

    def blocks(self) -> Any:
        lines = readers.read_lines(self.source.files, self.source.max_line_bytes)
        return lines.map(no_autograph(lambda lines, *_: lines))

    def length(self, example: dict[str, Any]) -> Any:
        length = example["length"]
        return tf.maximum(tf.reduce_max(length), 0) if self.source.is_nested else length


class ScalarInput(StreamedInput):
    source: ScalarSource

    def __init__(self, source: ScalarSource) -> None:
        prefix, key = (source.name, "") if source.name_is_prefix else ("", source.name)
        super().__init__(source, decoders.ScalarDataDecoder(source.dtype, key), prefix)

    def blocks(self) -> Any:
        lines = readers.read_lines(self.source.files, self.source.max_line_bytes)
        return lines.map(
            no_autograph(lambda *block: readers.parse_numbers(self.source.dtype, *block))
        )


class RecordInput(StreamedInput):
    source: RecordSource

    def __init__(self, source: RecordSource) -> None:
        super().__init__(
            source,
            decoders.TFRecordDataDecoder._of(source.features),
            source.name,
            shard=source.shard,
            ragged_keys=tuple(f.name for f in source.features if f.method is Method.RAGGED),
            is_slow_to_finish=any(feature.image for feature in source.features),
        )

    def blocks(self) -> Any:
        return readers.read_records(self.source.files)

    def length(self, example: dict[str, Any]) -> Any:
        lengths = [tf.shape(example[name])[0] for name in self.source.measured]
        return tf.reduce_max(lengths) if lengths else None


INPUTS: dict[type, Any] = {
    TextSource: TextInput,
    ScalarSource: ScalarInput,
    RecordSource: RecordInput,
}
