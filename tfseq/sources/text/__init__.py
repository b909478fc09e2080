"""From text datasets' hparams to sources, with what they share."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from tfseq.hparams.section import Section, is_integer, optional_switch
from tfseq.sources.dataset_keys import Defaults, length_fields, length_limit
from tfseq.sources.tables import origin_fields, written_defaults
from tfseq.sources.text.embedding import Embedding
from tfseq.sources.text.source import TextSource
from tfseq.sources.text.splitting import Splitting
from tfseq.sources.text.vocab import DEFAULT_SPELLINGS, SpecialTokens, TokenTable

VocabT = TypeVar("VocabT", bound=TokenTable)


@dataclass(frozen=True)
class _Link:
    """A key that makes a dataset share something with the one at `index`."""

    key: str
    index: int


class TextSources(Generic[VocabT]):
    """Makes the text sources of aligned datasets. Indices are places in `datasets`."""

    def __init__(self, datasets: Sequence[Section], vocab_class: type[VocabT]) -> None:
        self._vocab_class = vocab_class
        self._datasets = datasets
        self._vocabs: dict[tuple[Any, ...], VocabT] = {}
        self._embeddings: dict[int, Embedding | None] = {}

    def source(self, index: int) -> TextSource:
        """The dataset at `index`."""
        own, processing = self._datasets[index], self._processing(index)
        fields = origin_fields(own, processing=processing)
        vocab, truncate_at = self.vocab(index), length_limit(processing, "truncate")
        opening = vocab.opening_ids if processing["bos_token"] else ()
        closing = vocab.closing_ids if processing["eos_token"] else ()
        splitting = read_splitting(processing, own["variable_utterance"])
        if vocab.tokenizer and splitting.delimiter != " ":
            raise processing.error("delimiter", "does not apply with a 'tokenizer', which splits")
        needs_plan = {
            "tokenizer": vocab.tokenizer,
            "lowercase": splitting.lowercase,
            "unicode_normalization": splitting.unicode_form,
            # The decoders even utterances out with the default spelling.
            "pad_token": own["variable_utterance"] and vocab.pad_token != SpecialTokens.PAD,
            "vocab_has_special_tokens": vocab.pad_token_id,  # and batches with the id 0
        }
        fields["planned_only"] = fields["planned_only"] or next(
            filter(needs_plan.get, needs_plan), None
        )
        return TextSource(
            **fields,
            **length_fields(own, truncate_at, markers=len(opening) + len(closing)),
            splitting=splitting,
            opening=opening,
            closing=closing,
            truncate_at=truncate_at,
            max_utterances=processing.integer("max_utterance_cnt", 0) or None,
            vocab=vocab,
            embedding=self.embedding(index),
        )

    def vocab(self, index: int) -> VocabT:
        """The dataset's vocabulary: the very object that it shares, if their markers agree."""
        owner, processing = index, self._processing(index)
        while link := self._link(owner, "vocab", before=owner):
            owner = link.index
        spellings = special_spellings(self._datasets[owner], processing)
        key = (owner, *spellings.values())
        if key not in self._vocabs:
            delimiter = self._processing(owner).optional_text("delimiter")
            self._vocabs[key] = _read_vocab(
                self._vocab_class, self._datasets[owner], spellings, delimiter
            )
        return self._vocabs[key]

    def embedding(self, index: int, vocab: VocabT | None = None) -> Embedding | None:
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


def special_spellings(dataset: Section, processing: Section | None = None) -> dict[str, Any]:
    """The special tokens by role. An unused marker is None where a file would have to list it."""
    spellings = {}
    for role, default in DEFAULT_SPELLINGS.items():
        is_marker = role in ("bos", "eos")
        token = ((is_marker and processing) or dataset).optional_text(f"{role}_token")
        spellings[role] = token or (
            None if is_marker and dataset["vocab_has_special_tokens"] else default
        )
    return spellings


def _read_vocab(
    vocab_class: type[VocabT], dataset: Section, spellings: dict[str, Any], delimiter: str | None
) -> VocabT:
    options = {
        "vocab_has_special_tokens": dataset["vocab_has_special_tokens"],
        "vocab_has_counts": optional_switch(dataset, "vocab_has_counts"),
    }
    if tokenizer := dataset.optional_path("tokenizer"):
        if dataset["vocab_file"]:
            raise dataset.error(
                "vocab_file", f"cannot be combined with {dataset.name('tokenizer')}"
            )
        dataset.refuse_with("tokenizer", options)
        return vocab_class._of_tokenizer(tokenizer, spellings)
    if not dataset["vocab_file"]:
        problem = (
            "is required unless the vocabulary is shared or there is a 'tokenizer'; "
            "tfseq.build_vocab makes one"
        )
        raise dataset.error("vocab_file", problem)
    return vocab_class(dataset["vocab_file"], *spellings.values(), **options, delimiter=delimiter)


def read_splitting(processing: Section, is_nested: bool) -> Splitting:
    """How the dataset's texts become tokens."""
    for key in ("delimiter", "utterance_delimiter"):
        if "\n" in (processing[key] or ""):
            raise processing.must_be(key, "free of line feeds, which end an example")
    if is_nested and not processing["utterance_delimiter"]:
        raise processing.must_be("utterance_delimiter", "a non-empty string")
    utterance_delimiter = processing["utterance_delimiter"] if is_nested else None
    form = processing["unicode_normalization"]
    if form is not None:
        processing.choice("unicode_normalization", ("NFC", "NFKC", "NFD", "NFKD"))
    return Splitting(processing["delimiter"], utterance_delimiter, form, processing["lowercase"])


def text_defaults() -> Defaults:
    """A dataset of lines of tokens."""
    return written_defaults() | {
        "vocab_file": "",
        "vocab_has_special_tokens": False,
        "vocab_has_counts": None,
        "tokenizer": None,
        "lowercase": False,
        "unicode_normalization": None,
        "embedding_init": Embedding.default_hparams(),
        "delimiter": " ",
        "max_seq_length": None,
        "min_seq_length": None,
        "length_filter_mode": "truncate",
        "pad_to_max_seq_length": False,
        "bos_token": SpecialTokens.BOS,
        "eos_token": SpecialTokens.EOS,
        "pad_token": SpecialTokens.PAD,
        "unk_token": SpecialTokens.UNK,
        "variable_utterance": False,
        "utterance_delimiter": "|||",
        "max_utterance_cnt": 5,
    }


def source_defaults() -> Defaults:
    """The first side of paired text."""
    return text_defaults() | {"bos_token": None, "data_name": "source"}


def target_defaults() -> Defaults:
    """The second side of paired text."""
    return text_defaults() | {
        "data_name": "target",
        "vocab_share": False,
        "embedding_init_share": False,
        "processing_share": False,
    }


def aligned_text_defaults() -> Defaults:
    """A text dataset among `datasets`."""
    return text_defaults() | {
        "data_type": "text",
        "vocab_share_with": None,
        "embedding_init_share_with": None,
        "processing_share_with": None,
    }
