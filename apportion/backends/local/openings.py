"""Where a prompt's opening ends: the tools and system messages that other conversations have too."""

from collections.abc import Callable, Sequence
from itertools import takewhile

from apportion.backends import reuse
from apportion.backends.local.tree import shared_length
from apportion.prompts.conversation import Conversation, Message

# Few messages start with this, so a prompt shares with its opening's stand-in only what comes before.
_ANY_QUESTION = Message("user", "§")


def opening_lengths(
    prompts: Sequence[Conversation],
    ids: Sequence[list[int]],
    tokenize: Callable[[Sequence[Conversation]], list[list[int]]],
) -> list[int]:
    """In tokens. All are zero unless openings recur."""
    if not reuse.recurring.get():
        return [0] * len(prompts)
    stand_ins = [prompt._replace(messages=(*_instructions(prompt), _ANY_QUESTION)) for prompt in prompts]
    distinct = list(dict.fromkeys(stand_ins))
    tokens = dict(zip(distinct, tokenize(distinct), strict=True))
    return [shared_length(tokens[one], own[:-1]) for one, own in zip(stand_ins, ids, strict=True)]


def _instructions(prompt: Conversation) -> list[Message]:
    return list(takewhile(lambda message: message.role in ("system", "developer"), prompt.messages))
