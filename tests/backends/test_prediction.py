"""Rows of features against an Open Inference Protocol endpoint."""

import numpy as np
import pytest

from apportion import BackendError, Catalog, RequestError, explain
from apportion.explain import run
from apportion.games.ledger import Ledger
from apportion.schema.result import FIRST_RULES
from tests.backends.fake_server import serving
from tests.engine.builders import plan, refusal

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
    assert server.paths == ["/v2/models/eta/infer"] * 3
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
        assert sorted(body["inputs"][0]["shape"][0] for body in server.bodies) == [1, 2, 5, 5]
        with pytest.raises(BackendError, match="output_index"):
            explain(request, declared(server.url, **settings))


def like_mlserver(probabilities, label):
    def respond(body):
        if body.get("parameters") != {"content_type": "pd"}:
            return 400, {"error": "The 'np' codec only supports a single input tensor"}
        x = np.array(body["inputs"][0]["data"])
        (name,) = [one["name"] for one in body.get("outputs", [{"name": "predict"}])]
        if name == "predict":
            return {"outputs": [{"name": name, "data": [label(one) for one in x]}]}
        if probabilities is None:
            return 400, {"error": "SVC models do not support 'predict_proba"}
        return {"outputs": [{"name": name, "data": np.column_stack(probabilities(x)).ravel().tolist()}]}

    return serving(respond)


def two_classes(x):
    return 1 - x, x


def three_classes(x):
    return (1 - x) / 2, (1 - x) / 2, x


@pytest.mark.parametrize(
    ("probabilities", "label", "settings", "value", "says"),
    [
        (two_classes, round, {}, 0.7, "class 1"),
        (two_classes, np.round, {}, 0.7, "class 1"),
        (two_classes, round, {"output_name": "predict_proba", "output_index": 0}, -0.7, "class 0"),
        (three_classes, lambda x: "spam", {}, 0.7, "class 2"),
        (three_classes, round, {"output_index": 1}, -0.35, "class 1"),
        (None, round, {}, 1, "no probabilities"),
    ],
)
def test_a_classifier_is_explained_by_its_probability(probabilities, label, settings, value, says):
    with like_mlserver(probabilities, label) as server:
        result = explain(rows({"x": 0.9, "y": 1}, {"x": 0.2, "y": 2}), declared(server.url, **settings))
    assert result.values == pytest.approx([value, 0])
    assert says in " ".join(result.notes)


def test_a_job_of_the_first_release_keeps_explaining_the_label():
    with like_mlserver(two_classes, round) as server:
        planned = plan(rows({"x": 0.9}, {"x": 0.2}), declared(server.url))
        planned.subject.rules = FIRST_RULES
        assert run(planned, Ledger()).values == [1]


def test_a_feature_declared_as_an_integer_goes_as_one_and_is_never_rounded():
    with endpoint(lambda seats, price: seats * price) as server:
        catalog = declared(server.url, datatypes={"seats": "INT64"})
        result = explain(rows({"seats": 3.0, "price": 2}, {"seats": 1, "price": 2}), catalog)
        with pytest.raises(RequestError, match="seats as INT64"):
            explain(rows({"seats": 3, "price": 2}, {"seats": 1.5, "price": 2}), catalog)
    assert result.values == pytest.approx([4, 0])
    sent = [(tensor["datatype"], repr(tensor["data"])) for tensor in server.bodies[0]["inputs"]]
    assert sent == [("INT64", "[3]"), ("FP64", "[2.0]")]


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
