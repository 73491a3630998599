"""How long a text is: in tokens where the model's tokenizer is known, and else in kinds of characters."""

import string
from contextlib import suppress
from functools import cache
from threading import Lock

from apportion.backends.chat_tokenizer import ChatTokenizer
from apportion.backends.declarations import Declaration
from apportion.errors import BackendError, RequestError
from apportion.prompts.conversation import Conversation
from apportion.prompts.plain import plain_answer
from apportion.subjects.media import media_tokens

Amounts = dict[str, float]
"""By the names of a `rates.Law`."""
_LETTERS = (string.ascii_letters + " ").encode()
_loading = Lock()


def added(*terms: tuple[float, Amounts]) -> Amounts:
    """The sum of each term's amounts times its weight."""
    total: Amounts = {}
    for weight, amounts in terms:
        for name, amount in amounts.items() if weight else ():
            total[name] = total.get(name, 0) + weight * amount
    return total


def size_of_text(text: str, model: Declaration) -> Amounts:
    tokenizer = tokenizer_of(model)
    return {"tokens": len(tokenizer.answer_ids(text))} if tokenizer else _characters(text)


def size_of_prompt(prompt: Conversation, model: Declaration) -> Amounts:
    if not prompt.media and (tokenizer := tokenizer_of(model)):
        # Whether the template takes this conversation is for the job to find out.
        with suppress(RequestError, BackendError):
            return {"tokens": len(tokenizer.prompt_ids([prompt])[0])}
    size = size_of_text("".join([prompt.tools or "", *map(plain_answer, prompt.messages)]), model)
    if prompt.media:
        size["media"] = sum(media_tokens(one, model) for one in prompt.media)
    return size | {"messages": len(prompt.messages), "prompts": 1}


def tokenizer_of(model: Declaration) -> ChatTokenizer | None:
    """The first call for a model may download its tokenizer."""
    if not (source := model.tokenizer_source):
        return None
    with _loading:
        return _load(*source)


@cache
def _load(model_id: str, revision: str) -> ChatTokenizer | None:
    # The tokenizers library raises plain exceptions. Without it, sizes are learnt from usage.
    with suppress(Exception):
        return ChatTokenizer(model_id, revision)
    return None


def _characters(text: str) -> Amounts:
    """`narrow` ones take two bytes, as Cyrillic and Arabic do, and `wide` ones more, as Chinese does."""
    plain = text.encode("ascii", "ignore")
    signs, others = len(plain.translate(None, _LETTERS)), len(text) - len(plain)
    size: Amounts = {"letters": len(plain) - signs, "signs": signs}
    if others:
        size["wide"] = min(len(text.encode()) - len(plain) - 2 * others, others)
        size["narrow"] = others - size["wide"]
    return size
