"""The vocabulary of ids that come without a tokenizer. Each token is spelt as its number."""

from dataclasses import replace
from typing import TypeVar

from tfseq.hparams.section import Section, is_integer
from tfseq.sources.dataset_keys import Defaults
from tfseq.sources.text.vocab import DEFAULT_SPELLINGS, ROLES, Spellings, TokenTable

_Table = TypeVar("_Table", bound=TokenTable)


def as_text_dataset(dataset: Section, text_defaults: Defaults) -> Section:
    """Give token ids and tags the keys that only text has, and spell numbered tokens."""
    if dataset.values.get("data_type") == "tags":
        return replace(dataset, values=text_defaults | dict(dataset.values))
    if "vocab_size" not in dataset.values:
        return dataset
    values = text_defaults | dict(dataset.values)
    for key in (f"{role}_token" for role in ROLES):
        if values["vocab_size"] is not None and is_integer(values[key], 0):
            values[key] = str(values[key])
    return replace(dataset, values=values)


def numbered_vocab(vocab_class: type[_Table], dataset: Section, spellings: Spellings) -> _Table:
    """Make the vocabulary that the dataset's `vocab_size` and `special_ids` describe."""
    size = dataset.integer("vocab_size", 1)
    tokens = [str(number) for number in range(size)]
    an_id = f"below {dataset.name('vocab_size')} ({size})"

    roles = {}
    for role, spelling in spellings.items():
        if spelling and spelling != DEFAULT_SPELLINGS[role]:
            if spelling not in tokens:
                raise dataset.must_be(f"{role}_token", f"an id {an_id}")
            roles[role] = int(spelling)
        elif role in ("bos", "eos") and dataset[f"{role}_token"] == DEFAULT_SPELLINGS[role]:
            raise dataset.must_be(f"{role}_token", f"an id {an_id}")
    special_ids = dataset.integers("special_ids", 0)
    if any(number >= size for number in special_ids):
        raise dataset.must_be("special_ids", f"a list of ids {an_id}")
    end_id = dataset.optional_integer("split_at_id", 0)
    end_ids = [end_id] if end_id is not None and end_id < size else []
    # Masks come from lengths, so any id can pad. One that stands for no text is best.
    roles.setdefault("pad", roles.get("eos", [*end_ids, *special_ids, 0][0]))

    vocab = vocab_class.__new__(vocab_class)  # `__init__` would read a vocabulary file.
    vocab._set_tokens(f"the ids below {size}", tokens, roles)
    vocab._special_ids |= {*special_ids, *end_ids}
    return vocab
