"""Text datasets: their hparams, and the sources that those hparams describe.

A source (`source.py`) splits its text into tokens (`splitting.py`), numbers the distinct words
(`encoding.py`) and looks them up in a vocabulary (`vocab.py`). With a `tokenizer`, the ids come
straight from that (`tokenizers.py`, found by `tokenizer_loading.py`).
"""

from collections.abc import Mapping, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

from tfseq.hparams.section import Section, is_integer, optional_switch
from tfseq.sources.dataset_keys import Defaults, Fields, length_fields, length_limit
from tfseq.sources.tables import origin_defaults, origin_fields
from tfseq.sources.text.embedding import Embedding
from tfseq.sources.text.numbered_vocab import as_text_dataset, numbered_vocab
from tfseq.sources.text.patterns import read_split_pattern
from tfseq.sources.text.sides import side_fields
from tfseq.sources.text.source import TextSource, marker_choices
from tfseq.sources.text.splitting import Splitting
from tfseq.sources.text.tokenizer_loading import read_tokenizer
from tfseq.sources.text.vocab import (
    DEFAULT_SPELLINGS,
    MARKER_ROLES,
    ROLES,
    SpecialTokens,
    Spellings,
    TokenTable,
    vocab_of_tokenizer,
)

VocabT = TypeVar("VocabT", bound=TokenTable)


class _Link(NamedTuple):
    """The hparam `key` makes a dataset share something with the dataset at index `target`."""

    key: str
    target: int


