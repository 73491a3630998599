"""A model's Jinja chat template, with plain forms for whatever it would drop or reject."""

import json
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from functools import lru_cache, reduce
from itertools import combinations, count
from os.path import commonprefix
from typing import Any, NoReturn

from jinja2 import TemplateError, nodes
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment

from apportion.errors import RequestError
from apportion.prompts import plain
from apportion.prompts.conversation import Conversation, Message

Rewrite = Callable[[Conversation], Conversation]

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
_QUESTION = Message("user", "?")


class ChatTemplate:
    """Renders as transformers does. `variables` holds the special tokens' names, such as `eos_token`."""

    def __init__(self, source: str, variables: dict[str, str]) -> None:
        environment = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=[loopcontrols, _GenerationTag]
        )
        environment.filters["tojson"] = _to_json
        self._template = environment.from_string(
            source,
            {**variables, "raise_exception": _reject, "strftime_now": TODAY.strftime, "documents": None},
        )
        self._rewrites_for = lru_cache(maxsize=64)(self._choose_rewrites)

    def prompt(self, conversation: Conversation, escape: Callable[[str], str]) -> str:
        """The text up to the answer. Each string of the conversation passes through `escape` first."""
        rewritten = _apply(self._rewrites_for(_probe(conversation)), conversation)
        try:
            return self._render(rewritten, escape)
        except REJECTIONS as error:
            raise RequestError("snapshot", f"The model's chat template rejects it: {error}") from error

    def answer(self, message: Message) -> str:
        """An assistant message as the template writes it, without the end of the turn."""
        message = message._replace(name=None)
        if not message.tool_calls or not self._shows(_probe(Conversation((_QUESTION, message)))):
            return plain.plain_answer(message)
        turn = self._render(Conversation((_QUESTION, message)), open_turn=False)
        opening, closing = self.around_answer()
        return turn[len(commonprefix([turn, opening])) :].removesuffix(closing)  # noqa: RUF071

    def around_answer(self) -> tuple[str, str]:
        """What the template writes before and after the text of an assistant's turn."""
        with suppress(*REJECTIONS):
            turn = self._render(Conversation((_QUESTION, Message("assistant", "\0"))), open_turn=False)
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

    def _render(
        self, conversation: Conversation, escape: Callable[[str], str] = str, open_turn: bool = True
    ) -> str:
        return self._template.render(
            messages=_map_strings([message.as_openai(_parse) for message in conversation.messages], escape),
            tools=conversation.tools and _map_strings(json.loads(conversation.tools), escape),
            add_generation_prompt=open_turn,
        )


def _probe(conversation: Conversation) -> Conversation:
    """The same shape with a numbered mark in each field, so that all coalitions get the same rewrites."""
    marks = (f"§{number}§" for number in count())

    def arguments(logged: str) -> str:
        return f'{{"key": "{next(marks)}"}}' if isinstance(_parse(logged), dict) else next(marks)

    messages = (
        Message(
            message.role,
            next(marks),
            message.name and next(marks),
            tuple(c._replace(name=next(marks), arguments=arguments(c.arguments)) for c in message.tool_calls),
            message.tool_call_id,
        )
        for message in conversation.messages
    )
    return Conversation(tuple(messages), conversation.tools)


def _recast(conversation: Conversation, old: str, new: str) -> Conversation:
    messages = (m._replace(role=new) if m.role == old else m for m in conversation.messages)
    return conversation._replace(messages=tuple(messages))


def _apply(rewrites: tuple[Rewrite, ...], conversation: Conversation) -> Conversation:
    return reduce(lambda result, rewrite: rewrite(result), rewrites, conversation)


def _parse(arguments: str) -> dict[str, Any] | str:
    """Templates expect an object. Anything else stays the text that was logged."""
    with suppress(ValueError, RecursionError):
        if isinstance(parsed := json.loads(arguments), dict):
            return parsed
    return arguments


def _map_strings(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, str):
        return change(value)
    if isinstance(value, list):
        return [_map_strings(item, change) for item in value]
    if isinstance(value, dict):
        return {change(key): _map_strings(item, change) for key, item in value.items()}
    return value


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
