"""Chat templates, which turn a conversation into one text."""

import datetime
import json
from collections.abc import Mapping, Sequence
from typing import NoReturn

from tfseq.errors import import_extra, quoted
from tfseq.sources.conversations.messages import Conversation, ConversationError, Message

MOST_TEMPLATE_CHARACTERS = 200_000

# For `chat_template: false`.
PLAIN_TEMPLATE = (
    "{% for message in messages %}{{ message.content }}"
    "{% if message.role == 'assistant' %}{{ eos_token }}{% endif %}{% endfor %}"
)

# Some templates write the date. The real one would change the ids, and so a resumed run, each day.
_DEFAULT_TODAY = "2025-01-01"


class ChatTemplate:
    """A Jinja template, which is rendered as `apply_chat_template` of transformers does it.

    Args:
        text: The template.
        variables: What it sees beside the conversation, such as "eos_token". They suit JSON.

    Raises:
        ValueError: The template cannot be compiled.
    """

    def __init__(self, text: str, variables: Mapping[str, object]) -> None:
        jinja = import_extra("jinja2", "subwords")
        from tfseq.sources.conversations import sandbox

        if len(text) > MOST_TEMPLATE_CHARACTERS:
            raise ValueError(f"it has over {MOST_TEMPLATE_CHARACTERS:,} characters")
        try:
            self._compiled = sandbox.compile_template(text)
        except jinja.TemplateSyntaxError as error:
            raise ValueError(f"line {error.lineno}: {quoted(error.message, 200)}") from None
        except (RecursionError, SyntaxError, MemoryError):  # Python limits how deep blocks nest
            raise ValueError("it is nested too deeply") from None
        self.text = text
        self.variables = dict(variables)
        self._render = sandbox.render
        self._variables_size = len(json.dumps(self.variables))
        today = datetime.datetime.fromisoformat(str(variables.get("today", _DEFAULT_TODAY)))
        self._given = {
            "documents": None,
            "tools": None,
            **variables,
            "raise_exception": _raise_exception,
            "strftime_now": lambda form: today.strftime(form[:100]),
        }

    def __reduce__(self) -> tuple[object, ...]:
        return ChatTemplate, (self.text, self.variables)  # compiled code cannot be pickled

    def render(
        self,
        conversation: Conversation,
        messages: Sequence[Message] | None = None,
        add_generation_prompt: bool = False,
    ) -> str:
        """Return the text of a conversation, or of other `messages` with its tools."""
        variables = self._given | {
            "messages": conversation.messages if messages is None else messages,
            "add_generation_prompt": add_generation_prompt,
        }
        if conversation.tools is not None:
            variables["tools"] = conversation.tools
        try:
            text = self._render(self._compiled, variables, conversation.size + self._variables_size)
            text.encode()  # a template may spell half a character
        except Exception as error:  # a template can cause any error of Python's operators
            raise ConversationError(
                f"the chat template fails: {quoted(str(error), 300)}"
            ) from error
        return text


def _raise_exception(message: object) -> NoReturn:
    """What a template calls to refuse a conversation."""
    raise ValueError(message)
