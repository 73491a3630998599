"""Does `support` tell claims that the prompt backs from claims that it does not?

python -m bench.support [--logs design] [--wice FILE] [--saved FILE]

Without --wice, each log's answer gets two claims of another log beside its own. FILE is a JSON list of WiCE
claims (Kamoi et al., 2023), each with `question`, `answer`, one of `paragraphs` with `sentences`, and `gold`
pairs of a paragraph and a sentence. Each follows eight lines of its page, with and without the evidence.

The verdict reads three evaluations whatever the estimator, so only those of a default job are made.
"""

import argparse
import json
import random
from pathlib import Path

import numpy as np

import apportion
from apportion.answers.support import Logprobs, judge
from apportion.backends.loading import load
from apportion.plan import make_plan
from apportion.schema.parsing import parse
from apportion.schema.request import Request
from bench import planted

LINES = 8


def restated_and_unrelated(name):
    written, generator = planted.read(name)["documents"], random.Random(0)
    for number, one in enumerate(written):
        other = written[(number + len(written) // 2 - 1) % len(written)]
        backed = {claim[0]: log is one for log in (one, other) for claim in log["answer"] if len(claim) == 2}
        order = generator.sample(list(backed), len(backed))
        log = planted.with_documents("", one | {"answer": [[claim] for claim in order]})
        yield f"{name}-{number}", (log.snapshot, {claim: backed[claim] for claim in order})


def with_and_without_evidence(path):
    generator = random.Random(0)
    for number, one in enumerate(json.loads(path.read_text())):
        lines, gold = one["paragraphs"][0]["sentences"], [line for _, line in one["gold"]]
        others = generator.sample([line for line in range(len(lines)) if line not in gold], LINES)
        for backed, chosen in ((True, (gold + others)[:LINES]), (False, others)):
            page = "\n".join(lines[line] for line in sorted(chosen))
            turns = (("user", f"{page}\n\n{one['question']}"), ("assistant", one["answer"]))
            snapshot = {"messages": [{"role": role, "content": content} for role, content in turns]}
            yield f"wice-{number}-{backed}", (snapshot, {one["answer"]: backed})


def measure(case):
    snapshot, claims = case
    plan = make_plan(parse(Request, planted.request(snapshot)), apportion.Catalog())
    game, model = plan.subject.game, load(plan.declaration)
    answer = game.logged.content
    prompts = [game.prompt, *game.renderer.render(np.zeros((1, plan.task.n), bool)), game.bare_prompt]
    scores = dict(pair for chunk in model.score(prompts, [answer]) for pair in chunk)
    logprobs = Logprobs(*(scores[index].logprobs[0] for index in range(len(prompts))))
    spans = [(answer.index(claim), answer.index(claim) + len(claim)) for claim in claims]
    verdicts = judge(answer, model.token_offsets(answer), spans, game.documents, logprobs)
    return [[backed, verdict.support] for backed, verdict in zip(claims.values(), verdicts, strict=True)]


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--logs", default="held_out")
    parser.add_argument("--wice", type=Path)
    parser.add_argument("--saved")
    args = parser.parse_args()
    cases = dict(with_and_without_evidence(args.wice) if args.wice else restated_and_unrelated(args.logs))
    pairs = [pair for row in planted.measured(cases, measure, args.saved).values() for pair in row]
    # A verdict of `question` or `earlier_answer` counts as wrong for both kinds.
    found = [support == "prompt" for backed, support in pairs if backed]
    refused = [support == "none" for backed, support in pairs if not backed]
    print(f"`prompt` for {sum(found)} of {len(found)} backed claims")
    print(f"`none` for {sum(refused)} of {len(refused)} others")
    print(f"balanced accuracy {(np.mean(found) + np.mean(refused)) / 2:.3f}")


if __name__ == "__main__":
    main()
