"""An attribution for each sentence of the answer, from the coalitions already evaluated."""

from dataclasses import replace

from apportion import facts
from apportion.games.driver import anchor_keys, recorded_evidence
from apportion.games.estimator import Estimator, Task
from apportion.games.ledger import Ledger
from apportion.report.numbers import as_list
from apportion.schema.result import Citation
from apportion.values.logprob import mean_logprobs, tokens_in


def citations(estimator: Estimator, task: Task, ledger: Ledger) -> list[Citation]:
    task = replace(task, interactions=0, stop=None)
    return [_cite(claim, estimator, task, ledger) for claim in ledger[facts.CLAIMS]]


def _cite(claim: facts.Claim, estimator: Estimator, task: Task, ledger: Ledger) -> Citation:
    answer, start, end = ledger[facts.ANSWER], claim["start"], claim["end"]
    means = mean_logprobs(list(ledger.outputs.values()), tokens_in((start, end), answer["token_offsets"]))
    payoffs = dict(zip(ledger.outputs, means, strict=True))
    estimate = estimator.conclude(task, recorded_evidence(task.n, ledger.rounds, payoffs))
    empty, full = anchor_keys(task.n)
    return Citation(
        text=answer["text"][start:end],
        start=start,
        end=end,
        values=estimate.values.tolist(),
        intervals=as_list(estimate.intervals),
        base_value=payoffs[empty],
        grand_value=payoffs[full],
    )
