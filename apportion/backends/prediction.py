"""A prediction endpoint that speaks the Open Inference Protocol, version 2."""

from collections.abc import Sequence
from typing import Any
from urllib.parse import quote

import numpy as np
from numpy.typing import NDArray

from apportion.backends.base import Stream
from apportion.backends.declarations import PredictionModel
from apportion.backends.http import Caller, Server
from apportion.errors import BackendError
from apportion.games.aggregators import Floats


class PredictionEndpoint:
    def __init__(self, declaration: PredictionModel) -> None:
        self._declaration = declaration
        self._server = Server(declaration)
        version = f"/versions/{quote(declaration.revision, safe='')}" if declaration.revision else ""
        self._path = f"/v2/models/{quote(declaration.model_id, safe='')}{version}/infer"

    def describe(self) -> dict[str, Any]:
        settings = self._declaration.model_dump(
            include={"features", "input_name", "output_name", "output_index"}
        )
        return {
            "revision": self._declaration.revision,
            "dtype": self._declaration.datatype,
            "settings": settings,
        }

    def usage(self) -> dict[str, int]:
        return dict(self._server.usage)

    def wind_down(self, reason: BaseException) -> bool:
        return self._server.calls.wind_down(reason)

    def predict(self, names: Sequence[str], rows: NDArray[np.object_]) -> Stream[Floats]:
        """One number a row, in batches that are keyed by their first row."""
        size = self._declaration.batch_rows

        async def infer(start: int, caller: Caller) -> Floats:
            batch = rows[start : start + size]
            reply = await caller.post(self._path, {"inputs": self._inputs(names, batch)}, dict)
            caller.count({"rows": len(batch)})
            return self._predictions(reply, len(batch))

        for chunk in self._server.map(infer, range(0, len(rows), size)):
            yield [(index * size, predictions) for index, predictions in chunk]

    def _inputs(self, names: Sequence[str], batch: NDArray[np.object_]) -> list[dict[str, Any]]:
        declared = self._declaration
        columns = {name: batch[:, names.index(name)] for name in declared.features or names}
        if declared.input_name:
            return [self._tensor(declared.input_name, np.column_stack(list(columns.values())).astype(float))]
        return [self._tensor(name, column[:, None]) for name, column in columns.items()]

    def _tensor(self, name: str, values: NDArray[Any]) -> dict[str, Any]:
        data = values.ravel().tolist()
        datatype: str = "BYTES" if isinstance(data[0], str) else self._declaration.datatype
        if all(isinstance(value, bool) for value in data):
            datatype = "BOOL"
        elif datatype != "BYTES":
            data = list(map(float, data))
        return {"name": name, "shape": list(values.shape), "datatype": datatype, "data": data}

    def _predictions(self, reply: dict[str, Any], rows: int) -> Floats:
        declared = self._declaration
        try:
            (output,) = (one for one in reply["outputs"] if declared.output_name in (None, one["name"]))
            columns = np.asarray(output["data"], dtype=float).reshape(rows, -1)
            (predictions,) = (
                columns.T if declared.output_index is None else [columns[:, declared.output_index]]
            )
        except (LookupError, TypeError, ValueError):
            remedy = "declare `output_name` and `output_index` so that they select one"
            raise BackendError(f"the reply of {declared.name} is not one number a row; {remedy}") from None
        if not np.isfinite(predictions).all():
            raise BackendError(f"{declared.name} predicted something that is not a finite number")
        return np.asarray(predictions)
