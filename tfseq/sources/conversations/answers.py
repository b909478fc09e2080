"""Finding the assistant's answers in the text that a template has made of a conversation.

An answer is what a model has to write: all from the end of the generation prompt up to and with
the end marker. Templates trim and rewrite what they are given, and treat the last turn differently,
so neither searching for the content nor rendering turn by turn finds that in general.

Instead the conversation is rendered once more, with a single character, a *stand-in*, in the place
of each answer. That shows the *frame*: the texts before, between and after the answers. The answers
are what the real text has between these. A frame is used only if it fits in exactly one way.
"""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice

from tfseq.sources.conversations.messages import (
    ASSISTANT,
    Conversation,
    ConversationError,
    Message,
    texts_of,
)
from tfseq.sources.conversations.template import ChatTemplate
from tfseq.warning_log import warn

# Where an answer starts and stops, in characters.
Span = tuple[int, int]

# No change of case, and no trimming, touches Unicode's private characters.
_PRIVATE_CHARACTER = re.compile("[\U000f0000-\U0010fffd]")
_PRIVATE_CODES = range(0xF0000, 0x10FFFE)


@dataclass(frozen=True)
class _Habits:
    """What a template writes around the content of a last answer."""

    lead: str  # between the generation prompt and the content, such as an empty <think> block
    end_marker: str  # after the content, up to and with the first special token
    trailer: str  # after that


