"""Rows of features against an Open Inference Protocol endpoint."""

import numpy as np
import pytest

from apportion import BackendError, Catalog, explain
from tests.backends.fake_server import serving
from tests.engine.builders import refusal

ORDER = {"distance_km": 5.5, "backlog": 3, "rain": True, "courier": "near", "order_id": 81}
USUAL = {"distance_km": 2.0, "backlog": 1, "rain": False, "courier": "far", "order_id": 17}


def endpoint(model):
    def respond(body):
        columns = {tensor["name"]: np.reshape(tensor["data"], tensor["shape"]) for tensor in body["inputs"]}
        predictions = np.asarray(model(**columns), dtype=float)
        return {
            "outputs": [
                {
                    "name": "y",
                    "datatype": "FP64",
                    "shape": predictions.shape,
                    "data": predictions.ravel().tolist(),
                }
            ]
        }

    return serving(respond)


def declared(url, **settings):
    return Catalog(models=[{"kind": "prediction", "model_id": "eta", "base_url": url, **settings}])


def rows(features, *background):
    return {"snapshot": {"features": features, "background": list(background)}}


def minutes(distance_km, backlog, rain, courier, order_id):
    return 20 + 2 * distance_km + 2 * backlog + 2 * rain - (courier == "near")


def test_a_delivery_time_of_38_against_26_minutes_and_an_ignored_column():
    with endpoint(minutes) as server:
        result = explain(rows(ORDER, USUAL), declared(server.url))
    assert (result.grand_value, result.base_value) == (38, 26)
    assert result.values == pytest.approx([7, 4, 2, -1, 0])
    assert result.values[4] == 0
    assert result.audit.dummy_players == [4]
    assert [label.name for label in result.labels] == list(ORDER)
    assert server.paths == ["/v2/models/eta/infer"]
    assert [tensor["datatype"] for tensor in server.bodies[0]["inputs"]] == [
        "FP64",
        "FP64",
        "BOOL",
        "BYTES",
        "FP64",
    ]


def test_a_duplicated_column_gets_half():
    with endpoint(lambda price, copy, seats: np.maximum(price, copy) + seats) as server:
        request = rows({"price": 30, "copy": 30, "seats": 4}, {"price": 10, "copy": 10, "seats": 1})
        result = explain(request, declared(server.url))
    assert result.values == pytest.approx([10, 10, 3])
    assert result.audit.symmetric_players == [[0, 1]]


def test_a_matrix_goes_in_the_declared_order_and_background_rows_are_averaged():
    with endpoint(lambda x: np.column_stack([-x[:, 0], x[:, 0] ** 2 + 10 * x[:, 1]])) as server:
        settings = {"features": ["a", "b"], "input_name": "x", "batch_rows": 5}
        request = rows({"b": 1, "a": 4}, {"a": 0, "b": 0}, {"b": 0, "a": 3}, {"a": 3, "b": 3})
        assert explain(request, declared(server.url, **settings, output_index=1)).values == pytest.approx(
            [0, 10]
        )
        assert sorted(body["inputs"][0]["shape"][0] for body in server.bodies) == [2, 5, 5]
        with pytest.raises(BackendError, match="output_index"):
            explain(request, declared(server.url, **settings))


@pytest.mark.parametrize(
    ("other", "says"),
    [
        ({"a": 1}, "'b' is missing"),
        ({"a": 1, "b": 2, "c": 3}, "unknown feature 'c'"),
        ({"a": 1, "b": "2"}, "one type"),
    ],
)
def test_a_background_row_must_match(other, says):
    error = refusal(rows({"a": 1, "b": 2}, other), declared("http://127.0.0.1:1"))
    assert error.field.startswith("snapshot.background.0")
    assert says in error.message
