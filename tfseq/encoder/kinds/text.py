"""Texts, which are split, marked and cut by the code that reads a corpus."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, cast

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from tfseq.arrays import offsets_of
from tfseq.corpus.columns import Column, Source
from tfseq.corpus.text import TextColumn
from tfseq.encoder.batch import BatchForm
from tfseq.encoder.inputs import Description, Input, changed_keys
from tfseq.encoder.quick_pattern import QuickPattern
from tfseq.errors import HParamsError, quoted
from tfseq.hparams.section import Section
from tfseq.io.files import File, absolute_path
from tfseq.sources.dataset_keys import Defaults
from tfseq.sources.tables import origin_defaults
from tfseq.sources.tables.cells import Cells
from tfseq.sources.tables.origins import Arrays, Listed
from tfseq.sources.text import aligned_text_defaults
from tfseq.sources.text.source import TextSource
from tfseq.sources.text.splitting import strip_separators, tokenise
from tfseq.sources.text.tokenizers import ByteTokenizer
from tfseq.tf.vocab import Vocab

if TYPE_CHECKING:
    import tensorflow as tf

# Of the keys that say where a corpus's texts are, only these bear on other texts.
_KEPT_ORIGIN_KEYS = ("data_name", "aligned_with")
_UNUSED_KEYS = ("embedding_init", "embedding_init_share_with", "min_seq_length")
# These stand in a description for the paths, which `write_files` gives.
_VOCAB_KEYS = ("vocab_file", "tokenizer")


class TextInput(Input):
    """Takes strings."""

    kind = "text"
    data_types: ClassVar[tuple[str, ...]] = ("text",)
    can_decode = True
    source_class: ClassVar[type[TextSource]] = TextSource  # a subclass names its own
    source: TextSource

    def __init__(self, source: Source, description: Description) -> None:
        super().__init__(source, description)
        no_texts = pa.array([], pa.large_string())
        origin = Listed(values=no_texts, name=self.name, data_type="text", on_null="error")
        self.source = replace(self.source, origin=origin, files=(), embedding=None)
        processing = self.source.processing  # a dataset's hparams, which may list its texts
        without_texts = replace(processing, values={**processing.values, "values": []})
        self.source = replace(self.source, processing=without_texts)
        drops = source.discard_over is not None
        self.cuts_instead_of_dropping = drops or "cut_at" in description.facts
        if "cut_at" in description.facts:
            cut_at = Section({"max_seq_length": description.facts["cut_at"]}, source.hparam)
            limit = cut_at.integer("max_seq_length", 0)
            self.source = replace(self.source, truncate_at=limit, discard_over=None)
        self._fills_utterances = self.source.truncate_at is not None
        if self.source.discard_over is not None:
            limits = (self.source.discard_over - self.source.markers, self.source.truncate_at)
            limit = min(each for each in limits if each is not None)
            self.source = replace(self.source, truncate_at=limit, discard_over=None)
        pattern = self.source.splitting.pattern
        self._pattern = QuickPattern(pattern) if pattern else None
        self._splitting = replace(self.source.splitting, pattern=None)  # `_pattern` does that step
        self._vocab_path = absolute_path(self.vocab.filename)

    @property
    def vocab(self) -> Vocab:
        return cast(Vocab, self.source.vocab)

    @classmethod
    def describe(cls, column: Column, dataset: Section) -> Description | None:
        if not isinstance(column.source, TextSource) or type(column.source) is not cls.source_class:
            return None
        return cls.describe_text(column.source, dataset, aligned_text_defaults())

    @staticmethod
    def describe_text(source: TextSource, dataset: Section, defaults: Defaults) -> Description:
        """Describe any kind of text, given the defaults of its data type, which this changes."""
        for key in (*origin_defaults(), *_UNUSED_KEYS, "preprocess"):
            if key not in _KEPT_ORIGIN_KEYS:
                defaults.pop(key, None)
        hparams: dict[str, Any] = changed_keys(dataset.values, defaults) | {"values": []}
        for shared in ("vocab", "processing"):
            if dataset.values.get(f"{shared}_share"):  # as a pair's target spells it
                hparams[f"{shared}_share_with"] = 0
        for key in _VOCAB_KEYS:
            hparams.pop(key, None)
        if "vocab_share_with" not in hparams:
            tokenizer = source.vocab.tokenizer
            key = "vocab_file" if tokenizer is None else "tokenizer"
            hparams[key] = "bytes" if isinstance(tokenizer, ByteTokenizer) else None
        # Evaluation mode may have set a limit that the dataset's own hparams do not show.
        is_cut = source.cuts_instead_of_dropping
        return Description(hparams, {"cut_at": source.truncate_at} if is_cut else {})

    def column(self, values: Sequence[Any]) -> Column:
        cells = self.cells(values)
        if self.vocab.tokenizer is None:
            return self._without_filling(self._column_of_words(cells))
        if self.source.refuses_unknown:
            self._refuse_unknown(self.source.encode(cells), self.vocab.unk_token_id, None)
        return self._without_filling(self.source.column_of_block(cells))

    def write_files(self, folder: Path) -> dict[str, Path]:
        hparams, tokenizer = self.description.hparams, self.source.vocab.tokenizer
        if "vocab_file" in hparams:
            (folder / "vocab.txt").write_bytes(b"".join(File.named(self._vocab_path).chunks()))
            return {"vocab_file": folder / "vocab.txt"}
        if tokenizer is not None and hparams.get("tokenizer", "bytes") != "bytes":
            return {"tokenizer": Path(tokenizer.save_to(folder))}
        return {}

    def has_files_of(self, other: Input) -> bool:
        if not isinstance(other, TextInput):
            return False
        own, others = self.source, other.source
        same_markers = (own.opening, own.closing) == (others.opening, others.closing)
        versions = {each.vocab.tokenizer and each.vocab.tokenizer.version for each in (own, others)}
        return same_markers and len(versions) == 1 and own.vocab.words() == others.vocab.words()

    def decode(self, ids: npt.ArrayLike, stop_at_eos: bool) -> Any:
        return self.source.vocab.decode(ids, stop_at_eos)

    def in_graph(self, values: tf.Tensor, form: BatchForm) -> dict[str, tf.Tensor]:
        from tfseq.tf.text_ops import text_keys

        source = self.source
        if type(source) is not TextSource:
            return super().in_graph(values, form)
        is_beyond_graph = {
            "tokenizer": not isinstance(source.vocab.tokenizer, ByteTokenizer | None),
            "preprocess": self.preprocess is not None,
            "unicode_normalization": source.splitting.unicode_form is not None,
            "variable_utterance": source.is_nested,
        }
        for key, is_beyond in is_beyond_graph.items():
            if is_beyond:
                raise HParamsError(
                    f"in_graph cannot follow the '{key}' of {quoted(self.name)} with TensorFlow's "
                    "ops. Call the encoder itself, and give the model its arrays."
                )
        return text_keys(source, values, source.name in form.left_padded, form.shares_rows)

    def _column_of_words(self, cells: Cells) -> TextColumn:
        block = tokenise(cells, self._splitting)
        words, lengths = strip_separators(block.tokens, self._splitting), block.lengths
        if self._pattern is not None:
            words, lengths = self._pattern.cut(words, lengths)
        # Arrow would hash the whole vocabulary at each call.
        id_of = self.source.vocab.token_to_id_map_py
        ids = np.array([id_of[word.decode()] for word in words.to_pylist()], np.int32)
        arrays = {"ids": ids, "lengths": lengths}
        if block.utterances is not None:
            arrays["utterances"] = block.utterances
        self._refuse_unknown(arrays, id_of.unknown, words)
        # Each token is a word of its own, since a few texts are not worth a dictionary.
        arrays |= {"codes": np.arange(len(words), dtype=np.int32), "is_null": np.zeros(0, bool)}
        return self.source.column_of(arrays, words)

    def _refuse_unknown(self, arrays: Arrays, unknown: int | None, words: pa.Array | None) -> None:
        if not self.source.refuses_unknown or unknown is None or unknown not in arrays["ids"]:
            return
        token = int((arrays["ids"] == unknown).argmax())
        index = np.searchsorted(offsets_of(arrays["lengths"]), token, "right") - 1
        if self.source.is_nested:  # so far it is the number of an utterance
            index = np.searchsorted(offsets_of(arrays["utterances"]), index, "right") - 1
        what = "some of the text" if words is None else quoted(words[token].as_py().decode())
        raise self.error(int(index), f"{what} is not in the vocabulary, and 'unk_token' is ''")

    def _without_filling(self, column: TextColumn) -> TextColumn:
        """Truncating fills utterances up to the limit, which discarding did not do in training."""
        if column.utterances is None or self._fills_utterances:
            return column
        assert column.lengths is not None
        utterances = replace(column.utterances, filled_lengths=column.lengths)
        return replace(column, utterances=utterances, fixed_width=self.source.fixed_width)
