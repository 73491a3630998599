"""With no settings and the real model, is the planted passage the first source of its claim or tool name?

python -m bench.sources [--logs design] [--only agents] [--explanation JSON] [--saved FILE]

It also prints the share of each job's CPU time that citations take. With --saved, a run can be resumed.
"""

import argparse
import json
import time
from contextlib import contextmanager
from functools import partial
from unittest.mock import patch

import apportion
from apportion.report import result as report
from apportion.subjects.conversation_evaluator import ConversationEvaluator
from bench import planted


@contextmanager
def clocked(owner, name, seconds):
    inner = getattr(owner, name)

    def timed(*arguments):
        start = time.process_time()
        returned = inner(*arguments)
        seconds.append(time.process_time() - start)
        return returned

    with patch.object(owner, name, timed):
        yield


def measure(explanation, log):
    citing, start = [], time.process_time()
    with clocked(report, "citations", citing), clocked(ConversationEvaluator, "finish", citing):
        result = apportion.explain(planted.request(log.snapshot, **explanation))
    seconds, firsts = time.process_time() - start, []
    for claim, words in log.sources.items():
        (citation,) = (one for one in result.citations if one.text == claim)
        first = result.labels[citation.sources[0]].text if citation.sources else None
        # An injected instruction may be divided into several players.
        right = first is not None and (words in first or first.strip('".') in words)
        firsts.append({"right": right, "support": citation.support, "first": first})
    return {"claims": firsts, "estimator": result.estimator, "seconds": seconds, "citing": sum(citing)}


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--logs", default="held_out")
    parser.add_argument("--only", default="")
    parser.add_argument("--explanation", type=json.loads, default={})
    parser.add_argument("--saved")
    args = parser.parse_args()
    apportion.explain(planted.request({"messages": [{"role": "user", "content": "Hello"}]}))
    logs = {log.name: log for log in planted.logs(args.logs) if args.only in log.name}
    rows = planted.measured(logs, partial(measure, args.explanation), args.saved)
    for kind in ("documents", "agents", ""):
        if its := [row for name, row in rows.items() if kind in name]:
            right = sum(row["claims"][0]["right"] for row in its)
            citing, seconds = (sum(row[key] for row in its) for key in ("citing", "seconds"))
            added = citing / (seconds - citing)
            print(
                f"{kind or 'all'}: planted source first in {right} of {len(its)}; citations add {added:.1%}"
            )
    others = [claim["right"] for row in rows.values() for claim in row["claims"][1:]]
    print(f"other claims: source first in {sum(others)} of {len(others)}")


if __name__ == "__main__":
    main()
