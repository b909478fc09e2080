"""The builders for one text, a pair of texts, and numbers."""

from collections.abc import Mapping, Sequence
from typing import Any, cast

from tfseq.arrays import Array
from tfseq.builders.base import Builder
from tfseq.builders.defaults import bucket_defaults, top_level_defaults
from tfseq.corpus.columns import Source
from tfseq.hparams.container import HParamsLike, merge
from tfseq.hparams.section import Section
from tfseq.sources import read_sources
from tfseq.sources.scalars import scalar_defaults, scalar_source
from tfseq.sources.text import TextSources, source_defaults, target_defaults, text_defaults
from tfseq.sources.text.embedding import Embedding
from tfseq.sources.text.source import TextSource
from tfseq.tf import record_codec
from tfseq.tf.vocab import Vocab


def _key_name(index: int, suffix: str) -> property:
    def get(builder: "_TextBuilder") -> str:
        text = builder._text(index)
        if suffix == "utterance_cnt" and not text.is_nested:
            raise ValueError(f"There is no {suffix} without '{text.hparam}.variable_utterance'")
        return text.key(suffix)

    return property(get, doc=f"The dataset's batch key for `{suffix}`.")


class _TextBuilder(Builder):
    def _text(self, index: int) -> TextSource:
        return cast(TextSource, self.route.sources[index])

    def _vocab(self, index: int) -> Vocab:
        return cast(Vocab, self._text(index).vocab)

    def _word_vecs(self, index: int) -> Array | None:
        embedding = self._text(index).embedding
        return None if embedding is None else embedding.word_vecs


class MonoTextData(_TextBuilder):
    """One text, a line an example.

    >>> data = MonoTextData({"dataset": {"files": "train.txt", "vocab_file": "vocab.txt"}})
    >>> data.list_items()
    ['text', 'text_ids', 'length']
    """

    text_name = _key_name(0, "text")
    text_id_name = _key_name(0, "text_ids")
    length_name = _key_name(0, "length")
    utterance_cnt_name = _key_name(0, "utterance_cnt")

    @staticmethod
    def default_hparams() -> dict[str, Any]:
        """Every key with its default."""
        own = {"dataset": text_defaults()}
        return top_level_defaults("mono_text_data") | bucket_defaults() | own

    @staticmethod
    def make_vocab(hparams: HParamsLike) -> Vocab:
        """The vocabulary of a `dataset` dict."""
        return TextSources([Section(merge(hparams, text_defaults()))], Vocab).vocab(0)

    @staticmethod
    def make_embedding(
        emb_hparams: HParamsLike, token_to_id_map: Mapping[str, int]
    ) -> Embedding | None:
        """The embedding of a `dataset` dict or of its `embedding_init`; None without a file."""
        own = emb_hparams.get("embedding_init", emb_hparams)
        return Embedding(token_to_id_map, own) if own.get("file") else None

    @property
    def vocab(self) -> Vocab:
        """The vocabulary."""
        return self._vocab(0)

    @property
    def embedding_init_value(self) -> Array | None:
        """The embedding matrix, if `embedding_init` names a file."""
        return self._word_vecs(0)

    def _make_sources(self, hparams: Section) -> Sequence[Source]:
        return read_sources([hparams.child("dataset")], Vocab, record_codec)


class PairedTextData(_TextBuilder):
    """Source and target text, aligned by line.

    >>> data = PairedTextData({
    ...     "source_dataset": {"files": "train.de", "vocab_file": "vocab.de"},
    ...     "target_dataset": {"files": "train.en", "vocab_file": "vocab.en"},
    ... })
    >>> inputs = ("source_text_ids", "target_input_ids")
    >>> model.fit(data.for_keras(inputs, "target_label_ids", "target_label_weights"))
    """

    source_text_name = _key_name(0, "text")
    source_text_id_name = _key_name(0, "text_ids")
    source_length_name = _key_name(0, "length")
    source_utterance_cnt_name = _key_name(0, "utterance_cnt")
    target_text_name = _key_name(1, "text")
    target_text_id_name = _key_name(1, "text_ids")
    target_length_name = _key_name(1, "length")
    target_utterance_cnt_name = _key_name(1, "utterance_cnt")
    text_name = "text"
    text_id_name = "text_ids"
    length_name = "length"
    utterance_cnt_name = "utterance_cnt"

    @staticmethod
    def default_hparams() -> dict[str, Any]:
        """Every key with its default."""
        sides = {
            "source_dataset": source_defaults(),
            "target_dataset": target_defaults(),
        }
        return top_level_defaults("paired_text_data") | bucket_defaults() | sides

    @staticmethod
    def make_vocab(src_hparams: HParamsLike, tgt_hparams: HParamsLike) -> tuple[Vocab, Vocab]:
        """The vocabularies of a `source_dataset` and a `target_dataset` dict."""
        given = {"source_dataset": src_hparams, "target_dataset": tgt_hparams}
        hparams = Section(merge(given, PairedTextData.default_hparams()))
        texts = TextSources([hparams.child(side) for side in given], Vocab)
        return texts.vocab(0), texts.vocab(1)

    @staticmethod
    def make_embedding(
        src_emb_hparams: HParamsLike,
        src_token_to_id_map: Mapping[str, int],
        tgt_emb_hparams: HParamsLike | None = None,
        tgt_token_to_id_map: Mapping[str, int] | None = None,
        emb_init_share: bool = False,
    ) -> tuple[Embedding | None, Embedding | None]:
        """Each side's embedding, as `MonoTextData.make_embedding` makes it."""
        source = MonoTextData.make_embedding(src_emb_hparams, src_token_to_id_map)
        if emb_init_share:
            return source, source
        if tgt_emb_hparams is None or tgt_token_to_id_map is None:
            return source, None
        return source, MonoTextData.make_embedding(tgt_emb_hparams, tgt_token_to_id_map)

    @property
    def vocab(self) -> tuple[Vocab, Vocab]:
        """The source's and the target's vocabulary."""
        return self.source_vocab, self.target_vocab

    @property
    def source_vocab(self) -> Vocab:
        """The source's vocabulary."""
        return self._vocab(0)

    @property
    def target_vocab(self) -> Vocab:
        """The target's vocabulary."""
        return self._vocab(1)

    def embedding_init_value(self) -> tuple[Array | None, Array | None]:
        """The source's and the target's embedding matrix."""
        return self.source_embedding_init_value, self.target_embedding_init_value

    @property
    def source_embedding_init_value(self) -> Array | None:
        """The source's embedding matrix, if it has one."""
        return self._word_vecs(0)

    @property
    def target_embedding_init_value(self) -> Array | None:
        """The target's embedding matrix, if it has one."""
        return self._word_vecs(1)

    def _make_sources(self, hparams: Section) -> Sequence[Source]:
        sides = [hparams.child("source_dataset"), hparams.child("target_dataset")]
        return read_sources(sides, Vocab, record_codec)


class ScalarData(Builder):
    """One number, or with the data_type "label" one class name, an example.

    >>> ScalarData({"dataset": {"files": "labels.txt", "data_name": "label"}}).list_items()
    ['label']
    """

    @staticmethod
    def default_hparams() -> dict[str, Any]:
        """Every key with its default."""
        return top_level_defaults("scalar_data") | {"dataset": scalar_defaults()}

    @property
    def data_name(self) -> str:
        """The batch key."""
        return self.route.sources[0].name

    def _make_sources(self, hparams: Section) -> Sequence[Source]:
        return [scalar_source(hparams.child("dataset"), name_is_prefix=False)]
