"""The source of conversations: a text source whose tokens have label weights."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow.compute as pc

from tfseq.corpus.text import LABEL_WEIGHTS, TokenField
from tfseq.sources.conversations.answers import AnswerFinder, Span
from tfseq.sources.conversations.messages import Conversation, ConversationError, conversation_of
from tfseq.sources.conversations.template import ChatTemplate
from tfseq.sources.conversations.tokens import ChatTokens
from tfseq.sources.tables.cells import Cells, Examples
from tfseq.sources.tables.origins import Arrays
from tfseq.sources.tables.shapes import Shape
from tfseq.sources.text.source import TextSource

# Raise it when the same conversation and template come to give other ids or weights.
_RULES_VERSION = 1
# A template may make much of little, so texts are tokenised whenever so many characters wait.
_CHARACTERS_AT_ONCE = 1 << 19


@dataclass(frozen=True)
class _Rendered:
    text: str
    spans: list[Span] | None  # those to learn; None stands for the whole text
    is_prompt: bool


@dataclass(frozen=True, kw_only=True, eq=False)
class ConversationSource(TextSource):
    """A dataset whose examples are conversations, written out by a chat template."""

    columns: tuple[str, ...]  # that of the messages, or those of a prompt and its completion
    tools_column: str | None
    template: ChatTemplate
    tokens: ChatTokens
    answers: AnswerFinder
    train_on: str
    # True in an encoder: a conversation that awaits an answer then gets the generation prompt.
    prompts_answers: bool = False

    @property
    def label_warning(self) -> None:
        """The markers are the template's business."""

    @property
    def end_warning(self) -> None:
        """The markers are the template's business."""

    @property
    def token_fields(self) -> Mapping[str, TokenField]:
        return {LABEL_WEIGHTS: TokenField("uint8", "float32")}

    @property
    def recipe(self) -> list[object]:
        digest = hashlib.sha256(self.template.text.encode(errors="replace")).hexdigest()
        own = [digest, self.template.variables, self.train_on, self.tools_column]
        special = self.tokens.special_token.pattern
        return ["conversations", _RULES_VERSION, *own, special, *super().recipe]

    def encode(self, block: Examples) -> Arrays:
        cells = Cells.of(block)
        parts: list[Arrays] = []
        waiting: list[_Rendered] = []
        characters = 0
        has_tools = self.tools_column is not None
        for index, conversation in enumerate(conversations_in(cells, has_tools)):
            try:
                waiting.append(self._rendered(conversation))
            except ConversationError as error:
                raise cells.error(index, str(error)) from None
            characters += len(waiting[-1].text)
            if characters > _CHARACTERS_AT_ONCE or index == len(cells) - 1:
                try:
                    parts.append(self._tokenised(waiting))
                except Exception as error:  # the tokenizers library raises nothing more specific
                    problem = f"the tokenizer fails here or soon after: {error!r}"
                    raise cells.error(index + 1 - len(waiting), problem) from error
                waiting, characters = [], 0
        return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}

    def _rendered(self, conversation: Conversation) -> _Rendered:
        if not conversation.messages:
            return _Rendered("", [], is_prompt=False)
        is_prompt = self.prompts_answers and conversation.awaits_answer
        text = self.template.render(conversation, add_generation_prompt=is_prompt)
        if is_prompt:
            return _Rendered(text, [], is_prompt)
        if self.train_on == "all":
            return _Rendered(text, None, is_prompt)
        turns = conversation.turns_to_learn(self.train_on)
        return _Rendered(text, self.answers.spans(conversation, text, turns), is_prompt)

    def _tokenised(self, examples: Sequence[_Rendered]) -> Arrays:
        rows = self.tokens.encode([example.text for example in examples])
        uncut_lengths = np.array([len(row) for row in rows])
        weights = []
        for index, example in enumerate(examples):
            if example.is_prompt and self.truncate_at is not None:
                # Whichever side training cuts, a prompt is of no use without its end.
                rows[index] = rows[index][max(len(rows[index]) - self.truncate_at, 0) :]
            if example.spans is None:
                weights.append(np.ones(len(rows[index]), np.uint8))
            else:
                weights.append(self.tokens.weights(example.text, rows[index], example.spans))
        return {
            "ids": np.concatenate(rows),
            "lengths": np.array([len(row) for row in rows]),
            "uncut_lengths": uncut_lengths,
            LABEL_WEIGHTS: np.concatenate(weights),
        }


def conversations_in(cells: Cells, has_tools: bool) -> Iterator[Conversation]:
    """Yield the conversation of each row. One that is left out has no messages."""
    sizes = sum(np.asarray(pc.binary_length(values).fill_null(0)) for values in cells.columns)
    rows = zip(*map(Shape.ANY.to_python, cells.columns), strict=True)
    for index, (row, size) in enumerate(zip(rows, np.asarray(sizes).tolist(), strict=True)):
        if cells.is_null is not None and cells.is_null[index]:
            yield Conversation([])
            continue
        content, tools = (row[:-1], row[-1]) if has_tools else (row, None)
        try:
            yield conversation_of(content, tools, size)
        except ConversationError as error:
            raise cells.error(index, str(error)) from None
