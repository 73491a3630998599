"""The model with frozen keys: a stand-in that computes only the end of the prompt and the answers.

Each token's keys are frozen in three contexts, which costs under three passes. In a coalition, a present
token gets a blend of the three, turned to its new position.
"""

from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise
from math import ceil
from weakref import ref

import numpy as np
import torch
from torch import Tensor

from apportion.backends import reuse
from apportion.backends.base import Scores, Stream
from apportion.backends.local.attention import Indices, Path
from apportion.backends.local.frozen_attention import FrozenAttention, Tail
from apportion.backends.local.head import Head
from apportion.backends.local.runner import Query, Working
from apportion.backends.local.stretches import Owned, Reopen, Run, Stretches
from apportion.backends.local.tree import Tree
from apportion.backends.local.tree_runner import TreeRunner
from apportion.backends.marks import FIXED, LIVE_PROMPT_TOKENS
from apportion.games.estimator import Coalitions

BANK_BYTES = 750 << 20
"""Past this, two contexts must do. It changes payoffs, so it is the same on every device."""
_SHORTLIST, _SHORTLIST_PER_TOKEN = 6144, 16
_LOGIT_ROWS = 128


class FrozenKeys:
    def __init__(
        self,
        runner: TreeRunner,
        prompt: list[int],
        owners: Indices,
        answers: Sequence[list[int]],
        reopen: Reopen,
        opening: int,
        emptied: Owned,
    ) -> None:
        self.owner, self._opening = reuse.owner.get(), opening
        self._runner, self._network, self._answers = runner, runner.network, answers
        after_players = int(np.flatnonzero(owners != FIXED).max(initial=-1)) + 1
        frozen = min(max(after_players, len(prompt) - LIVE_PROMPT_TOKENS), len(prompt) - 1)
        self.tokens, self._live = prompt[:frozen], prompt[frozen:]
        network, weight = self._network, self._network.head.weight
        layers, width = len(network.styles), 2 * network.key_heads * network.head_size
        most_rows = BANK_BYTES // (layers * width * weight.itemsize)
        self._stretches = Stretches(self.tokens, owners[:frozen], reopen, most_rows, emptied)
        self._bank = weight.new_empty(layers, self._stretches.bank_rows, width)
        # Groups of coalitions are padded by up to seven positions.
        positions = torch.arange(self._stretches.bank_rows + 7, device=weight.device)
        tables = {rotary: rotary.table(positions, weight.dtype) for rotary in set(network.rotaries) if rotary}
        self._rotations = [tables[rotary] if rotary else None for rotary in network.rotaries]
        self._tail = _tail(self._live, answers, weight.device)
        self._targets = torch.tensor([token for answer in answers for token in answer], device=weight.device)
        self._rivals: Head | None = None

    def _freeze(self) -> Working[Head]:
        """Fill the bank, and return the output head for the tokens that compete with the answers'."""
        full, empty, *others = self._stretches.runs()
        # The full and the empty prompt go on into the answers, to show which tokens those are.
        answered = [
            (run, Query(run.tokens + self._live + answer[:-1], len(answer), opening))
            for run, opening in ((full, self._opening), (empty, 0))
            for answer in self._answers
        ]
        runs, queries = zip(
            *answered, *((run, Query(run.tokens, 1)) for run in others if run.tokens), strict=True
        )
        predicting = []
        for tree, leaves in self._runner.leaves(queries):
            if leaves:
                self._store(tree, [(runs[leaf.number], leaf.path) for leaf in leaves])
                predicting += [leaf.states for leaf in leaves if leaf.number < len(answered)]
            yield []
        return (yield from self._shortlist(torch.cat(predicting)))

    def keys_values(self, length: int) -> Iterator[Tensor]:
        """For each layer, the true keys and values of the full prompt's first tokens."""
        for layer, rotation in zip(self._bank, self._rotations, strict=True):
            stored = layer[:length].view(length, 2 * self._network.key_heads, self._network.head_size).clone()
            if rotation:
                rotation.at(slice(length)).turn(stored[:, : self._network.key_heads])
            yield stored

    def score(self, coalitions: Coalitions) -> Stream[Scores]:
        if self._rivals is None:
            self._rivals = yield from self._freeze()
            self._runner.known = ref(self)
        tuning, stretches, live = self._runner.tuning, self._stretches, len(self._tail.tokens)
        side_by_side = max(1, tuning.guide_keys // (len(self.tokens) + live))
        order = np.argsort(stretches.lengths(coalitions), kind="stable")
        passes = ceil(len(order) * live / tuning.pass_tokens_after(len(self.tokens) + live))
        for batch in np.array_split(order, min(len(order), passes)):
            contexts = list(stretches.contexts(coalitions[batch]))
            groups = [contexts[at : at + side_by_side] for at in range(0, len(batch), side_by_side)]
            attention = FrozenAttention(self._network, self._bank, self._rotations, self._tail, groups)
            states = yield from self._network.forward(attention)
            yield list(zip(batch.tolist(), self._read_out(states, self._rivals), strict=True))

    def _store(self, tree: Tree, computed: Sequence[tuple[Run, Path]]) -> None:
        """Keys go into the bank turned back to position zero."""
        places = [np.arange(len(run.tokens) - len(run.rows), len(run.tokens)) for run, _ in computed]
        slots = np.concatenate([path[its] for (_, path), its in zip(computed, places, strict=True)])
        rows = torch.from_numpy(np.concatenate([run.rows for run, _ in computed])).to(self._bank.device)
        positions = torch.from_numpy(np.concatenate(places)).to(rows)
        for table, rotation, keys_values in zip(self._bank, self._rotations, tree.read(slots), strict=True):
            if rotation:
                rotation.at(positions).inverse().turn(keys_values[:, : self._network.key_heads])
            table[rows] = keys_values.flatten(1)

    def _shortlist(self, states: Tensor) -> Working[Head]:
        """Those tokens hold nearly all probability, and spare most of the work of the output head."""
        head = self._network.head.weight
        mass = torch.zeros(len(head), device=head.device)
        for rows in torch.split(states, _LOGIT_ROWS):
            mass += torch.cat(list(self._runner.logits(rows)), dim=1).softmax(dim=1).sum(dim=0)
            yield []
        mass[self._targets] = torch.inf
        count = min(len(head), _SHORTLIST + _SHORTLIST_PER_TOKEN * len(self._targets))
        return self._network.head.of(mass.topk(count).indices)

    def _read_out(self, states: Tensor, rivals: Head) -> list[Scores]:
        totals = torch.cat([rivals(rows).logsumexp(dim=1) for rows in torch.split(states, _LOGIT_ROWS)])
        by_coalition = states.view(-1, len(self._targets), states.shape[1])
        logprobs = self._network.head.of(self._targets).paired(by_coalition) - totals.view(
            len(by_coalition), -1
        )
        cuts = list(pairwise(accumulate(map(len, self._answers), initial=0)))
        return [Scores([row[start:end] for start, end in cuts]) for row in logprobs.tolist()]


def _tail(live: list[int], answers: Sequence[list[int]], device: torch.device) -> Tail:
    tokens, depths, branches, wanted = list(live), list(range(len(live))), [-1] * len(live), []
    for branch, answer in enumerate(answers):
        # An answer's last token is predicted but never read.
        wanted += [len(live) - 1, *range(len(tokens), len(tokens) + len(answer) - 1)]
        tokens += answer[:-1]
        depths += range(len(live), len(live) + len(answer) - 1)
        branches += [branch] * (len(answer) - 1)
    of = torch.tensor(branches, device=device)
    visible = ((of[:, None] == of) | (of == -1)).tril()
    return Tail(of.new_tensor(tokens), of.new_tensor(depths), visible, of.new_tensor(wanted))
