"""The ledger: a run's cache, checkpoint and evidence, as append-only lines of JSON."""

import json
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any, Generic, Literal, TypeVar

import numpy as np

from apportion.games.estimator import Coalitions, Draws

Sink = Callable[[list[bytes], int], None]
"""Stores new lines durably, and is told how many coalitions the ledger then holds.

It is also called with no lines while a slow chunk is under way. Raise from it to stop the run.
"""

T = TypeVar("T")
# Reading a line takes several times its size.
_BYTES_A_LINE = 2**22


@dataclass(frozen=True)
class Fact(Generic[T]):
    """The name and type of something that a run finds out once. Its value must be JSON."""

    name: str
    kept_with: Literal["job", "payoffs", "outputs"] = "job"
    """A reanalysis inherits it if it inherits these."""


def pack(coalitions: Coalitions) -> list[bytes]:
    """One key per coalition: player i is bit i % 8 of byte i // 8."""
    packed = np.ascontiguousarray(np.packbits(coalitions, axis=1, bitorder="little"))
    keys: list[bytes] = packed.view(f"V{packed.shape[1]}").ravel().tolist()
    return keys


def unpack(keys: Sequence[bytes], n: int) -> Coalitions:
    packed = np.frombuffer(b"".join(keys), dtype=np.uint8).reshape(len(keys), (n + 7) // 8)
    return np.unpackbits(packed, axis=1, count=n, bitorder="little").view(np.bool_)


class Ledger:
    """Each round's draws, each evaluated coalition's output and payoff, and named facts. First write wins.

    Lines reach the sink after every chunk of evaluations and every fact, so that nothing paid for is lost.
    """

    def __init__(self, lines: Iterable[bytes] = (), sink: Sink | None = None, *, brief: bool = False) -> None:
        """`brief` reads the lines without their outputs and rounds, which are most of their size."""
        self.rounds: list[Draws] = []
        self.drawn: set[bytes] = set()
        self.payoffs: dict[bytes, float] = {}
        self.outputs: dict[bytes, Any] = {}
        self.parts: dict[str, Ledger] = {}
        self.usage: Counter[str] = Counter()
        self._facts: dict[str, Any] = {}
        self._tag: dict[str, str] = {}
        self._sink = sink
        self._pending: list[bytes] = []
        self._next_round: list[bytes] = []
        for line in lines:
            record = json.loads(line)
            self.at(record.get("part", ""))._read(record, brief)

    def add_round(self, draws: Draws) -> None:
        self.rounds.append(draws)
        self.drawn.update(keys := pack(draws.coalitions))
        if self._sink:
            step = _BYTES_A_LINE // (draws.coalitions.shape[1] // 4 + 4)
            *earlier, last = [keys[start : start + step] for start in range(0, len(keys) or 1, step)]
            for some in earlier:
                self._write(type="draws", coalitions=[key.hex() for key in some])
            self._write(
                type="round",
                players=draws.coalitions.shape[1],
                coalitions=[key.hex() for key in last],
                notes={name: note.tolist() for name, note in draws.notes.items()},
            )

    def add_evaluations(
        self, keys: Sequence[bytes], payoffs: Sequence[float], outputs: Sequence[Any] | None = None
    ) -> None:
        self._keep(keys, payoffs, outputs)
        if self._sink:
            hexed = [key.hex() for key in keys]
            self._write(type="evaluations", coalitions=hexed, payoffs=payoffs, outputs=outputs)
            self.flush()

    def __contains__(self, fact: Fact[Any]) -> bool:
        return fact.name in self._facts

    def __getitem__(self, fact: Fact[T]) -> T:
        value: T = self._facts[fact.name]
        return value

    def get(self, fact: Fact[T]) -> T | None:
        return self._facts.get(fact.name)

    def once(self, fact: Fact[T], compute: Callable[[], T]) -> T:
        """The recorded fact, which is computed and recorded first if need be."""
        if fact not in self:
            self._facts[fact.name] = compute()
            if self._sink:
                self._write(type="fact", name=fact.name, value=self[fact])
                self.flush()
        return self[fact]

    def add_facts(self, other: "Ledger") -> None:
        """Those that this one lacks, in one commit."""
        for name, value in other._facts.items():
            if name not in self._facts:
                self._facts[name] = value
                if self._sink:
                    self._write(type="fact", name=name, value=value)
        self.flush()

    def part(self, name: str) -> "Ledger":
        """The ledger of a further game of the same job. Its lines are among this one's, with its name."""

        def sink(lines: list[bytes], _: int) -> None:
            self._pending += lines
            self.checkpoint()

        if name not in self.parts:
            part = self.parts[name] = Ledger(sink=sink if self._sink else None)
            part.usage, part._tag = self.usage, {"part": "/".join([*self._tag.values(), name])}
        return self.parts[name]

    @property
    def name(self) -> str:
        """Of a part, as its lines give it. Empty for the whole."""
        return self._tag.get("part", "")

    def at(self, name: str) -> "Ledger":
        return reduce(Ledger.part, name.split("/"), self) if name else self

    def flush(self) -> None:
        if self._pending:
            self.checkpoint()

    def checkpoint(self) -> None:
        """Give the sink what is new, if only the chance to stop the run."""
        if self._sink:
            lines, self._pending = self._pending, []
            self._sink(lines, self.evaluated)

    @property
    def evaluated(self) -> int:
        """How many coalitions it holds, with those of its parts."""
        return len(self.payoffs) + sum(part.evaluated for part in self.parts.values())

    def add_usage(self, counts: Mapping[str, int]) -> None:
        """Count tokens and calls here, so that the totals survive a change of worker."""
        self.usage.update(counts)
        if self._sink and counts:
            self._write(type="usage", counts=counts)

    def _keep(self, keys: Sequence[bytes], payoffs: Sequence[float], outputs: Sequence[Any] | None) -> None:
        for key, payoff in zip(keys, payoffs, strict=True):
            self.payoffs.setdefault(key, payoff)
        for key, output in zip(keys, outputs or (), strict=False):
            self.outputs.setdefault(key, output)

    def _write(self, **record: Any) -> None:
        line = json.dumps(record | self._tag, separators=(",", ":"), allow_nan=False)
        self._pending.append(line.encode() + b"\n")

    def _read(self, record: dict[str, Any], brief: bool) -> None:
        if record["type"] == "fact":
            self._facts.setdefault(record["name"], record["value"])
            return
        if record["type"] == "usage":
            self.usage.update(record["counts"])
            return
        keys = [bytes.fromhex(key) for key in record["coalitions"]]
        if record["type"] == "evaluations":
            self._keep(keys, record["payoffs"], None if brief else record["outputs"])
            return
        self.drawn.update(keys)
        if brief:
            return
        self._next_round += keys
        if record["type"] == "round":
            keys, self._next_round = self._next_round, []
            notes = {name: np.asarray(note) for name, note in record["notes"].items()}
            self.rounds.append(Draws(unpack(keys, record["players"]), notes))
