"""The assistant's turn as a chat template writes it for the finished conversation.

It is read off marked copies of the conversation, from the prompt's last mark on. All text here is escaped, so
the control tokens in it are the template's own.
"""

import re
from os.path import commonprefix

from apportion.answers.visible import around_tags, reasoning_end
from apportion.backends.chat_template import MARK, QUESTION, ChatTemplate, probe_of
from apportion.backends.message_forms import Escape, with_tags
from apportion.prompts.conversation import Conversation, Message, ToolCall
from apportion.prompts.plain import plain_answer

_TEXT, _NAME, _REASONING = "§text§", "§name§", "§reasoning§"
_CALL = (ToolCall("call_1", _NAME, "{}"),)
_CALL_WITH_ARGUMENT = (ToolCall("call_1", _NAME, '{"key": "value"}'),)
_OPEN_TAG = re.compile(r"(<think>|\[THINK\])\s*\Z")


class AnswerTurn:
    def __init__(
        self, template: ChatTemplate, probe: Conversation, escape: Escape, control: re.Pattern[str]
    ) -> None:
        self._template, self._escape, self._control = template, escape, control
        # A template may take this prompt and yet no answer after it, as after another answer.
        asked = probe._replace(messages=(QUESTION,))
        for self._probe in (probe, asked) if probe.messages else (asked,):
            prompt = template.prompt(self._probe, escape)
            *_, last = MARK.finditer(prompt)
            self._last_mark, self.opened = last[0], prompt[last.end() :]
            before, shown, self._closing = self._turn(Message("assistant", _TEXT)).partition(_TEXT)
            if shown:
                break
        self._before_text = before if shown else self.opened

        to_name, named, after = self._turn(Message("assistant", "", tool_calls=_CALL)).partition(_NAME)
        start = self._shared(self._before_text, to_name)
        start += reasoning_end(to_name[start:])
        opening = to_name[start:].lstrip()
        self._before_call = to_name.removesuffix(opening) if named else self._before_text
        # Where a call starts with the tool's name, what follows the name tells it from text.
        self._call = re.compile(re.escape(opening) or rf"(?m)^[\w.-]+{re.escape(after[:2])}")
        before, _, after = self._turn(Message("assistant", _TEXT, tool_calls=_CALL)).partition(_TEXT)
        self._before_both = before if _NAME in after else self._before_text

        thought = Message("assistant", f"<think>{_REASONING}</think>{_TEXT}")
        before, shown, after = self._turn(thought).partition(_REASONING)
        if template.reasons_apart and opening and not shown:
            # Some templates keep reasoning only before a call.
            turn = self._turn(thought._replace(tool_calls=_CALL)).partition(opening)[0]
            before, _, after = turn.partition(_REASONING)
        self._may_reason = before.startswith(self.opened)
        self._before_reasoning = before[self._shared(before, self.opened) :]
        self._text_header = self._before_text[self._shared(self._before_text, self.opened) :]
        to_text = after.partition(_TEXT)[0].strip() if template.reasons_apart else ""
        self._after_reasoning = to_text.removesuffix(self._text_header) or to_text
        call = self._call_text(Message("assistant", "", tool_calls=_CALL_WITH_ARGUMENT)) or ""
        self.markup = frozenset(control.findall(call + self._before_reasoning + to_text))
        """The control tokens that the model writes within its turn."""
        self.open_tag = tag[0] if (tag := _OPEN_TAG.search(self.opened)) else ""
        """Set where the prompt itself opens the reasoning."""

    def lead(self, answer: str) -> str:
        """What stands before this answer, in place of `opened`."""
        opening, _, closing = around_tags(answer[: reasoning_end(answer) or None])
        if opening:
            return self._before_text.partition(opening.strip())[0]
        if closing:
            return self.opened
        if call := self._call.search(answer):
            if not call.start():
                return self._before_call
            # A generated call may have a header of its own, in place of a text's.
            header = self._control.match(self._text_header)
            return self.opened if header and answer.startswith(header[0]) else self._before_both
        return self._before_text

    def write(self, message: Message) -> str:
        """A logged message, without its lead and the end of the turn."""
        content = message.content
        end = reasoning_end(content)
        reasoning, text = with_tags(content[:end], self._escape), content[end:]
        if not message.tool_calls:
            return reasoning + self._escape(text)
        said = self._with_calls(Message("assistant", text.strip(), tool_calls=message.tool_calls))
        return f"{reasoning}\n\n{said}" if reasoning else said

    def adopt(self, generated: str) -> str:
        """A generated answer, in which the model's markup is its own."""
        end = reasoning_end(generated) or len(around_tags(generated)[0])
        parts = self._control.split(generated[end:])
        own = (part if part in self.markup else self._escape(part) for part in parts)
        return with_tags(generated[:end], self._escape) + "".join(own)

    def as_logged(self, generated: str) -> str:
        """What the model wrote after `opened`, as a log would hold it: any reasoning first, in tags."""
        if self._after_reasoning:
            reasoning, ended, text = generated.partition(self._after_reasoning)
            tagged = f"<think>\n{reasoning.removeprefix(self._before_reasoning).strip()}"
            # The header of what follows the reasoning may be unfinished too.
            text = "" if self._text_header.startswith(text) else text.removeprefix(self._text_header)
            if ended:
                return f"{tagged}\n</think>\n\n{text.lstrip()}"
            if self._may_reason and generated.startswith(self._before_reasoning):
                return tagged
        return self.open_tag + generated if self.open_tag else generated.removeprefix(self._text_header)

    def _with_calls(self, message: Message) -> str:
        """Where the template shows only one call, or no text before it, the parts follow one another."""
        probe = probe_of(Conversation((message,))).messages[0]
        shown = MARK.findall(self._call_text(probe) or "")
        wanted = MARK.findall(plain_answer(probe))
        if set(shown) >= set(wanted) and shown[0] == wanted[0] and (text := self._call_text(message)):
            return text
        if not message.content and len(message.tool_calls) == 1:
            return self._escape(plain_answer(message))
        calls = (self._with_calls(Message("assistant", "", tool_calls=(one,))) for one in message.tool_calls)
        return "\n".join(filter(None, [self._escape(message.content), *calls]))

    def _call_text(self, message: Message) -> str | None:
        turn, lead = self._turn(message), self._before_both if message.content else self._before_call
        if not turn.startswith(lead):
            return None
        text = turn.removeprefix(lead)
        if text.endswith(self._closing):
            return text.removesuffix(self._closing).strip()
        # A turn that calls a tool may end with a token of its own.
        *body, last = self._control.split(text)
        return ("".join(body[:-1]) if body and not last.strip() else text).strip()

    def _turn(self, answer: Message) -> str:
        return self._template.finished(self._probe, answer, self._escape).partition(self._last_mark)[2]

    def _shared(self, one: str, other: str) -> int:
        """The length of their common start, which cuts no control token."""
        length = len(commonprefix([one, other]))  # noqa: RUF071
        cut = (token for token in self._control.finditer(one) if token.start() < length < token.end())
        return next((token.start() for token in cut), length)
