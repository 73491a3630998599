"""An explicit game as the subject."""

from collections.abc import Iterator

import numpy as np

from apportion.backends.table import Table
from apportion.catalog import Catalog
from apportion.errors import RequestError
from apportion.games.driver import Chunk
from apportion.games.estimator import Coalitions
from apportion.games.ledger import Ledger
from apportion.schema.request import Request
from apportion.schema.result import Label
from apportion.subjects.base import Cost, Evaluator, Subject


class TableSubject(Subject):
    def __init__(self, request: Request, catalog: Catalog) -> None:
        super().__init__(request, catalog, "table")
        names, payoffs = request.snapshot.players or [], request.snapshot.payoffs or []
        if not names:
            raise RequestError("snapshot.players", "nothing to attribute: no players; name at least one")
        if len(payoffs) != 2 ** len(names):
            needed = f"{len(names)} players need 2^{len(names)} payoffs"
            raise RequestError("snapshot.payoffs", f"{needed}, not {len(payoffs)}; give one per coalition")
        self.labels = [Label(text=name, name=name) for name in names]
        self.payoffs = np.array(payoffs)

    def cost(self, evaluations: int, passes: float | None = None) -> Cost:
        return Cost(model_calls=0)

    def open(self, ledger: Ledger) -> Evaluator[Table]:
        return _TableEvaluator(self, ledger)


class _TableEvaluator(Evaluator[Table]):
    def __init__(self, subject: TableSubject, ledger: Ledger) -> None:
        super().__init__(subject.declaration, ledger)
        self._payoffs = subject.payoffs

    def play(self, coalitions: Coalitions) -> Iterator[Chunk]:
        yield Chunk(range(len(coalitions)), self.model.look_up(self._payoffs, coalitions).tolist())
