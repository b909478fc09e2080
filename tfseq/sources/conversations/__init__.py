"""Conversations: text datasets with a `chat_template` or `train_on`.

A row's cells become messages (`messages.py`), and a template makes one text of them (`template.py`,
within the limits of `sandbox.py`). `answers.py` finds the characters that the assistant wrote, and
`tokens.py` their tokens. `source.py` puts these steps together.
"""

import datetime
import json
from collections.abc import Mapping

from tfseq.errors import DataError, printable, quoted
from tfseq.hparams.section import Section
from tfseq.sources.conversations.answers import AnswerFinder
from tfseq.sources.conversations.source import ConversationSource
from tfseq.sources.conversations.template import (
    MOST_TEMPLATE_CHARACTERS,
    PLAIN_TEMPLATE,
    ChatTemplate,
)
from tfseq.sources.conversations.tokens import ChatTokens
from tfseq.sources.dataset_keys import optional_file
from tfseq.sources.tables import origin_fields, wanted_names
from tfseq.sources.tables.shapes import Shape, Wanted
from tfseq.sources.text import TextSources, conversation_defaults
from tfseq.sources.text.tokenizers import Tokenizer
from tfseq.sources.text.vocab import DEFAULT_SPELLINGS, MARKER_ROLES, TokenTable

# These would change a text after its template has made it.
_REFUSED_KEYS = ("prefix", "lowercase", "unicode_normalization", "variable_utterance", "keyed")
# Each conversation brings these variables of a template.
_OWN_VARIABLES = ("messages", "add_generation_prompt")


def is_conversation(dataset: Section) -> bool:
    """Return True if a text dataset's hparams ask for conversations."""
    return any(dataset.values.get(key) is not None for key in conversation_defaults())


def conversation_source(
    dataset: Section, texts: TextSources[TokenTable], index: int
) -> ConversationSource:
    """Check the hparams of the dataset at `index` among `texts`, and return its source."""
    for key in _REFUSED_KEYS:
        if dataset[key]:
            raise dataset.error(key, "does not apply to conversations; 'preprocess' can edit them")
    columns = _columns(dataset)
    train_on = _read_train_on(dataset, has_completion=len(columns) > 1)
    fields = texts.text_fields(index, origin_fields(dataset, wanted=wanted_columns(dataset)))
    if fields["processing"].path != dataset.path:
        key = (
            "processing_share" if "processing_share" in dataset.values else "processing_share_with"
        )
        raise dataset.error(key, "does not apply to conversations")
    vocab = fields["vocab"]
    if vocab.tokenizer is None:
        raise dataset.error("tokenizer", "is required for conversations; 'bytes' needs no file")
    _check_added_tokens(vocab.tokenizer)

    # A template writes its own markers. Without one, a text opens as the tokenizer's texts do.
    is_plain = dataset["chat_template"] is False
    opening = fields["opening"] if is_plain else ()
    lost_markers = len(fields["opening"]) + len(fields["closing"]) - len(opening)
    for key in ("discard_under", "discard_over", "fixed_width"):  # these count the markers
        if fields[key] is not None:
            fields[key] -= lost_markers
    fields.update(opening=opening, closing=())
    template = _read_template(dataset, vocab.tokenizer)
    tokens = ChatTokens(vocab.tokenizer, (*vocab.opening_ids, *vocab.closing_ids))
    return ConversationSource(
        **fields,
        drops_unlabelled="train_on",
        columns=columns,
        tools_column=dataset["tools_column"],
        template=template,
        tokens=tokens,
        answers=AnswerFinder(template, tokens.special_token),
        train_on=train_on,
    )


def wanted_columns(dataset: Section) -> tuple[Wanted, ...]:
    """Return the columns to read. A prompt's further parts, and the tools, may be missing."""
    names = _columns(dataset)
    wanted = [Wanted(name, Shape.ANY, 0 < i < len(names) - 1) for i, name in enumerate(names)]
    if (tools := dataset.optional_text("tools_column")) is not None:
        wanted.append(Wanted(tools, Shape.ANY, is_optional=True))
    return tuple(wanted)


