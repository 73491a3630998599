"""CPU time to read, divide and plan a log of 500,000 characters, and a tenth of that.

python -m bench.dividing [STRUCTURE...]
"""

import json
import sys
import time

from apportion import Catalog
from apportion.plan import make_plan
from apportion.schema.parsing import parse
from apportion.schema.request import Request

SIZE = 499_000
SENTENCE = "The kettle can be returned within thirty days of its delivery. "


def repeated(unit, before="", after=""):
    return lambda size: [before + unit * (size // len(unit)) + after]


STRUCTURES = {
    "prose": repeated(SENTENCE),
    "tagged documents": repeated(f"<doc>{SENTENCE * 10}</doc>\n"),
    "numbered sources": repeated(f"[1] {SENTENCE * 5}\n"),
    "JSON records": repeated(json.dumps({"id": 1, "text": SENTENCE * 5}) + ",", "[", "{}]"),
    "JSON Lines": repeated('{"a":1}\n'),
    "table": repeated("|1|2|\n", "|a|b|\n|-|-|\n"),
    "CSV": repeated("a,b\n"),
    "code": repeated("x\n", "```\n"),
    "Chinese": repeated("水壶坏了"),
    "no punctuation": repeated("a "),
    "tiny sentences": repeated("Go. "),
    "tiny strings": repeated('"Go on now. Stop it.",', "[", '""]'),
    "tiny tags": repeated("<a>x</a>"),
    "escapes": repeated("a\\n", '["', '"]'),
    "nested lists": repeated("[1],", "[" * 20, "1" + "]" * 20),
    "nested tags": lambda size: ["<doc>x" * (size // 12) + "</doc>" * (size // 12)],
    "unclosed JSON": repeated('{"a":'),
    "broken JSON": repeated('{"a" x'),
    "unclosed tags": repeated("<a>"),
    "emphasis": repeated("*a. b* "),
    "messages": lambda size: ['<a>Go on. B</a> {"a":1} **x** [1] now? Yes. Go on.'] * (size // 51),
}


def seconds(contents):
    messages = [{"role": "user", "content": content} for content in [*contents, "Why?"]]
    body = json.dumps({"snapshot": {"messages": messages}, "config": {"backend": {"kind": "mock"}}})
    start = time.process_time()
    make_plan(parse(Request, body), Catalog()).summary()
    return time.process_time() - start


if __name__ == "__main__":
    seconds([SENTENCE * 10])
    for name in sys.argv[1:] or STRUCTURES:
        small, large = (seconds(STRUCTURES[name](size)) for size in (SIZE // 10, SIZE))
        print(f"{name:18} {small:6.3f} s {large:6.3f} s  x{large / small:.1f}")
