"""The builders for one text, a pair of texts, and numbers."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, cast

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
    """A property that gives a batch key of the builder's dataset number `index`."""

    def get(builder: Builder) -> str:
        text = cast(TextSource, builder.route.sources[index])
        if suffix == "utterance_cnt" and not text.is_nested:
            raise ValueError(f"There is no {suffix} without '{text.hparam}.variable_utterance'")
        return text.key(suffix)

    return property(get, doc=f"The dataset's batch key for `{suffix}`.")


class _TextBuilder(Builder):
    _DATASET_KEYS: ClassVar[tuple[str, ...]]

    def _check_given(self, given: HParamsLike | None, hparams: Section) -> None:
        texts = TextSources([hparams.child(key) for key in self._DATASET_KEYS], Vocab)
        texts.refuse_unused_markers([(given or {}).get(key) or {} for key in self._DATASET_KEYS])

    def _make_sources(self, hparams: Section) -> Sequence[Source]:
        return read_sources([hparams.child(key) for key in self._DATASET_KEYS], Vocab, record_codec)

    def _text(self, index: int) -> TextSource:
        return cast(TextSource, self.route.sources[index])

    def _vocab(self, index: int) -> Vocab:
        return cast(Vocab, self._text(index).vocab)

    def _word_vecs(self, index: int) -> Array | None:
        embedding = self._text(index).embedding
        return None if embedding is None else embedding.word_vecs


class MonoTextData(_TextBuilder):
    """Batches of one text, in which each line is an example.

    Args:
        hparams: The keys that differ from `default_hparams()`. `dataset` describes the text.

    Raises:
        HParamsError: A key is unknown, has a bad value or contradicts another.
        DataError: A file is missing or unreadable.

    Example:
        >>> dataset = {"values": ["the soup is cold"], "vocab_file": "hparams/sample/vocab.en"}
        >>> data = tfseq.MonoTextData({"dataset": dataset})
        >>> data.list_items()
        ['text', 'text_ids', 'length']
        >>> data.vocab.decode(data.batches()[0]["text_ids"])
        ['the soup is cold']
    """

    _DATASET_KEYS = ("dataset",)

    text_name = _key_name(0, "text")
    text_id_name = _key_name(0, "text_ids")
    length_name = _key_name(0, "length")
    utterance_cnt_name = _key_name(0, "utterance_cnt")

    @staticmethod
    def default_hparams() -> dict[str, Any]:
        """Return a new dict of every key with its default."""
        dataset = {"dataset": text_defaults()}
        return top_level_defaults("mono_text_data") | bucket_defaults() | dataset

    @staticmethod
    def make_vocab(hparams: HParamsLike) -> Vocab:
        """Read a dataset's vocabulary, without reading its text.

        Args:
            hparams: A dict such as the hparam `dataset`.

        Returns:
            The vocabulary that a builder of this dataset would have.

        Raises:
            HParamsError: A key is unknown, has a bad value or contradicts another.
            DataError: A file is missing or unreadable.

        Example:
            >>> tfseq.MonoTextData.make_vocab({"vocab_file": "hparams/sample/vocab.en"}).size
            19
        """
        return TextSources([Section(merge(hparams, text_defaults()))], Vocab).vocab(0)

    @staticmethod
    def make_embedding(
        emb_hparams: HParamsLike, token_to_id_map: Mapping[str, int]
    ) -> Embedding | None:
        """Read the initial values of an embedding.

        Args:
            emb_hparams: A dict such as the hparam `dataset`, or its `embedding_init`.
            token_to_id_map: The row of each token.

        Returns:
            The embedding, or None if the hparams name no file.

        Raises:
            HParamsError: A key is unknown, has a bad value or contradicts another.
            DataError: A file is missing or unreadable.

        Example:
            >>> from pathlib import Path
            >>> _ = Path("glove.txt").write_text("cold 0.5 1.5")
            >>> hparams = {"file": "glove.txt", "dim": 2, "read_fn": "load_glove"}
            >>> tfseq.MonoTextData.make_embedding(hparams, {"cold": 0}).word_vecs
            array([[0.5, 1.5]])
        """
        init = emb_hparams.get("embedding_init", emb_hparams)
        return Embedding(token_to_id_map, init) if init.get("file") else None

    @property
    def vocab(self) -> Vocab:
        """The vocabulary."""
        return self._vocab(0)

    @property
    def embedding_init_value(self) -> Array | None:
        """The embedding matrix, if `embedding_init` names a file."""
        return self._word_vecs(0)


