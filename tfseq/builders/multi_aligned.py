"""The general builder."""

from collections.abc import Sequence
from typing import Any, cast

from tfseq.builders.base import Builder
from tfseq.builders.defaults import bucket_defaults, top_level_defaults
from tfseq.corpus.columns import Source
from tfseq.errors import quoted
from tfseq.hparams.container import HParams, HParamsLike, merge
from tfseq.hparams.section import Section, is_integer
from tfseq.sources import aligned_datasets, read_sources
from tfseq.sources.scalars.numbers import ScalarSource
from tfseq.sources.text import TextSources, is_text
from tfseq.sources.text.embedding import Embedding
from tfseq.sources.text.source import TextSource
from tfseq.tf import record_codec
from tfseq.tf.vocab import Vocab


class MultiAlignedData(Builder):
    """Any number of datasets, aligned by key where they have keys, and otherwise by position.

    >>> data = MultiAlignedData({"datasets": [
    ...     {"files": "reviews.txt", "vocab_file": "vocab.txt", "data_name": "review"},
    ...     {"files": "stars.txt", "data_type": "int", "data_name": "stars"},
    ... ]})
    >>> model.fit(data.for_keras("review_text_ids", "stars"))

    Members take a dataset's name or index, and give None where they do not apply to it.
    """

    @staticmethod
    def default_hparams() -> dict[str, Any]:
        """Every top-level key with its default."""
        return top_level_defaults("multi_aligned_data") | bucket_defaults() | {"datasets": []}

    @staticmethod
    def make_vocab(hparams: Sequence[HParamsLike]) -> list[Vocab | None]:
        """The vocabulary of each entry of `datasets`."""
        datasets = _sections(hparams)
        texts = TextSources(datasets, Vocab)
        return [texts.vocab(i) if is_text(d) else None for i, d in enumerate(datasets)]

    @staticmethod
    def make_embedding(
        hparams: Sequence[HParamsLike], vocabs: Sequence[Vocab | None]
    ) -> list[Embedding | None]:
        """The embedding of each entry of `datasets`."""
        datasets = _sections(hparams)
        texts = TextSources(datasets, Vocab)
        return [
            texts.embedding(i, vocabs[i]) if is_text(d) else None for i, d in enumerate(datasets)
        ]

    def vocab(self, name_or_id: str | int) -> Vocab | None:
        """A text dataset's vocabulary."""
        text = self._text(name_or_id)
        return cast(Vocab, text.vocab) if text else None

    def embedding_init_value(self, name_or_id: str | int) -> Embedding | None:
        """A text dataset's embedding; its matrix is `word_vecs`."""
        text = self._text(name_or_id)
        return text.embedding if text else None

    def text_name(self, name_or_id: str | int) -> str | None:
        """The batch key of a text dataset's tokens."""
        return self._text_key(name_or_id, "text")

    def text_id_name(self, name_or_id: str | int) -> str | None:
        """The batch key of a text dataset's ids."""
        return self._text_key(name_or_id, "text_ids")

    def length_name(self, name_or_id: str | int) -> str | None:
        """The batch key of a text dataset's lengths."""
        return self._text_key(name_or_id, "length")

    def utterance_cnt_name(self, name_or_id: str | int) -> str | None:
        """The batch key of a text dataset's utterance counts."""
        text = self._text(name_or_id)
        return text.key("utterance_cnt") if text and text.is_nested else None

    def data_name(self, name_or_id: str | int) -> str | None:
        """The batch key of a scalar dataset."""
        source = self._source(name_or_id)
        return source.name if isinstance(source, ScalarSource) else None

    def _make_sources(self, hparams: Section) -> Sequence[Source]:
        datasets = aligned_datasets(hparams)
        self._hparams.datasets = [HParams(dataset.values, None) for dataset in datasets]
        return read_sources(datasets, Vocab, record_codec)

    def _bucket_by(self, sources: Sequence[Source]) -> list[str]:
        texts = [source.name for source in sources if isinstance(source, TextSource)]
        return (texts or super()._bucket_by(sources))[:1]

    def _source(self, name_or_id: str | int) -> Source:
        names = [source.name for source in self.route.sources]
        if name_or_id in names:
            return self.route.sources[names.index(str(name_or_id))]
        if is_integer(name_or_id, -len(names)) and int(name_or_id) < len(names):
            return self.route.sources[int(name_or_id)]
        raise ValueError(f"Dataset {quoted(name_or_id)} not found; the names are {names}")

    def _text(self, name_or_id: str | int) -> TextSource | None:
        source = self._source(name_or_id)
        return source if isinstance(source, TextSource) else None

    def _text_key(self, name_or_id: str | int, suffix: str) -> str | None:
        text = self._text(name_or_id)
        return text.key(suffix) if text else None


def _sections(datasets: Sequence[HParamsLike]) -> list[Section]:
    return aligned_datasets(Section(merge({"datasets": datasets}, {"datasets": []})))
