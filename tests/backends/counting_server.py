"""Replies for `fake_server` that count tokens as a real server does, and keep the bill."""

import zlib
from threading import Lock

from tokenizers import Tokenizer

from apportion.backends.model_files import fetch
from tests.backends.fake_server import completion

PRICES = {"input": 2, "output": 8, "cached_input": 0.5}


def counting_with(model_id):
    tokenizer = Tokenizer.from_file(str(fetch(model_id, "main", ["tokenizer.json"])[0] / "tokenizer.json"))
    return lambda text: len(tokenizer.encode(text, add_special_tokens=False).ids)


class Till:
    """`count(text)` is the server's tokenizer. A reply is `answer` or, for every other prompt, most of it."""

    def __init__(self, count, answer="Returns take thirty days.", thinking=0, cached_share=0):
        self.count, self.answer, self.thinking, self.cached_share = count, answer, thinking, cached_share
        self.tokens = self.price = 0
        self._lock = Lock()

    def __call__(self, body):
        turns = "".join(f"{one['role']}\n{one['content']}\n" for one in body["messages"])
        text = self.answer[: len(self.answer) * (4 - zlib.crc32(turns.encode()) % 2) // 4]
        # A control token opens and closes each turn.
        read = self.count(turns + "assistant\n") + 2 * len(body["messages"]) + 1
        written = min(self.count(text) + 1 + self.thinking, body["max_tokens"])
        cached = int(read * self.cached_share)
        with self._lock:
            self.tokens += read + written
            self.price += (2 * (read - cached) + 0.5 * cached + 8 * written) / 1e6
        usage = {"prompt_tokens": read, "completion_tokens": written}
        return completion(text) | {"usage": usage | {"prompt_tokens_details": {"cached_tokens": cached}}}
