"""One plugin of each kind. `pyproject.toml` gives them their names."""

import re
from typing import ClassVar

import numpy as np

from apportion.backends.base import GeneratingModel, Generation
from apportion.backends.declarations import Ability, Declaration
from apportion.games.estimator import Draws, Estimate, Estimator
from apportion.values.base import ValueFunction


class ParrotModel(Declaration):
    """What the operator writes in the config, under `kind = "parrot"`."""

    implementation: ClassVar[str] = "apportion_example_plugin:Parrot"
    times: int = 1


class Parrot(GeneratingModel):
    def __init__(self, declaration):
        self.times = declaration.times

    def generate(self, prompts, max_new_tokens, *, logprobs=False, draft=None):
        answers = [" ".join([prompt.messages[-1].content] * self.times) for prompt in prompts]
        yield list(enumerate(map(Generation, answers)))


def clauses(text, language):
    return [match.span() for match in re.finditer(r"[^,\s][^,]*,?", text)]


def length(context):
    return lambda outputs: [len(output["text"].split()) for output in outputs]


def one_at_a_time(task, rng):
    yield Draws(np.eye(task.n, dtype=bool))


LENGTH = ValueFunction(length, needs=frozenset({Ability.GENERATE}), optional=())

ALONE = Estimator(
    name="alone",
    family="other",
    summary="What each player earns with nobody else present.",
    sample=one_at_a_time,
    conclude=lambda task, evidence: Estimate(evidence.payoffs),
    minimum_budget=lambda task: task.n + 2,
    minimum_budget_formula="n + 2",
    space="n",
    consistent=False,
    caveat="These are each player's payoff alone, not Shapley values.",
)
