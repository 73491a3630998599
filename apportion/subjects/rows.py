"""A row of features as the subject. An absent feature takes each background row's value in turn."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from apportion import facts
from apportion.backends.base import Stream
from apportion.backends.declarations import PredictionModel
from apportion.backends.prediction import PredictionEndpoint
from apportion.catalog import Catalog
from apportion.errors import RequestError
from apportion.games.aggregators import Floats
from apportion.games.driver import Chunk
from apportion.games.estimator import Coalitions
from apportion.games.ledger import Ledger
from apportion.schema.request import Request
from apportion.schema.result import FIRST_RULES, Label
from apportion.schema.snapshot import Row
from apportion.subjects.base import Cost, Evaluator, Subject

_CELLS_IN_MEMORY = 2_000_000
_CHARACTERS_PER_ROW = 1000
_CHARACTERS_IN_MEMORY = 16_000_000


class RowsSubject(Subject):
    def __init__(self, request: Request, catalog: Catalog) -> None:
        super().__init__(request, catalog, "rows")
        row, background = request.snapshot.features or {}, request.snapshot.background or []
        declared = self.declaration if isinstance(self.declaration, PredictionModel) else None
        self.names = list(row)
        if not 1 <= len(row) <= catalog.limits.players:
            raise RequestError("snapshot.features", f"give 1 to {catalog.limits.players} features")
        columns = (declared and declared.features) or self.names
        numbers_only = bool(declared and declared.input_name)
        _check_row(row, columns, row, numbers_only, "snapshot.features")
        for index, other in enumerate(background):
            _check_row(other, columns, row, numbers_only, f"snapshot.background.{index}")
        self.labels = [Label(text=f"{name} = {value}", name=name) for name, value in row.items()]
        self.row = np.array(list(row.values()), dtype=object)
        self.background = np.array([[other[name] for name in row] for other in background], dtype=object)
        texts = [name for name, value in row.items() if isinstance(value, str)]
        self.characters = sum(max(len(str(one[name])) for one in (row, *background)) for name in texts)
        """Of the longest row that a coalition can make. Every background row gets a copy of a feature."""

    def cost(self, evaluations: int, passes: float | None = None) -> Cost:
        rows, limit = evaluations * len(self.background), self.catalog.limits.rows
        weight = max(1, self.characters // _CHARACTERS_PER_ROW)
        if rows * weight > limit:
            long = f", whose text makes each count as {weight}" if weight > 1 else ""
            remedy = "give fewer background rows, or lower the budget"
            raise RequestError(
                "snapshot.background", f"this needs {rows} predictions{long}, over {limit}; {remedy}"
            )
        return Cost(model_calls=rows)

    def open(self, ledger: Ledger) -> Evaluator[PredictionEndpoint]:
        return _RowsEvaluator(self, ledger)


class _RowsEvaluator(Evaluator[PredictionEndpoint]):
    def __init__(self, subject: RowsSubject, ledger: Ledger) -> None:
        super().__init__(subject.declaration, ledger)
        self._subject = subject

    def play(self, coalitions: Coalitions) -> Iterator[Chunk]:
        subject = self._subject
        step = max(1, _CELLS_IN_MEMORY // subject.background.size)
        for start in range(0, len(coalitions), step):
            present = coalitions[start : start + step, None, :]
            rows = np.where(present, subject.row, subject.background).reshape(-1, len(subject.names))
            predictions = np.full((len(present), len(subject.background)), np.nan)
            reported = np.zeros(len(present), dtype=bool)
            for batches in self._predict(rows):
                for first, batch in batches:
                    predictions.flat[first : first + len(batch)] = batch
                self.count_usage()
                means = predictions.mean(axis=1)
                complete = np.flatnonzero(~np.isnan(means) & ~reported)
                reported[complete] = True
                yield Chunk((start + complete).tolist(), means[complete].tolist())

    def prepare(self) -> None:
        self._target()

    def _target(self) -> facts.Target | None:
        model, subject = self.model, self._subject
        if subject.rules == FIRST_RULES or not isinstance(self.declaration, PredictionModel):
            return None
        return self.ledger.once(
            facts.TARGET, lambda: self.only(model.find_target(subject.names, subject.row))
        )

    def _predict(self, rows: NDArray[np.object_]) -> Stream[Floats]:
        target, model, subject = self._target(), self.model, self._subject
        # These rows share their texts, but each request to the server spells them out.
        step = max(1, _CHARACTERS_IN_MEMORY // max(1, subject.characters))
        for start in range(0, len(rows), step):
            for batches in model.predict(subject.names, rows[start : start + step], target):
                yield [(start + first, batch) for first, batch in batches]


def _check_row(row: Row, columns: list[str], like: Row, numbers_only: bool, field: str) -> None:
    if missing := [name for name in columns if name not in row]:
        raise RequestError(field, f"the feature {missing[0]!r} is missing; add it")
    if len(row) > len(columns):
        raise RequestError(field, f"unknown feature {min(set(row) - set(columns))!r}; remove it")
    for name, value in row.items():
        text = isinstance(value, str)
        if text and numbers_only:
            raise RequestError(f"{field}.{name}", "this model takes only numbers; give a number")
        if text != isinstance(like[name], str):
            raise RequestError(
                f"{field}.{name}", "this is text in one row and a number in another; use one type"
            )
        if isinstance(value, int) and abs(value) > 2**53:
            raise RequestError(f"{field}.{name}", "an integer above 2^53 loses digits; scale it or send text")