class AnswerFinder:
    """Finds answers for one template. `special_token` matches the tokenizer's special tokens."""

    def __init__(self, template: ChatTemplate, special_token: re.Pattern[str]) -> None:
        self._template = template
        self._special_token = special_token
        self._habits: dict[tuple[bool, bool], _Habits] = {}

    def spans(self, conversation: Conversation, text: str, turns: Sequence[int]) -> list[Span]:
        """Return where these turns stand in the text. One that the template drops has no span."""
        if not turns:
            return []
        habits = self._habits_for(conversation, turns[0])
        spans = self._by_frame(conversation, text, turns, habits)
        if spans is not None:
            return spans
        return [span for turn in turns for span in self._one(conversation, text, turn, habits)]

    def _one(self, conversation: Conversation, text: str, turn: int, habits: _Habits) -> list[Span]:
        """Find one turn. This is for the rare conversation whose whole frame does not fit."""
        spans = self._by_frame(conversation, text, [turn], habits)
        if spans is not None:
            return spans
        messages = conversation.messages
        # What follows may depend on the answer, as a tool's result does on the call.
        with suppress(ConversationError):
            prompt = self._template.render(conversation, messages[:turn], True)
            answered = self._template.render(conversation, messages[: turn + 1])
            answered = answered.removesuffix(habits.trailer)
            if text.startswith(answered) and answered.startswith(prompt) and answered != prompt:
                return [(len(prompt), len(answered))]
        with suppress(ConversationError):
            if self._template.render(conversation, messages[:turn] + messages[turn + 1 :]) == text:
                return []
        raise ConversationError(
            f"where message {turn + 1} stands in the chat template's text cannot be told, since "
            "the template repeats it, or changes other turns by it. Use another 'chat_template', "
            "or set 'train_on' to 'all'."
        )

    def _by_frame(
        self, conversation: Conversation, text: str, turns: Sequence[int], habits: _Habits
    ) -> list[Span] | None:
        """Return the turns' spans, or None if their frame does not fit in exactly one way."""
        taken = set(_PRIVATE_CHARACTER.findall(text))
        free = (char for char in map(chr, _PRIVATE_CODES) if char not in taken)
        stand_ins = list(islice(free, len(turns)))
        if len(stand_ins) < len(turns):
            return None
        messages = list(conversation.messages)
        for turn, stand_in in zip(turns, stand_ins, strict=True):
            messages[turn] = _message(ASSISTANT, stand_in, _has_parts(messages[turn]))
        try:
            probe = self._template.render(conversation, messages)
        except ConversationError:
            return None
        found = [match for match in _PRIVATE_CHARACTER.finditer(probe) if match[0] not in taken]
        if len({match[0] for match in found}) < len(found) or _hides_results(messages, text, probe):
            return None

        frame, start = [], 0
        for match in found:
            frame.append(probe[start : match.start()].removesuffix(habits.lead))
            start = self._end_of_answer(probe, match.end(), habits)
        frame.append(probe[start:])
        return _gaps(text, frame)

    def _end_of_answer(self, text: str, content_end: int, habits: _Habits) -> int:
        """Return where an answer stops. An earlier turn may not end as the last one does."""
        if text.startswith(habits.end_marker, content_end):
            return content_end + len(habits.end_marker)
        if other_marker := self._special_token.match(text, content_end):
            return other_marker.end()
        # Only the last turn gets the special token. The others may have what comes before it.
        ending = self._special_token.sub("", habits.end_marker)
        while not text.startswith(ending, content_end):
            ending = ending[:-1]
        return content_end + len(ending)

    def _habits_for(self, conversation: Conversation, turn: int) -> _Habits:
        """Some templates insist on a system message, or on content in parts."""
        messages = conversation.messages
        form = (messages[0]["role"] == "system", _has_parts(messages[turn]))
        if form not in self._habits:
            self._habits[form] = self._find_habits(*form)
        if not self._habits[form].end_marker:
            warn(
                "The chat template writes nothing after an answer, so a model cannot learn where "
                "one ends. Let the template write the 'eos_token', and set that hparam if need be."
            )
        return self._habits[form]

    def _find_habits(self, has_system: bool, has_parts: bool) -> _Habits:
        """Render a question and its answer, to see what the template puts around that."""
        roles = ["system", "user"] if has_system else ["user"]
        question = Conversation([_message(role, "Hello", has_parts) for role in roles])
        stand_in = chr(_PRIVATE_CODES[0])
        answered = [*question.messages, _message(ASSISTANT, stand_in, has_parts)]
        prompt = self._template.render(question, add_generation_prompt=True)
        before, *afters = self._template.render(question, answered).split(stand_in)
        if not afters:
            raise ConversationError(
                "the chat template does not write the 'content' of the role 'assistant', so its "
                "answers cannot be found. Use another 'chat_template', or set 'train_on' to 'all'."
            )
        after = afters[-1]
        special = self._special_token.search(after)
        end = special.end() if special else len(after)
        lead = before[len(prompt) :] if before.startswith(prompt) else ""
        return _Habits(lead, after[:end], after[end:])


def _has_parts(message: Message) -> bool:
    return isinstance(message.get("content"), list)


def _message(role: str, text: str, has_parts: bool) -> Message:
    return {"role": role, "content": [{"type": "text", "text": text}] if has_parts else text}


def _hides_results(messages: Sequence[Message], text: str, probe: str) -> bool:
    """True if a tool's result went with its call. It would then pass for a part of the answer."""
    results = [
        part.strip() for each in messages if each["role"] == "tool" for part in texts_of(each)
    ]
    return any(result not in probe and result in text for result in results)


def _gaps(text: str, frame: Sequence[str]) -> list[Span] | None:
    """Return what lies between the frame's parts, if the text has them in exactly one way.

    That is so if seeking each as early as possible, and as late, comes to the same.
    """
    if len(frame) == 1:
        return [] if text == frame[0] else None
    first, *middle, last = frame
    low, high = len(first), len(text) - len(last)
    if low > high or not (text.startswith(first) and text.endswith(last)):
        return None
    spans, start = [], low
    for part in middle:
        stop = text.find(part, start, high)
        if stop < 0:
            return None
        spans.append((start, stop))
        start = stop + len(part)
    limit = high
    for part, (_, stop) in zip(reversed(middle), reversed(spans), strict=True):
        limit = text.rfind(part, low, limit)
        if limit != stop:
            return None
    return [*spans, (start, high)]