class TextSources(Generic[VocabT]):
    """Makes the sources of aligned text datasets, and reads what they share only once.

    Every `index` is a place in `datasets`. Vocabularies are made as `vocab_class`, which lets the
    builders ask for a class with TensorFlow lookups that this layer may not import.
    """

    def __init__(self, datasets: Sequence[Section], vocab_class: type[VocabT]) -> None:
        self._datasets = [as_text_dataset(dataset, text_defaults()) for dataset in datasets]
        self._vocab_class = vocab_class
        self._vocabs: dict[tuple[object, ...], VocabT] = {}
        self._embeddings: dict[int, Embedding | None] = {}

    def source(self, index: int) -> TextSource:
        """Check the dataset's hparams and return its source."""
        fields = origin_fields(self._datasets[index], processing=self._processing(index))
        return TextSource(**self.text_fields(index, fields))

    def text_fields(self, index: int, fields: Fields) -> Fields:
        """Return all fields of a `TextSource`, given those that `origin_fields` reads."""
        dataset = self._datasets[index]
        processing = self._processing(index)
        vocab = self.vocab(index)
        truncate_at = length_limit(processing, "truncate")
        opening = _opening_ids(processing, vocab)
        closing = vocab.closing_ids if processing["eos_token"] else ()
        splitting = read_splitting(dataset, processing)
        if vocab.tokenizer and splitting.delimiter != " ":
            key = "split_pattern" if splitting.pattern else "delimiter"
            raise processing.error(key, "does not apply with a 'tokenizer', which splits")
        owner = self._datasets[self._vocab_owner(index)]
        planned_only = _planned_only_key(owner, vocab, splitting)
        fields["planned_only"] = fields["planned_only"] or planned_only
        return dict(
            **fields,
            **side_fields(dataset, processing),
            **length_fields(dataset, truncate_at, markers=len(opening) + len(closing)),
            splitting=splitting,
            opening=opening,
            closing=closing,
            processing=processing,
            is_alone=len(self._datasets) == 1,
            refuses_unknown=owner["unk_token"] == "",
            truncate_at=truncate_at,
            max_utterances=processing.integer("max_utterance_cnt", 0) or None,
            vocab=vocab,
            embedding=self.embedding(index),
        )

    def vocab(self, index: int) -> VocabT:
        """Return the dataset's vocabulary.

        Datasets that share a vocabulary get the same object, if they spell their markers alike.
        """
        processing = self._processing(index)
        owner = self._vocab_owner(index)
        spellings = special_spellings(self._datasets[owner], processing)
        key = (owner, *spellings.values())
        if key not in self._vocabs:
            self._vocabs[key] = self._read_vocab(owner, spellings)
        return self._vocabs[key]

    def embedding(self, index: int, vocab: VocabT | None = None) -> Embedding | None:
        """Return the dataset's embedding, if it or the dataset that it shares with names a file.

        The rows follow `vocab`, which is by default the dataset's own vocabulary.
        """
        if index not in self._embeddings:
            dataset = self._datasets[index]
            if link := self._link(index, "embedding_init", before=index):
                self._embeddings[index] = self._shared_embedding(index, link)
            elif dataset["embedding_init"]["file"]:
                ids = (vocab or self.vocab(index)).token_to_id_map_py
                self._embeddings[index] = Embedding(ids, dataset.child("embedding_init"))
        return self._embeddings.get(index)

    def refuse_unused_markers(self, given: Sequence[Mapping[str, object]]) -> None:
        """Refuse a marker that the user spelt out, and that a tokenizer would leave out.

        A default spelling stands for the tokenizer's own marker, if it has one. Only `given`, the
        datasets without their defaults, shows whether the user asked for it.
        """
        for index, dataset in enumerate(self._datasets):
            is_copy_of_defaults = all(f"{role}_token" in given[index] for role in ROLES)
            if not is_text(dataset) or is_copy_of_defaults:
                continue
            has_tokenizer = self._datasets[self._vocab_owner(index)]["tokenizer"]
            if not has_tokenizer or self._processing(index) is not dataset:
                continue
            for role in MARKER_ROLES:
                key, default = f"{role}_token", DEFAULT_SPELLINGS[role]
                if given[index].get(key) != default:
                    continue
                vocab = self.vocab(index)
                if not (vocab.opening_ids if role == "bos" else vocab.closing_ids):
                    problem = f"is '{default}', which the tokenizer lacks"
                    advice = f"Set it to {marker_choices(vocab)}, or to '' for none."
                    raise dataset.error(key, f"{problem}. {advice}")

    def _vocab_owner(self, index: int) -> int:
        """Return the index of the dataset whose hparams describe this one's vocabulary."""
        while link := self._link(index, "vocab", before=index):
            index = link.target
        return index

    def _read_vocab(self, index: int, spellings: Spellings) -> VocabT:
        """Read the vocabulary from the dataset's `tokenizer` or `vocab_file`."""
        dataset = self._datasets[index]
        if dataset.values.get("vocab_size") is not None:
            return numbered_vocab(self._vocab_class, dataset, spellings)
        delimiter = self._processing(index).optional_text("delimiter")
        path = dataset["vocab_file"]
        file_options: dict[str, Any] = {
            "vocab_has_special_tokens": dataset["vocab_has_special_tokens"],
            "vocab_has_counts": optional_switch(dataset, "vocab_has_counts"),
            "vocab_has_ids": optional_switch(dataset, "vocab_has_ids"),
        }
        if dataset["tokenizer"] is not None:
            if path:
                problem = f"cannot be combined with {dataset.name('tokenizer')}"
                raise dataset.error("vocab_file", problem)
            dataset.refuse_with("tokenizer", file_options)
        if tokenizer := read_tokenizer(dataset):
            return vocab_of_tokenizer(self._vocab_class, tokenizer, spellings)
        if not path:
            problem = "is required unless the vocabulary is shared or there is a 'tokenizer'"
            raise dataset.error("vocab_file", f"{problem}; tfseq.build_vocab makes one")
        tokens: dict[str, Any] = {f"{role}_token": token for role, token in spellings.items()}
        return self._vocab_class(path, **tokens, **file_options, delimiter=delimiter)

    def _shared_embedding(self, index: int, link: _Link) -> Embedding | None:
        """Return the linked embedding. Its rows fit only if the vocabulary is shared as well."""
        dataset = self._datasets[index]
        vocab_link = self._link(index, "vocab", before=index)
        if vocab_link is None or vocab_link.target != link.target:
            vocab_key = dataset.name(link.key.replace("embedding_init", "vocab"))
            problem = f"needs {vocab_key} to share the same dataset's vocabulary"
            raise dataset.error(link.key, problem)
        embedding = self.embedding(link.target)
        if embedding is None and link.key == "embedding_init_share_with":
            raise dataset.error(link.key, "names a dataset that has no embedding")
        return embedding

    def _processing(self, index: int) -> Section:
        """Return the dataset whose delimiters, markers and truncation apply to this one."""
        seen = {index}
        while link := self._link(index, "processing", before=len(self._datasets)):
            if link.target in seen:
                raise self._datasets[index].error(link.key, "leads back to its own dataset")
            index = link.target
            seen.add(index)
        return self._datasets[index]

    def _link(self, index: int, shared: str, before: int) -> _Link | None:
        """Find the dataset with which this one shares its vocab, embedding_init or processing.

        `shared` says which of the three. The other dataset's index must be below `before`.
        """
        dataset = self._datasets[index]
        if dataset.values.get(f"{shared}_share"):  # Paired text's target shares with the source.
            return _Link(f"{shared}_share", 0)
        key = f"{shared}_share_with"
        if (target := dataset.values.get(key)) is None:
            return None
        if not (is_integer(target, 0) and target < before and is_text(self._datasets[target])):
            which = "an earlier" if before == index else "a"
            raise dataset.must_be(key, f"the index of {which} text dataset")
        return _Link(key, int(target))


def is_text(dataset: Section) -> bool:
    """Return True if these are the hparams of a text dataset."""
    return "vocab_file" in dataset.values


def lists_special_tokens(dataset: Section) -> bool:
    """Return True if the dataset's vocabulary file holds the special tokens too."""
    return bool(dataset["vocab_has_special_tokens"] or dataset["vocab_has_ids"])


def special_spellings(dataset: Section, processing: Section | None = None) -> Spellings:
    """Return the spelling of each special token, by role.

    The two markers come from `processing`, if it is given. A token that is switched off still
    has an id, under its default spelling. But where the vocabulary file lists the special tokens,
    such a token is None, so that the file need not list it.
    """
    spellings: Spellings = {}
    for role, default in DEFAULT_SPELLINGS.items():
        if role in MARKER_ROLES:
            token = (processing or dataset).optional_text(f"{role}_token")
            is_off = not token
        else:
            token = dataset.optional_text(f"{role}_token")
            is_off = token == ""
        spellings[role] = None if is_off and lists_special_tokens(dataset) else token or default
    return spellings


