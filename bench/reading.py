"""CPU time to read a log of 500,000 characters, and of ten times that: `python -m bench.reading`."""

import json
import time

from apportion.readers.log import read_log
from apportion.schema.parsing import parse
from apportion.schema.request import Request
from tests.readers.formats import FORMATS, QUESTION, RESULT

SIZE = 500_000
USER = {"role": "user", "content": QUESTION}


def long_text(name):
    return lambda size: json.dumps(FORMATS[name]).replace(RESULT, RESULT * (size // len(RESULT)))


def many(key, item):
    """Small items are the slowest. At the larger size they nearly reach the limit of a list."""
    return lambda size: json.dumps({"messages": [USER]} | {key: [item] * (size // len(json.dumps(item)))})


LOGS = {
    **{name: long_text(name) for name in ("anthropic", "langfuse in strings", "opentelemetry export")},
    "messages": many("messages", {"role": "user", "content": QUESTION * 18}),
    "one-letter parts": many("messages", {"role": "user", "content": ["a"] * 100}),
    "tool calls": many("messages", {"role": "assistant", "content": "a", "tool_calls": [{"name": "f"}] * 32}),
    "documents": many("documents", {"title": "Stock", "text": RESULT * 15}),
}


def seconds(body):
    start = time.process_time()
    read_log(parse(Request, body).snapshot)
    return time.process_time() - start


if __name__ == "__main__":
    for name, write in LOGS.items():
        small, large = (min(seconds(body) for _ in range(2)) for body in map(write, (SIZE, 10 * SIZE)))
        print(f"{name:22} {small:6.3f} s {large:6.3f} s  x{large / small:.1f}")
