"""A model's Jinja chat template, with plain forms for whatever it would drop or reject."""

import json
import re
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from functools import cached_property, lru_cache, reduce
from itertools import combinations, count, starmap
from os.path import commonprefix
from typing import Any, NoReturn

from jinja2 import TemplateError, nodes
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment

from apportion.answers.visible import has_text_beside_calls
from apportion.backends.message_forms import CALL_FORMS, Escape, Form, in_form, map_strings, parse_arguments
from apportion.errors import RequestError
from apportion.prompts import plain
from apportion.prompts.conversation import Conversation, Message, Templating, ToolCall

Json = dict[str, Any]
Rewrite = Callable[[Conversation], Conversation]
_CallShape = tuple[str, bool]
_Shape = tuple[str, str | None, tuple[_CallShape, ...], str | None]
"""A message's role, name, calls and `tool_call_id`, as far as its probe depends on them."""

# In the order in which they apply. The fewest that make the template show everything are used.
REWRITES: tuple[Rewrite, ...] = (
    plain.inline_tools,
    plain.inline_calls,
    plain.inline_names,
    plain.developer_as_system,
    plain.tool_as_user,
    plain.system_as_user,
    plain.alternate_turns,
)
# Templates that print the date get this one, so that a payoff does not depend on the day.
TODAY = datetime(2025, 1, 1)
# A template is a program: it rejects input by raising, or by tripping over it.
REJECTIONS = (TemplateError, TypeError, ValueError, LookupError)
MARK = re.compile(r"§\d+§")
QUESTION = Message("user", "§9§")
_BEFORE_0_3 = Templating(before_0_3=True)


class ChatTemplate:
    """Renders as transformers does. `variables` holds the special tokens' names, such as `eos_token`."""

    def __init__(self, source: str, variables: dict[str, str]) -> None:
        environment = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=[loopcontrols, _GenerationTag]
        )
        environment.filters["tojson"] = _to_json
        self._template = environment.from_string(
            source,
            {**variables, "raise_exception": _reject, "strftime_now": TODAY.strftime},
        )
        self._rewrites_for = lru_cache(maxsize=64)(self._choose_rewrites)

    def prompt(self, conversation: Conversation, escape: Escape) -> str:
        """The text up to the answer. Each string of the conversation passes through `escape` first."""
        rewritten = _apply(self._rewrites_for(probe_of(conversation)), conversation)
        try:
            return self._render(rewritten, escape)
        except REJECTIONS as error:
            raise RequestError("snapshot", f"The model's chat template rejects it: {error}") from error

    def finished(self, probe: Conversation, answer: Message, escape: Escape) -> str:
        """The text of a probe with its answer. Empty if the template rejects that."""
        prompt = _apply(self._rewrites_for(probe), probe)
        with suppress(*REJECTIONS):
            return self._render(prompt._replace(messages=(*prompt.messages, answer)), escape, open_turn=False)
        return ""

    @property
    def reasons_apart(self) -> bool:
        return self._form.reasoning_apart

    def answer(self, message: Message) -> str:
        """An assistant message as 0.2.0 scored it."""
        answered = Conversation((QUESTION, message._replace(name=None)), templating=_BEFORE_0_3)
        if not message.tool_calls or not self._shows(probe_of(answered)):
            return plain.plain_answer(message)
        turn = self._render(answered, open_turn=False)
        opening, closing = self.around_answer()
        return turn[len(commonprefix([turn, opening])) :].removesuffix(closing)  # noqa: RUF071

    def around_answer(self) -> tuple[str, str]:
        """What the template writes before and after the text of an assistant's turn."""
        with suppress(*REJECTIONS):
            turn = self._render(Conversation((QUESTION, Message("assistant", "\0"))), open_turn=False)
            opening, _, closing = turn.partition("\0")
            return opening, closing
        return "", ""

    def _choose_rewrites(self, probe: Conversation) -> tuple[Rewrite, ...]:
        for size in range(len(REWRITES) + 1):
            for rewrites in combinations(REWRITES, size):
                if self._shows(probe, rewrites):
                    return rewrites
        if self._shows(probe, (plain.single_turn,)):
            return (plain.single_turn,)
        if probe.templating.kwargs != "{}" and self._try(Conversation((QUESTION,))):
            raise RequestError("snapshot.chat_template_kwargs", "The model's chat template rejects these.")
        raise RequestError(
            "config.backend", "This model's chat template cannot show a user's text. Pick another."
        )

    def _shows(self, probe: Conversation, rewrites: tuple[Rewrite, ...] = ()) -> bool:
        """Whether each field of the probe arrives under its own role, and emptied messages render too."""
        rewritten = _apply(rewrites, probe)
        emptied = probe._replace(messages=tuple(message.with_content("") for message in probe.messages))
        text = self._try(rewritten)
        if text is None or self._try(_apply(rewrites, emptied)) is None:
            return False
        if rewritten.tools and text == self._try(rewritten._replace(tools=None)):
            return False
        for role in {message.role for message in rewritten.messages} - {"user", "assistant"}:
            as_user, as_assistant = (
                self._try(_recast(rewritten, role, new)) for new in ("user", "assistant")
            )
            if text == as_assistant != as_user:
                return False
        return set(text.split("§")) >= set(plain.transcript(probe._replace(tools=None)).split("§")[1::2])

    def _try(self, conversation: Conversation) -> str | None:
        with suppress(*REJECTIONS):
            return self._render(conversation)
        return None

    def _render(self, conversation: Conversation, escape: Escape = str, open_turn: bool = True) -> str:
        form = None if conversation.templating.before_0_3 else self._form
        messages = [in_form(message, form, escape) for message in conversation.messages]
        tools = conversation.tools and map_strings(json.loads(conversation.tools), escape)
        kwargs = map_strings(json.loads(conversation.templating.kwargs), escape)
        return self._run(messages, open_turn, tools, kwargs)

    def _run(
        self, messages: list[Json], open_turn: bool, tools: Any = None, kwargs: Json | None = None
    ) -> str:
        messages = [one | {"content": self._content(one["content"])} for one in messages]
        given = {key: value for key, value in (kwargs or {}).items() if key not in self._template.globals}
        return self._template.render(
            {"documents": None} | given, messages=messages, tools=tools, add_generation_prompt=open_turn
        )

    def _content(self, text: str | None) -> str | list[Json] | None:
        return [text_part(text)] if text is not None and self._needs_parts else text

    @cached_property
    def _needs_parts(self) -> bool:
        """Some templates for images show a text only as one of a list of parts."""

        def shows(content: str | list[Json]) -> bool:
            with suppress(*REJECTIONS):
                messages = [{"role": "user", "content": content}]
                return QUESTION.content in self._template.render(messages=messages)
            return False

        return not shows(QUESTION.content) and shows([text_part(QUESTION.content)])

    @cached_property
    def _form(self) -> Form:
        """The first in which the template shows a call, and how it takes reasoning."""
        question, call = QUESTION.as_openai(), (ToolCall("call_1", "§0§", '{"key": "§1§"}'),)

        def marks(*messages: Json) -> set[str]:
            with suppress(*REJECTIONS):
                return set(MARK.findall(self._run([question, *messages], open_turn=False)))
            return set()

        def answer(form: Form, text: str, calls: tuple[ToolCall, ...] = ()) -> Json:
            return in_form(Message("assistant", text, tool_calls=calls), form, str)

        form = next((one for one in CALL_FORMS if marks(answer(one, "", call)) >= {"§0§", "§1§"}), Form())
        thought, apart = "<think>§2§</think>§3§", form._replace(reasoning_apart=True, apart_beside_both=True)
        reads_tags = "§2§" not in marks(answer(form, thought), question)
        if reads_tags or "§2§" not in marks(answer(apart, thought)) | marks(answer(apart, thought, call)):
            return form
        return apart._replace(apart_beside_both="§2§" in marks(answer(apart, thought, call)))