def read_splitting(dataset: Section, processing: Section) -> Splitting:
    """Read the hparams that say how a dataset's text becomes tokens.

    Those that can be shared come from `processing`, which may be the dataset itself.
    """
    is_nested = dataset["variable_utterance"]
    for key in ("delimiter", "utterance_delimiter"):
        if "\n" in (processing[key] or ""):
            raise processing.must_be(key, "free of line feeds, which end an example")
    if is_nested and not processing["utterance_delimiter"]:
        raise processing.must_be("utterance_delimiter", "a non-empty string")
    utterance_delimiter = processing["utterance_delimiter"] if is_nested else None
    form = processing["unicode_normalization"]
    if form is not None:
        processing.choice("unicode_normalization", ("NFC", "NFKC", "NFD", "NFKD"))
    pattern = read_split_pattern(processing)
    if pattern and processing["delimiter"] not in (" ", None):
        problem = f"cannot be combined with {processing.name('split_pattern')}"
        raise processing.error("delimiter", f"{problem}, which splits at any whitespace")
    return Splitting(
        delimiter=None if pattern else processing["delimiter"],
        utterance_delimiter=utterance_delimiter,
        unicode_form=form,
        lowercase=processing["lowercase"],
        pattern=pattern,
        prefix=dataset.optional_text("prefix") or "",
    )


def _opening_ids(processing: Section, vocab: TokenTable) -> tuple[int, ...]:
    """Return the ids of the markers that go before each text."""
    if processing["bos_token"]:
        return vocab.opening_ids
    # A pair's source has no marker by default, but a pretrained encoder needs its library's.
    is_default = processing.path == "source_dataset" and processing["bos_token"] is None
    if is_default and vocab.tokenizer and vocab.tokenizer.handles_markers:
        return vocab.tokenizer.opening
    return ()


def _planned_only_key(owner: Section, vocab: TokenTable, splitting: Splitting) -> str | None:
    """Return the first hparam in use that the streamed route cannot follow, if there is one.

    `owner` is the dataset whose hparams describe `vocab`.
    """
    is_nested = splitting.utterance_delimiter is not None
    is_in_use = {
        "tokenizer": vocab.tokenizer is not None,
        "lowercase": splitting.lowercase,
        "split_pattern": splitting.pattern is not None,
        "prefix": bool(splitting.prefix),
        "unicode_normalization": splitting.unicode_form is not None,
        "unk_token": owner["unk_token"] == "",
        # That route pads utterances with the default spelling, and batches with the id 0.
        "pad_token": is_nested and vocab.pad_token != SpecialTokens.PAD,
        "vocab_has_ids": owner["vocab_has_ids"] and vocab.pad_token_id != 0,
        "vocab_has_special_tokens": vocab.pad_token_id != 0,
    }
    return next((key for key in is_in_use if is_in_use[key]), None)


def conversation_defaults() -> Defaults:
    """Return the keys that make a text dataset one of conversations, if any of them is set."""
    return {
        "chat_template": None,
        "chat_template_file": None,
        "chat_template_variables": None,
        "train_on": None,
        "tools_column": None,
    }


def text_defaults() -> Defaults:
    """Return the keys of every text dataset, with their defaults."""
    return {
        **origin_defaults(),
        **conversation_defaults(),
        "vocab_file": "",
        "vocab_has_special_tokens": False,
        "vocab_has_counts": None,
        "vocab_has_ids": None,
        "tokenizer": None,
        "lowercase": False,
        "unicode_normalization": None,
        "embedding_init": Embedding.default_hparams(),
        "delimiter": " ",
        "split_pattern": None,
        "prefix": "",
        "max_seq_length": None,
        "min_seq_length": None,
        "length_filter_mode": "truncate",
        "pad_to_max_seq_length": False,
        "pad_side": "right",
        "truncate_side": "right",
        "bos_token": SpecialTokens.BOS,
        "eos_token": SpecialTokens.EOS,
        "pad_token": SpecialTokens.PAD,
        "unk_token": SpecialTokens.UNK,
        "variable_utterance": False,
        "utterance_delimiter": "|||",
        "max_utterance_cnt": 5,
    }


def source_defaults() -> Defaults:
    """Return the defaults of the `source_dataset` of paired text."""
    return text_defaults() | {"bos_token": None, "data_name": "source"}


def target_defaults() -> Defaults:
    """Return the defaults of the `target_dataset` of paired text."""
    return text_defaults() | {
        "data_name": "target",
        "vocab_share": False,
        "embedding_init_share": False,
        "processing_share": False,
    }


def aligned_text_defaults() -> Defaults:
    """Return the defaults of a text dataset in a list of `datasets`."""
    return text_defaults() | {
        "data_type": "text",
        "vocab_share_with": None,
        "embedding_init_share_with": None,
        "processing_share_with": None,
    }