def _columns(dataset: Section) -> tuple[str, ...]:
    return wanted_names(dataset) or ("messages",)


def _read_train_on(dataset: Section, has_completion: bool) -> str:
    if dataset["train_on"] is None:
        return "completion" if has_completion else "assistant"
    train_on = dataset.choice("train_on", ("all", "assistant", "last", "completion"))
    if train_on == "completion" and not has_completion:
        problem = f"is 'completion', so {dataset.name('column')} must be [prompt, completion]"
        raise dataset.error("train_on", f"{problem}. For messages there is 'last'.")
    return train_on


def _read_template(dataset: Section, tokenizer: Tokenizer) -> ChatTemplate:
    text = _template_text(dataset, tokenizer)
    key = "chat_template_file" if dataset["chat_template_file"] else "chat_template"
    if not _is_jinja(text):
        raise dataset.error(key, f"gives {quoted(text)}, which is no Jinja template")
    variables: dict[str, object] = dict(tokenizer.special_tokens)
    for role in MARKER_ROLES:
        name = f"{role}_token"
        if dataset[name] not in (None, DEFAULT_SPELLINGS[role]):
            variables[name] = dataset[name]
    variables |= _read_variables(dataset)
    try:
        return ChatTemplate(text, variables)
    except ValueError as error:
        raise dataset.error(key, f"gives a template that cannot be used: {error}") from None


def _is_jinja(text: str) -> bool:
    return "{{" in text or "{%" in text


def _template_text(dataset: Section, tokenizer: Tokenizer) -> str:
    given = dataset["chat_template"]
    if file := optional_file(dataset, "chat_template_file"):
        if given not in (None, True):
            problem = f"cannot be combined with {dataset.name('chat_template')}"
            raise dataset.error("chat_template_file", problem)
        content = file.head(4 * MOST_TEMPLATE_CHARACTERS + 4)
        try:
            return content.decode("utf-8-sig")
        except UnicodeDecodeError:
            raise DataError(f"{file}: is too long for a template, or is not UTF-8") from None
    if given is False:
        return PLAIN_TEMPLATE
    if isinstance(given, str) and _is_jinja(given):
        return given
    templates = tokenizer.config.chat_templates
    name = "default" if given is None or given is True else given
    if isinstance(name, str) and name in templates:
        return templates[name]
    choices = "a Jinja template, or false to join the texts as they are"
    if templates:
        choices = f"one of {quoted(list(templates), 200)}, {choices}"
    raise dataset.error(
        "chat_template",
        f"asks for the template {quoted(name)}, which {printable(tokenizer.name)} does not have. "
        f"Set it to {choices}; or name a 'chat_template_file'. A tokenizer has its templates only "
        "if it is given as a folder, a hub name or an object of transformers.",
    )


def _read_variables(dataset: Section) -> dict[str, object]:
    """Return a copy in JSON's own types, whose methods a template cannot misuse."""
    key = "chat_template_variables"
    given = {} if dataset[key] is None else dataset[key]
    if not isinstance(given, Mapping) or any(name in given for name in _OWN_VARIABLES):
        raise dataset.must_be(key, "a dict without 'messages' and 'add_generation_prompt'")
    variables = dict(given)
    try:
        if "today" in variables:  # YAML makes a date of it
            variables["today"] = datetime.date.fromisoformat(str(variables["today"])).isoformat()
        return dict(json.loads(json.dumps(variables)))
    except (TypeError, ValueError) as error:
        problem = f"must suit JSON, and 'today' must be a date ({printable(error)})"
        raise dataset.error(key, problem) from None


def _check_added_tokens(tokenizer: Tokenizer) -> None:
    """A template would spell out a token that only the config of a SentencePiece model has."""
    for token_id, token in tokenizer.config.added_tokens.items():
        if token_id >= len(tokenizer.pieces):
            raise DataError(
                f"{printable(tokenizer.name)}: lacks {quoted(token['content'])}, which its config "
                "adds. With transformers, save_pretrained makes a tokenizer.json that has it."
            )
