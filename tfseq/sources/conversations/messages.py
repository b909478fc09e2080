"""From the cells of a row to a conversation, in the form that chat templates take."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tfseq.errors import quoted

# A dict with a "role", and mostly a "content". Further keys, such as "tool_calls", are kept.
Message = dict[str, Any]

ASSISTANT = "assistant"
MOST_MESSAGES = 2000

# The roles that templates know, by what data sets such as ShareGPT call them, in lower case.
_ROLE_OF_NAME = {
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys((ASSISTANT, "gpt", "chatgpt", "bard", "bing", "bot", "model"), ASSISTANT),
    **dict.fromkeys(("tool", "observation"), "tool"),
    "function_call": ASSISTANT,
    "system": "system",
}


class ConversationError(ValueError):
    """One conversation cannot be used. Whoever catches it adds the file and the line."""


@dataclass(frozen=True)
class Conversation:
    """One example."""

    messages: list[Message]
    completion_start: int = 0  # the first message that came from a completion column
    tools: list[object] | None = None
    size: int = 0  # about the number of its characters, which sets a template's limits

    @property
    def awaits_answer(self) -> bool:
        """True if the last message is not the assistant's."""
        return bool(self.messages) and self.messages[-1]["role"] != ASSISTANT

    def turns_to_learn(self, train_on: str) -> list[int]:
        """Return the places of the assistant's messages that `train_on` picks."""
        turns = [i for i, message in enumerate(self.messages) if message["role"] == ASSISTANT]
        if train_on == "completion":
            return [turn for turn in turns if turn >= self.completion_start]
        return turns[-1:] if train_on == "last" else turns


def conversation_of(cells: Sequence[object], tools: object = None, size: int = 0) -> Conversation:
    """Read one cell of messages, or the cells of a prompt and then that of its completion."""
    if len(cells) == 1:
        prompt, completion = [], _messages(_parsed(cells[0], "messages"))
    else:
        prompt, completion = _prompt(cells[:-1]), _text_or_messages(cells[-1], ASSISTANT)
    if len(prompt) + len(completion) > MOST_MESSAGES:
        raise ConversationError(f"a conversation may have at most {MOST_MESSAGES:,} messages")
    listed_tools = _parsed(tools, "tools") if tools else None
    return Conversation(prompt + completion, len(prompt), listed_tools or None, size)


def is_message(value: object) -> bool:
    """Return True for a dict that says who speaks."""
    return isinstance(value, Mapping) and ("role" in value or "from" in value)


def texts_of(message: Message) -> list[str]:
    """Return a message's content, which may be a list of parts, as texts."""
    content = message.get("content", [])
    parts = content if isinstance(content, list) else [content]
    texts = [part.get("text") if isinstance(part, dict) else part for part in parts]
    return [text for text in texts if isinstance(text, str)]


def _parsed(cell: object, what: str) -> list[Any]:
    """Return a list, which may be written as JSON, as it must be in a CSV file."""
    value = cell
    if isinstance(cell, str):
        try:
            value = json.loads(cell)
            json.dumps(value, ensure_ascii=False).encode()  # escapes may spell half a character
        except (ValueError, RecursionError):
            value = None
    if not isinstance(value, list):
        advice = ". For a prompt and a completion, 'column' names both" * (what == "messages")
        raise ConversationError(f"{quoted(cell)} is no list of {what}{advice}")
    return value


def _prompt(cells: Sequence[object]) -> list[Message]:
    """Several texts, such as Alpaca's instruction and input, are the paragraphs of one message."""
    filled = [cell for cell in cells if cell not in (None, "")] or [""]
    if len(filled) == 1:
        return _text_or_messages(filled[0], "user")
    return [{"role": "user", "content": "\n\n".join(map(_text, filled))}]


def _text_or_messages(cell: object, role: str) -> list[Message]:
    if isinstance(cell, list | dict):
        return _messages(cell if isinstance(cell, list) else [cell])
    return [] if cell is None else [{"role": role, "content": _text(cell)}]


def _text(cell: object) -> str:
    if isinstance(cell, list | dict):
        raise ConversationError(f"{quoted(cell)} is no text")
    return cell if isinstance(cell, str) else json.dumps(cell)


def _messages(entries: list[object]) -> list[Message]:
    return [_message(entry, number) for number, entry in enumerate(entries, 1)]


def _message(entry: object, number: int) -> Message:
    if not isinstance(entry, dict):
        raise ConversationError(f"message {number} is {quoted(entry)}, and not an object")
    # Parquet gives every message all keys that any message has.
    message = {key: value for key, value in entry.items() if value is not None}
    if "role" not in message and "from" in message:
        message["role"] = message.pop("from")
        if "value" in message:
            message["content"] = message.pop("value")
    role = message.get("role")
    if not isinstance(role, str) or not ("content" in message or "tool_calls" in message):
        raise ConversationError(
            f"message {number} needs 'role' and 'content', or 'from' and 'value', but has values "
            f"for {quoted([key for key in entry if entry[key] is not None], 100)}"
        )
    message["role"] = _ROLE_OF_NAME.get(role.strip().lower(), role)
    if not isinstance(message.get("content", ""), str | list | dict):
        message["content"] = _text(message["content"])
    return message
