"""Force given answers after prompts, on either path."""

from collections.abc import Sequence

import torch
from torch import Tensor

from apportion.backends.base import Scores, Stream
from apportion.backends.local.readout import divergences, forced_logprobs
from apportion.backends.local.runner import Query, Runner


def score(
    runner: Runner,
    prompts: Sequence[list[int]],
    answers: Sequence[list[int]],
    reference: list[int] | None,
    openings: Sequence[int],
) -> Stream[Scores]:
    """`openings` holds each prompt's `Query.opening`."""
    # An answer's last token is predicted but never read, so answers that differ only there share a query.
    by_stem: dict[tuple[int, ...], list[int]] = {}
    for number, answer in enumerate(answers):
        if answer:
            by_stem.setdefault(tuple(answer[:-1]), []).append(number)
    stems = list(by_stem.items())
    results = [Scores([[] for _ in answers], None if reference is None else []) for _ in prompts]
    if not stems:
        yield list(enumerate(results))
        return

    reference_states: Tensor | None = None
    if reference is not None and answers[0]:
        for chunk in runner.states([Query(reference + answers[0][:-1], len(answers[0]))]):
            reference_states = chunk[0][1] if chunk else reference_states
            yield []

    missing = [len(stems)] * len(prompts)
    queries = [
        Query([*prompt, *stem], len(stem) + 1, opening)
        for prompt, opening in zip(prompts, openings, strict=True)
        for stem, _ in stems
    ]
    for chunk in runner.states(queries):
        arrivals: dict[int, dict[int, Tensor]] = {}
        for query, states in chunk:
            arrivals.setdefault(query % len(stems), {})[query // len(stems)] = states
        finished = []
        for stem, by_prompt in arrivals.items():
            numbers, states = stems[stem][1], torch.cat(list(by_prompt.values()))
            targets = torch.tensor([answers[number] for number in numbers], device=states.device).T
            logprobs = yield from forced_logprobs(runner, states, targets.repeat(len(by_prompt), 1))
            if reference_states is not None and stem == 0:
                spreads = yield from divergences(
                    runner, states.view(-1, *reference_states.shape), reference_states
                )
                for prompt, spread in zip(by_prompt, spreads.tolist(), strict=True):
                    results[prompt] = Scores(results[prompt].logprobs, spread)
            for prompt, table in zip(by_prompt, logprobs.view(-1, *targets.shape).mT.tolist(), strict=True):
                for number, row in zip(numbers, table, strict=True):
                    results[prompt].logprobs[number] = row
                missing[prompt] -= 1
                if not missing[prompt]:
                    finished.append((prompt, results[prompt]))
        yield finished
