"""Pairs: text datasets whose `column` names two columns, which share one row."""

from tfseq.errors import printable
from tfseq.hparams.section import Section
from tfseq.sources.conversations import is_conversation
from tfseq.sources.dataset_keys import Fields
from tfseq.sources.pairs.source import PairSource
from tfseq.sources.tables import origin_fields, wanted_names
from tfseq.sources.tables.shapes import Wanted
from tfseq.sources.text import TextSources
from tfseq.sources.text.tokenizers import PairTemplate
from tfseq.sources.text.vocab import TokenTable


def is_pair(dataset: Section) -> bool:
    """Return True if a text dataset's hparams ask for pairs."""
    return isinstance(dataset["column"], list | tuple) and not is_conversation(dataset)


def pair_columns(dataset: Section) -> list[Wanted]:
    """Return the two columns to read."""
    names = wanted_names(dataset)
    if len(set(names)) != 2 or len(names) != 2:
        raise dataset.must_be("column", "one name, or for a pair a list of two different names")
    return [Wanted(name) for name in names]


def pair_source(dataset: Section, texts: TextSources[TokenTable], index: int) -> PairSource:
    """Check the hparams of the dataset at `index` among `texts`, and return its source."""
    for key in ("variable_utterance", "keyed", "aligned_with"):
        if dataset[key]:
            raise dataset.error(key, "does not apply to a pair of texts in one row")
    columns = pair_columns(dataset)
    fields = texts.text_fields(index, origin_fields(dataset, wanted=columns))
    template = _template(dataset, fields)

    # A field has one value for all markers of a side, and these may differ in type. So only the
    # outermost remain markers of the source, and the others are stored as if they were tokens.
    opening, closing = template.opening[:1], template.closing[-1:]
    stored = len(template.opening[1:] + template.middle + template.closing[:-1])
    if fields["truncate_at"] is not None:
        fields["truncate_at"] += stored
    for key in ("discard_under", "discard_over", "fixed_width"):  # these count the outer markers
        if fields[key] is not None:
            fields[key] += len(template.middle)
    fields.update(opening=opening, closing=closing)
    return PairSource(**fields, columns=tuple(each.name for each in columns), template=template)


def _template(dataset: Section, fields: Fields) -> PairTemplate:
    """Return the tokenizer's template, with the markers that the hparams put around a text."""
    opening, closing, tokenizer = fields["opening"], fields["closing"], fields["vocab"].tokenizer
    try:
        own = (tokenizer and tokenizer.pair_template()) or PairTemplate((), (), (), (0, 1))
        if (own.opening or own.closing) and (
            (own.opening, own.closing) != (tokenizer.opening, tokenizer.closing)
        ):
            raise ValueError("it opens or closes a pair otherwise than a single text")
    except ValueError as error:
        problem = f"names a pair, which {printable(tokenizer.name)} cannot make: {error}"
        raise dataset.error("column", problem) from None

    first, second = len(own.opening), len(own.types) - len(own.closing) - 1  # places in `types`
    first_type, second_type = own.types[first], own.types[second]

    def types_of(
        markers: tuple[int, ...], usual: tuple[int, ...], start: int, otherwise: int
    ) -> tuple[int, ...]:
        if markers == usual:
            return own.types[start : start + len(usual)]
        return (otherwise,) * len(markers)

    middle = own.middle or closing
    types = (
        *types_of(opening, own.opening, 0, first_type),
        first_type,
        *types_of(middle, own.middle, first + 1, first_type),
        second_type,
        *types_of(closing, own.closing, second + 1, second_type),
    )
    return PairTemplate(opening, middle, closing, types)