def text_part(text: str) -> Json:
    return {"type": "text", "text": text}


def probe_of(conversation: Conversation) -> Conversation:
    """The same shape with a numbered mark in each field, so that all coalitions get the same rewrites."""
    templating = conversation.templating
    # Many templates drop the text beside a call, which is no loss where there is none.
    beside_calls = (
        templating.before_0_3 or templating.text_beside_calls or has_text_beside_calls(conversation)
    )
    shapes = [
        (role, name and "name", tuple(map(_shape_of, calls)), call_id)
        for role, _, name, calls, call_id in conversation.messages
    ]
    return conversation._replace(messages=_marked(tuple(shapes), beside_calls))


def _shape_of(call: ToolCall) -> _CallShape:
    return call.id, isinstance(parse_arguments(call.arguments), dict)


@lru_cache(maxsize=16)
def _marked(shapes: tuple[_Shape, ...], beside_calls: bool) -> tuple[Message, ...]:
    marks = (f"§{number}§" for number in count())

    def call(call_id: str, takes_object: bool) -> ToolCall:
        return ToolCall(call_id, next(marks), f'{{"key": "{next(marks)}"}}' if takes_object else next(marks))

    return tuple(
        Message(
            role,
            next(marks) if beside_calls or not calls else "",
            name and next(marks),
            tuple(starmap(call, calls)),
            call_id,
        )
        for role, name, calls, call_id in shapes
    )


def _recast(conversation: Conversation, old: str, new: str) -> Conversation:
    messages = (m._replace(role=new) if m.role == old else m for m in conversation.messages)
    return conversation._replace(messages=tuple(messages))


def _apply(rewrites: tuple[Rewrite, ...], conversation: Conversation) -> Conversation:
    rewritten = reduce(lambda result, rewrite: rewrite(result), rewrites, conversation)
    return rewritten._replace(templating=conversation.templating)


def _to_json(value: Any, ensure_ascii: bool = False, **options: Any) -> str:
    """Jinja's own filter escapes HTML and sorts keys."""
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)


def _reject(message: str) -> NoReturn:
    raise TemplateError(message)


class _GenerationTag(Extension):
    """`{% generation %}` marks text for training, and changes nothing here."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Parser) -> list[nodes.Node]:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)
