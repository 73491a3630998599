"""A prediction endpoint that speaks the Open Inference Protocol, version 2."""

from collections.abc import Sequence
from typing import Any
from urllib.parse import quote

import numpy as np
from numpy.typing import NDArray

from apportion.backends.base import Stream
from apportion.backends.declarations import PredictionModel
from apportion.backends.http import Caller, Json, Server
from apportion.backends.server_errors import ServerError
from apportion.errors import BackendError, RequestError
from apportion.facts import Target
from apportion.games.aggregators import Floats

_PROBABILITIES = "predict_proba"


class PredictionEndpoint:
    def __init__(self, declaration: PredictionModel) -> None:
        self._declaration = declaration
        self._server = Server(declaration)
        version = f"/versions/{quote(declaration.revision, safe='')}" if declaration.revision else ""
        self._path = f"/v2/models/{quote(declaration.model_id, safe='')}{version}/infer"
        self._declared = Target(
            output=declaration.output_name, column=declaration.output_index, on_request=False, note=None
        )

    def describe(self) -> dict[str, Any]:
        settings = self._declaration.model_dump(
            include={"features", "input_name", "output_name", "output_index"}
        )
        if self._declaration.datatypes:
            settings["datatypes"] = self._declaration.datatypes
        return {
            "revision": self._declaration.revision,
            "dtype": self._declaration.datatype,
            "settings": settings,
        }

    def usage(self) -> dict[str, int]:
        return dict(self._server.usage)

    def wind_down(self, reason: BaseException) -> bool:
        return self._server.calls.wind_down(reason)

    def find_target(self, names: Sequence[str], row: NDArray[np.object_]) -> Stream[Target]:
        """What the declaration leaves open follows from the prediction for the row that is explained."""

        async def find(batch: NDArray[np.object_], caller: Caller) -> Target:
            name, outputs = self._declaration.output_name, await self._infer(caller, names, batch, None)
            if name and name not in outputs:
                return self._target(await self._infer(caller, names, batch, name), name, on_request=True)
            if not name and all(map(_may_be_label, outputs.values())):
                try:
                    offered = await self._infer(caller, names, batch, _PROBABILITIES)
                    if _PROBABILITIES in offered:
                        return self._target(offered, _PROBABILITIES, on_request=True)
                except ServerError as error:
                    if not error.rejected:
                        raise
            return self._target(outputs, name, on_request=False)

        return self._server.map(find, [row[None]])

    def predict(
        self, names: Sequence[str], rows: NDArray[np.object_], target: Target | None = None
    ) -> Stream[Floats]:
        """One number a row, in batches that are keyed by their first row."""
        size, aim = self._declaration.batch_rows, target or self._declared

        async def infer(start: int, caller: Caller) -> Floats:
            batch = rows[start : start + size]
            outputs = await self._infer(caller, names, batch, aim["output"] if aim["on_request"] else None)
            return self._predictions(outputs, len(batch), aim)

        for chunk in self._server.map(infer, range(0, len(rows), size)):
            yield [(index * size, predictions) for index, predictions in chunk]

    async def _infer(
        self, caller: Caller, names: Sequence[str], batch: NDArray[np.object_], output: str | None
    ) -> dict[str, NDArray[Any]]:
        body = self._inputs(names, batch) | ({"outputs": [{"name": output}]} if output else {})
        reply = await caller.post(self._path, body, dict)
        caller.count({"rows": len(batch)})
        try:
            return {one["name"]: np.ravel(one["data"]) for one in reply["outputs"]}
        except (LookupError, TypeError, ValueError):
            cause = f"the reply of {self._declaration.name} holds no output tensors"
            raise BackendError(f"{cause}; check its `base_url`") from None

    def _inputs(self, names: Sequence[str], batch: NDArray[np.object_]) -> Json:
        declared = self._declaration
        columns = {name: batch[:, names.index(name)] for name in declared.features or names}
        if declared.input_name:
            matrix = np.column_stack(list(columns.values())).astype(float)
            return {"inputs": [self._tensor(declared.input_name, matrix)]}
        # Without this content type, MLServer rejects several tensors and KServe reads only the first.
        tensors = [self._tensor(name, column[:, None]) for name, column in columns.items()]
        return {"inputs": tensors, "parameters": {"content_type": "pd"}}

    def _tensor(self, name: str, values: NDArray[Any]) -> Json:
        data, tensor = values.ravel().tolist(), {"name": name, "shape": list(values.shape)}
        if isinstance(data[0], str):
            return tensor | {"datatype": "BYTES", "data": data, "parameters": {"content_type": "str"}}
        if name not in self._declaration.datatypes and all(isinstance(value, bool) for value in data):
            return tensor | {"datatype": "BOOL", "data": data}
        datatype = self._declaration.datatypes.get(name, self._declaration.datatype)
        numbers = list(map(int if datatype.startswith("INT") else float, data))
        if numbers != data:
            raise RequestError("snapshot", f"the model takes {name} as {datatype}; give whole numbers")
        return tensor | {"datatype": datatype, "data": numbers}

    def _target(self, outputs: dict[str, NDArray[Any]], name: str | None, on_request: bool) -> Target:
        column, note = self._declaration.output_index, None
        candidates = {key: data for key, data in outputs.items() if name in (None, key)}
        distributions = [key for key, data in candidates.items() if _is_distribution(data)]
        if len(distributions) == 1:
            (name,) = distributions
            if column is None:
                column = 1 if len(outputs[name]) == 2 else int(outputs[name].argmax())
            note = f"The values explain the probability of class {column} (from 0, in the model's order)."
        elif not name and all(data.dtype.kind in "ib" for data in outputs.values()):
            note = (
                "The model gives whole numbers and no probabilities. If they are labels, so are the payoffs."
            )
        target = Target(output=name, column=column, on_request=on_request, note=note)
        self._predictions(outputs, 1, target)
        return target

    def _predictions(self, outputs: dict[str, NDArray[Any]], rows: int, target: Target) -> Floats:
        model = self._declaration.name
        try:
            (data,) = (data for name, data in outputs.items() if target["output"] in (None, name))
            columns = data.astype(float).reshape(rows, -1)
            (predictions,) = columns.T if target["column"] is None else [columns[:, target["column"]]]
        except (LookupError, TypeError, ValueError):
            remedy = "declare `output_name` and `output_index` so that they select one"
            raise BackendError(f"the reply of {model} is not one number a row; {remedy}") from None
        if not np.isfinite(predictions).all():
            raise BackendError(f"{model} predicted something that is not a finite number")
        return np.asarray(predictions)


def _may_be_label(data: NDArray[Any]) -> bool:
    return len(data) == 1 and (data.dtype.kind != "f" or data[0].is_integer())


def _is_distribution(data: NDArray[Any]) -> bool:
    return len(data) > 1 and data.dtype.kind in "fi" and data.min() >= 0 and abs(data.sum() - 1) < 1e-3
