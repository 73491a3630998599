"""Finds out whether a server reads all of a prompt. Some drop what is past their context, and say nothing.

The full prompt goes out twice, with one filler word after each message and then with many. A server that
reads it all counts every added word, since each is a token. One that cuts has no room for them, or drops some
with their message.
"""

import math
from functools import partial

from apportion import facts
from apportion.backends.base import CountsTokens, LanguageModel
from apportion.backends.declarations import ApiModel, Declaration
from apportion.errors import BackendError
from apportion.prompts.conversation import Conversation
from apportion.prompts.plain import transcript
from apportion.subjects.base import Evaluator

_FILLER = " the"
_FITS_ANY_CONTEXT_BYTES = 1000
# No context is this small, so a count below it that never moves is made up.
_SMALLEST_CONTEXT = 32


def probes(declaration: Declaration, prompt: Conversation) -> int:
    """How many calls the check takes."""
    checked = isinstance(declaration, ApiModel) and declaration.check_context
    long = checked and len(transcript(prompt).encode()) > _FITS_ANY_CONTEXT_BYTES
    return len(facts.TOKENS_READ) if long else 0


def check_read_whole(evaluator: Evaluator[LanguageModel], prompt: Conversation, new_tokens: int) -> None:
    """The added words stand for the answer, which must fit too."""
    declared = evaluator.declaration
    # Some chat templates leave out the text beside a tool call, and earlier thinking.
    texts = [message.content for message in prompt.messages if not message.tool_calls]
    filled = len(texts)
    if not (filled and probes(declared, prompt)):
        return
    added = max(2, math.ceil((new_tokens + declared.thinking_tokens) / filled))

    def count(words: int) -> int:
        model = evaluator.model
        if not isinstance(model, CountsTokens):
            return 0
        return evaluator.only(model.count_tokens([_with_filler(prompt, words)]))

    few, many = (
        evaluator.ledger.once(fact, partial(count, words))
        for fact, words in zip(facts.TOKENS_READ, (1, 1 + added), strict=True)
    )
    if not (few and many) or few == many < _SMALLEST_CONTEXT:
        return
    # A server that removes whole blocks still counts every added word, but too few tokens in all.
    words = sum(len(text.rpartition("</think>")[2].split()) for text in texts)
    if many - few < added * (filled - 0.5) or few < 0.75 * words:
        raise BackendError(
            f"the server of {declared.name} cuts this prompt: it read {few} tokens of it, and {many} after "
            f"{added * filled} were added for the answer. Give the model a longer context (for Ollama, set "
            "OLLAMA_CONTEXT_LENGTH), or shorten the prompt or max_new_tokens"
        )


def _with_filler(prompt: Conversation, words: int) -> Conversation:
    messages = (
        message if message.tool_calls else message.followed_by(_FILLER * words) for message in prompt.messages
    )
    return prompt._replace(messages=tuple(messages))