class PairedTextData(_TextBuilder):
    """Batches of a source and a target text, which are aligned by line.

    Args:
        hparams: The keys that differ from `default_hparams()`. `source_dataset` and
            `target_dataset` describe the texts.

    Raises:
        HParamsError: A key is unknown, has a bad value or contradicts another.
        DataError: A file is missing or unreadable, or the texts differ in their number of lines.

    Example:
        >>> def text(language):
        ...     files = f"hparams/sample/sentences.{language}"
        ...     return {"files": files, "vocab_file": f"hparams/sample/vocab.{language}"}
        >>> sides = {"source_dataset": text("en"), "target_dataset": text("de")}
        >>> batch = tfseq.PairedTextData(sides).batches()[0]
        >>> len(batch["source_text_ids"]), len(batch["target_text_ids"])
        (4, 4)
    """

    _DATASET_KEYS = ("source_dataset", "target_dataset")

    source_text_name = _key_name(0, "text")
    source_text_id_name = _key_name(0, "text_ids")
    source_length_name = _key_name(0, "length")
    source_utterance_cnt_name = _key_name(0, "utterance_cnt")
    target_text_name = _key_name(1, "text")
    target_text_id_name = _key_name(1, "text_ids")
    target_length_name = _key_name(1, "length")
    target_utterance_cnt_name = _key_name(1, "utterance_cnt")
    # As in Texar, these four are the keys without their prefix.
    text_name = "text"
    text_id_name = "text_ids"
    length_name = "length"
    utterance_cnt_name = "utterance_cnt"

    @staticmethod
    def default_hparams() -> dict[str, Any]:
        """Return a new dict of every key with its default."""
        sides = {
            "source_dataset": source_defaults(),
            "target_dataset": target_defaults(),
        }
        return top_level_defaults("paired_text_data") | bucket_defaults() | sides

    @staticmethod
    def make_vocab(src_hparams: HParamsLike, tgt_hparams: HParamsLike) -> tuple[Vocab, Vocab]:
        """Read both sides' vocabularies, without reading their texts.

        Args:
            src_hparams: A dict such as the hparam `source_dataset`.
            tgt_hparams: A dict such as the hparam `target_dataset`.

        Returns:
            The source's and the target's vocabulary.

        Raises:
            HParamsError: A key is unknown, has a bad value or contradicts another.
            DataError: A file is missing or unreadable.

        Example:
            >>> source = {"vocab_file": "hparams/sample/vocab.en"}
            >>> first, second = tfseq.PairedTextData.make_vocab(source, {"vocab_share": True})
            >>> first.size == second.size
            True
        """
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
        """Read the initial values of both sides' embeddings.

        Args:
            src_emb_hparams: A dict such as the hparam `source_dataset`, or its `embedding_init`.
            src_token_to_id_map: The row of each source token.
            tgt_emb_hparams: The same for the target.
            tgt_token_to_id_map: The row of each target token.
            emb_init_share: Whether the target takes the source's embedding.

        Returns:
            The source's and the target's embedding. One whose hparams name no file is None.

        Raises:
            HParamsError: A key is unknown, has a bad value or contradicts another.
            DataError: A file is missing or unreadable.

        Example:
            >>> from pathlib import Path
            >>> _ = Path("glove.txt").write_text("cold 0.5 1.5")
            >>> hparams = {"file": "glove.txt", "dim": 2, "read_fn": "load_glove"}
            >>> source, target = tfseq.PairedTextData.make_embedding(hparams, {"cold": 0})
            >>> source.word_vecs, target
            (array([[0.5, 1.5]]), None)
        """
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
        """Return the source's and the target's embedding matrix, or None for one without."""
        return self.source_embedding_init_value, self.target_embedding_init_value

    @property
    def source_embedding_init_value(self) -> Array | None:
        """The source's embedding matrix, if it has one."""
        return self._word_vecs(0)

    @property
    def target_embedding_init_value(self) -> Array | None:
        """The target's embedding matrix, if it has one."""
        return self._word_vecs(1)


class ScalarData(Builder):
    """Batches of one number an example or, with the `data_type` "label", one class name.

    Args:
        hparams: The keys that differ from `default_hparams()`. `dataset` describes the values.

    Raises:
        HParamsError: A key is unknown, has a bad value or contradicts another.
        DataError: A file is missing or unreadable, or holds a value of another type.

    Example:
        >>> dataset = {"values": [3, 1, 2], "data_name": "stars"}
        >>> tfseq.ScalarData({"dataset": dataset, "shuffle": False}).batches()[0]
        {'stars': array([3, 1, 2], dtype=int32)}
    """

    @staticmethod
    def default_hparams() -> dict[str, Any]:
        """Return a new dict of every key with its default."""
        return top_level_defaults("scalar_data") | {"dataset": scalar_defaults()}

    @property
    def data_name(self) -> str:
        """The batch key."""
        return self.route.sources[0].name

    def _make_sources(self, hparams: Section) -> Sequence[Source]:
        return [scalar_source(hparams.child("dataset"), name_is_prefix=False)]
