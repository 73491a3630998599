"""Scoring on llama-server, beside generating and comparing on it, and against the local backend's payoffs.

python -m bench.llama_server URL [EVALUATIONS]    URL is that of a llama-server with the default model

With EVALUATIONS, jobs have that budget in place of the default one.
"""

import sys
from itertools import count

import apportion
from apportion.backends.declarations import DEFAULT_MODEL_ID, ApiModel
from apportion.explain import run
from apportion.games.driver import evaluate
from apportion.games.ledger import Ledger
from apportion.plan import make_plan
from apportion.schema.parsing import parse
from apportion.schema.request import Request
from bench.jobs import request_for
from bench.long_workloads import timed
from bench.workloads import CHAT, WORKLOADS

CASES = WORKLOADS | {
    "chat, short answer": CHAT._replace(answer="Yes, we will replace it."),
    "chat, Chinese and emoji": CHAT._replace(answer="可以退款 🙂"),
}


def planned(workload, model, **explanation):
    catalog = apportion.Catalog(models=[model]) if model else apportion.Catalog()
    body = request_for(workload, kind=model.kind if model else "transformers", **explanation)
    return make_plan(parse(Request, body), catalog)


def largest_difference(workload, ledger):
    """From the local backend's payoffs of the same coalitions."""
    plan, local = planned(workload, None), Ledger()
    evaluate(plan.subject.open(local).play, ledger.payoffs, plan.task.n, local)
    return max(abs(payoff - local.payoffs[key]) for key, payoff in ledger.payoffs.items())


def main(url, evaluations=None):
    generating = ApiModel(model_id=DEFAULT_MODEL_ID, base_url=f"{url}/v1")
    scoring = generating.model_copy(update={"scoring": "llama-server"})
    settings = {"budget": {"evaluations": int(evaluations)}} if evaluations else {}
    openings = count(1)
    for model in (scoring, generating):
        run(planned(CHAT._replace(players=["Hello."]), model, noise_repeats=0), Ledger())
    for name, case in CASES.items():
        # Another first word for each job keeps it from finding an earlier one's prompts in the cache.
        workload, again = (case._replace(system=f"{next(openings)}. {case.system}") for _ in range(2))
        scored, _ = timed(run, planned(workload, scoring, **settings), ledger := Ledger())
        generated, _ = timed(run, planned(again, generating, **settings), Ledger())
        print(
            f"{name}: {len(ledger.payoffs)} coalitions scored in {scored:.1f} s, generated and compared in "
            f"{generated:.1f} s: {generated / scored:.1f}x. "
            f"{ledger.usage['cached_tokens'] / ledger.usage['prompt_tokens']:.0%} of the prompts were "
            f"cached. Payoffs are within {largest_difference(workload, ledger):.4f} of the local backend's",
            flush=True,
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
