"""The general builder."""

from collections.abc import Sequence
from typing import Any, cast

from tfseq.builders.base import Builder
from tfseq.builders.defaults import bucket_defaults, top_level_defaults
from tfseq.corpus.arrays import ArraySource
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
    """Batches of any number of datasets, aligned by key if they have keys, or else by position.

    Args:
        hparams: The keys that differ from `default_hparams()`. Each entry of `datasets` describes
            a dataset of some `data_type`, and its `data_name` goes before its batch keys.

    Raises:
        HParamsError: A key is unknown, has a bad value or contradicts another.
        DataError: A file is missing or unreadable, or the datasets do not match.

    Example:
        >>> review = {"values": ["good soup"], "vocab_file": "hparams/sample/vocab.en"}
        >>> stars = {"values": [5], "data_type": "int", "data_name": "stars"}
        >>> data = tfseq.MultiAlignedData({"datasets": [review | {"data_name": "review"}, stars]})
        >>> data.list_items()
        ['review_text', 'review_text_ids', 'review_length', 'stars']
        >>> data.text_id_name("review"), data.text_id_name("stars")
        ('review_text_ids', None)
    """

    @staticmethod
    def default_hparams() -> dict[str, Any]:
        """Return a new dict of every top-level key with its default."""
        return top_level_defaults("multi_aligned_data") | bucket_defaults() | {"datasets": []}

    @staticmethod
    def make_vocab(hparams: Sequence[HParamsLike]) -> list[Vocab | None]:
        """Read the datasets' vocabularies, without reading their texts.

        Args:
            hparams: A list such as the hparam `datasets`.

        Returns:
            A vocabulary for each entry, or None for one that is no text.

        Raises:
            HParamsError: A key is unknown, has a bad value or contradicts another.
            DataError: A file is missing or unreadable.

        Example:
            >>> datasets = [{"vocab_file": "hparams/sample/vocab.en"}, {"data_type": "int"}]
            >>> vocab, none = tfseq.MultiAlignedData.make_vocab(datasets)
            >>> vocab.size, none
            (19, None)
        """
        datasets = _sections(hparams)
        texts = TextSources(datasets, Vocab)
        return [
            texts.vocab(index) if is_text(dataset) else None
            for index, dataset in enumerate(datasets)
        ]

    @staticmethod
    def make_embedding(
        hparams: Sequence[HParamsLike], vocabs: Sequence[Vocab | None]
    ) -> list[Embedding | None]:
        """Read the initial values of the datasets' embeddings.

        Args:
            hparams: A list such as the hparam `datasets`.
            vocabs: What `make_vocab` gave for it.

        Returns:
            An embedding for each entry, or None for one that names no file of word vectors.

        Raises:
            HParamsError: A key is unknown, has a bad value or contradicts another.
            DataError: A file is missing or unreadable.

        Example:
            >>> datasets = [{"vocab_file": "hparams/sample/vocab.en"}]
            >>> vocabs = tfseq.MultiAlignedData.make_vocab(datasets)
            >>> tfseq.MultiAlignedData.make_embedding(datasets, vocabs)
            [None]
        """
        datasets = _sections(hparams)
        texts = TextSources(datasets, Vocab)
        return [
            texts.embedding(index, vocabs[index]) if is_text(dataset) else None
            for index, dataset in enumerate(datasets)
        ]

    def vocab(self, name_or_id: str | int) -> Vocab | None:
        """Return a text dataset's vocabulary.

        Args:
            name_or_id: The dataset's `data_name` or index. If it is no text, the result is None.

        Raises:
            ValueError: There is no such dataset.

        Example:
            >>> tfseq.build("hparams/classification.yaml").vocab("sentence").size
            19
        """
        text = self._text(name_or_id)
        return cast(Vocab, text.vocab) if text else None

    def embedding_init_value(self, name_or_id: str | int) -> Embedding | None:
        """Return a text dataset's embedding, whose matrix is `word_vecs`.

        Args:
            name_or_id: The dataset's `data_name` or index. If it has none, the result is None.

        Raises:
            ValueError: There is no such dataset.

        Example:
            >>> tfseq.build("hparams/classification.yaml").embedding_init_value("sentence") is None
            True
        """
        text = self._text(name_or_id)
        return text.embedding if text else None

    def text_name(self, name_or_id: str | int) -> str | None:
        """Return the batch key of a text dataset's tokens.

        Args:
            name_or_id: The dataset's `data_name` or index. If it is no text, the result is None.

        Raises:
            ValueError: There is no such dataset.

        Example:
            >>> tfseq.build("hparams/classification.yaml").text_name(0)
            'sentence_text'
        """
        return self._text_key(name_or_id, "text")

    def text_id_name(self, name_or_id: str | int) -> str | None:
        """Return the batch key of a text dataset's ids.

        Args:
            name_or_id: The dataset's `data_name` or index. If it is no text, the result is None.

        Raises:
            ValueError: There is no such dataset.

        Example:
            >>> tfseq.build("hparams/classification.yaml").text_id_name(0)
            'sentence_text_ids'
        """
        return self._text_key(name_or_id, "text_ids")

    def length_name(self, name_or_id: str | int) -> str | None:
        """Return the batch key of a text dataset's lengths.

        Args:
            name_or_id: The dataset's `data_name` or index. If it is no text, the result is None.

        Raises:
            ValueError: There is no such dataset.

        Example:
            >>> tfseq.build("hparams/classification.yaml").length_name(0)
            'sentence_length'
        """
        return self._text_key(name_or_id, "length")

    def utterance_cnt_name(self, name_or_id: str | int) -> str | None:
        """Return the batch key of a text dataset's utterance counts.

        Args:
            name_or_id: The dataset's `data_name` or index. If it lacks `variable_utterance`,
                the result is None.

        Raises:
            ValueError: There is no such dataset.

        Example:
            >>> tfseq.build("hparams/classification.yaml").utterance_cnt_name(0) is None
            True
        """
        text = self._text(name_or_id)
        return text.key("utterance_cnt") if text and text.is_nested else None

    def data_name(self, name_or_id: str | int) -> str | None:
        """Return the batch key of a scalar dataset.

        Args:
            name_or_id: The dataset's `data_name` or index. If it is of another type,
                the result is None.

        Raises:
            ValueError: There is no such dataset.

        Example:
            >>> tfseq.build("hparams/classification.yaml").data_name(1)
            'label'
        """
        source = self._source(name_or_id)
        return source.name if isinstance(source, ScalarSource) else None

    def _check_given(self, given: HParamsLike | None, hparams: Section) -> None:
        TextSources(aligned_datasets(hparams), Vocab).refuse_unused_markers(hparams["datasets"])

    def _make_sources(self, hparams: Section) -> Sequence[Source]:
        datasets = aligned_datasets(hparams)
        self._hparams.datasets = [HParams(dataset.values, None) for dataset in datasets]
        return read_sources(datasets, Vocab, record_codec)

    def _bucket_by(self, sources: Sequence[Source]) -> list[str]:
        """Frames or samples decide, as they hold most of the padding; else the first text does."""
        arrays = [s for s in sources if isinstance(s, ArraySource) and s.is_sequence]
        texts = [source for source in sources if isinstance(source, TextSource)]
        if not texts:
            return super()._bucket_by(sources)[:1]
        return [(arrays or texts)[0].name]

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
