"""From text datasets' hparams to sources, with what they share."""

from collections.abc import Sequence
from dataclasses import dataclass

from tfseq.builders.dataset_keys import length_fields, length_limit
from tfseq.builders.origins import origin_fields
from tfseq.corpus.embedding import Embedding
from tfseq.corpus.text import TextSource
from tfseq.corpus.token_table import SpecialTokens
from tfseq.formats.text import Splitting
from tfseq.hparams.section import Section, is_integer
from tfseq.pipeline.vocab import Vocab


@dataclass(frozen=True)
class _Link:
    """A key that makes a dataset share something with the one at `index`."""

    key: str
    index: int


class TextSources:
    """Makes the text sources of aligned datasets. Indices are places in `datasets`."""

    def __init__(self, datasets: Sequence[Section]) -> None:
        self._datasets = datasets
        self._vocabs: dict[int, Vocab] = {}
        self._embeddings: dict[int, Embedding | None] = {}

    def source(self, index: int) -> TextSource:
        """The dataset at `index`."""
        own, processing = self._datasets[index], self._processing(index)
        fields = origin_fields(own, processing=processing)
        adds_bos, adds_eos = (bool(processing.optional_text(k)) for k in ("bos_token", "eos_token"))
        truncate_at = length_limit(processing, "truncate")
        return TextSource(
            **fields,
            **length_fields(own, truncate_at, markers=adds_bos + adds_eos),
            splitting=_splitting(processing, own["variable_utterance"]),
            adds_bos=adds_bos,
            adds_eos=adds_eos,
            truncate_at=truncate_at,
            max_utterances=processing.integer("max_utterance_cnt", 0) or None,
            vocab=self.vocab(index),
            embedding=self.embedding(index),
        )

    def vocab(self, index: int) -> Vocab:
        """The dataset's vocabulary: the very object that it shares, if their markers agree."""
        if index not in self._vocabs:
            own, processing = self._datasets[index], self._processing(index)
            bos = processing.optional_text("bos_token") or SpecialTokens.BOS
            eos = processing.optional_text("eos_token") or SpecialTokens.EOS
            link = self._link(index, "vocab", before=index)
            shared = self.vocab(link.index) if link else None
            if shared and (shared.bos_token, shared.eos_token) == (bos, eos):
                self._vocabs[index] = shared
            elif filename := shared.filename if shared else own["vocab_file"]:
                self._vocabs[index] = Vocab(filename, bos_token=bos, eos_token=eos)
            else:
                raise own.error("vocab_file", "is required unless the vocabulary is shared")
        return self._vocabs[index]

    def embedding(self, index: int, vocab: Vocab | None = None) -> Embedding | None:
        """The dataset's embedding, if it or the dataset that it shares with names a file."""
        if index not in self._embeddings:
            own = self._datasets[index]
            if link := self._link(index, "embedding_init", before=index):
                self._embeddings[index] = self._shared_embedding(index, link)
            elif own["embedding_init"]["file"]:
                ids = (vocab or self.vocab(index)).token_to_id_map_py
                self._embeddings[index] = Embedding(ids, own.child("embedding_init"))
            else:
                self._embeddings[index] = None
        return self._embeddings[index]

    def _shared_embedding(self, index: int, link: _Link) -> Embedding | None:
        own, vocab_link = self._datasets[index], self._link(index, "vocab", before=index)
        if vocab_link is None or vocab_link.index != link.index:
            vocab_key = own.name(link.key.replace("embedding_init", "vocab"))
            raise own.error(link.key, f"needs {vocab_key} to share the same dataset's vocabulary")
        embedding = self.embedding(link.index)
        if embedding is None and link.key.endswith("_with"):
            raise own.error(link.key, "names a dataset that has no embedding")
        return embedding

    def _processing(self, index: int) -> Section:
        """The dataset whose delimiters, markers and truncation apply."""
        seen = {index}
        while link := self._link(index, "processing", before=len(self._datasets)):
            if link.index in seen:
                raise self._datasets[index].error(link.key, "leads back to its own dataset")
            index = link.index
            seen.add(index)
        return self._datasets[index]

    def _link(self, index: int, what: str, before: int) -> _Link | None:
        own, key = self._datasets[index], f"{what}_share_with"
        if own.values.get(f"{what}_share"):  # paired text's target shares with the source
            return _Link(f"{what}_share", 0)
        if (other := own.values.get(key)) is None:
            return None
        if not (is_integer(other, 0) and other < before and is_text(self._datasets[other])):
            which = "an earlier" if before == index else "a"
            raise own.must_be(key, f"the index of {which} text dataset")
        return _Link(key, int(other))


def is_text(dataset: Section) -> bool:
    """Whether the dataset holds text."""
    return "vocab_file" in dataset.values


def _splitting(processing: Section, is_nested: bool) -> Splitting:
    for key in ("delimiter", "utterance_delimiter"):
        if "\n" in (processing[key] or ""):
            raise processing.must_be(key, "free of line feeds, which end an example")
    if is_nested and not processing["utterance_delimiter"]:
        raise processing.must_be("utterance_delimiter", "a non-empty string")
    utterance_delimiter = processing["utterance_delimiter"] if is_nested else None
    return Splitting(processing["delimiter"], utterance_delimiter)
