"""An attribution for each sentence of the answer, from the coalitions already evaluated."""

from dataclasses import replace

from apportion.games.driver import anchor_keys, recorded_evidence
from apportion.games.estimator import Estimator, Task
from apportion.games.ledger import Ledger
from apportion.report.numbers import as_list
from apportion.schema.result import Citation
from apportion.subjects.base import Sentence


def cite(sentence: Sentence, estimator: Estimator, task: Task, ledger: Ledger) -> Citation:
    task = replace(task, interactions=0, stop=None)
    estimate = estimator.conclude(task, recorded_evidence(task.n, ledger.rounds, sentence.payoffs))
    empty, full = anchor_keys(task.n)
    return Citation(
        text=sentence.text,
        start=sentence.start,
        end=sentence.end,
        values=estimate.values.tolist(),
        intervals=as_list(estimate.intervals),
        base_value=sentence.payoffs[empty],
        grand_value=sentence.payoffs[full],
    )
