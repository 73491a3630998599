"""Jobs derived from archived ones."""

import pytest

from apportion_app.apart import MOST_EVALUATIONS_IN_PROCESS
from tests.service.harness import mock_job, scripted_job, table_job


def derive(client, parent, **explanation):
    return client.post(f"/v1/jobs/{parent['id']}/reanalyses", json={"explanation": explanation})


@pytest.mark.parametrize(
    "change", [{"estimand": "banzhaf"}, {"terms": [{"value_fn": "tfidf_cosine", "weight": 2}]}]
)
def test_another_estimand_or_value_function_needs_no_model(service, client, change):
    parent = service.finish(body := scripted_job(words=5, metadata={"user": 7}), client)
    paid = len(service.journal(body))
    child = derive(client, parent, **change).json()
    result = service.result(child, client)
    assert len(service.journal(body)) == paid
    fresh = service.result(service.submit(scripted_job(words=5, explanation=change), client), client)
    assert result["values"] == pytest.approx(fresh["values"])
    assert result["values"] != pytest.approx(service.result(parent, client)["values"])
    assert (child["parent_id"], child["metadata"]) == (parent["id"], {"user": 7})
    assert client.get(f"/v1/jobs/{child['id']}/manifest").json()["parent_id"] == parent["id"]
    assert client.get(f"/v1/jobs/{child['id']}/verification").json()["values"] == "passed"


def test_a_larger_budget_pays_only_for_new_coalitions(service, client):
    parent = service.finish(body := scripted_job(words=8), client)
    assert parent["progress"]["evaluated"] < 256
    child = derive(client, parent, budget={"fraction": 1.0}).json()
    exact = scripted_job(words=8, explanation={"budget": {"fraction": 1.0}})
    assert service.result(child, client) == service.result(service.submit(exact, client), client)
    assert len(service.journal(body)) == len(service.journal(exact))


def test_what_the_parent_cannot_support_is_refused(service, client):
    sampled = service.finish(scripted_job(explanation={"estimator": "leverage"}), client)
    refused = derive(client, sampled, estimand="banzhaf")
    assert (refused.status_code, refused.json()["field"][:17]) == (422, "explanation.estim")
    assert derive(client, sampled, players="messages").json()["field"] == "explanation.players"
    for body in (scripted_job(fault="backend"), mock_job(explanation={"archive": {"path": ""}})):
        assert derive(client, service.finish(body, client), estimand="banzhaf").status_code == 409


def test_a_large_ledger_is_read_in_a_process_of_its_own(service, client):
    parent = service.finish(
        table_job([index.bit_count() for index in range(1024)], {"estimator": "exact"}), client
    )
    assert parent["progress"]["evaluated"] > MOST_EVALUATIONS_IN_PROCESS
    child = derive(client, parent, estimand="banzhaf").json()
    assert service.result(child, client)["values"] == pytest.approx([1] * 10)
    assert client.get(f"/v1/jobs/{child['id']}/verification").json()["values"] == "passed"
    client.delete(f"/v1/jobs/{parent['id']}")
    assert derive(client, parent).status_code == 410


@pytest.mark.parametrize("change", [{"estimand": "banzhaf"}, {"estimand": "banzhaf", "curves": True}])
def test_progress_stays_within_the_plan_with_the_curves_of_a_parent(service, client, change):
    body = mock_job("one two three four five six seven eight nine ten", {"curves": True})
    parent = service.finish(body, client)
    progress = service.final(derive(client, parent, **change).json(), client)["progress"]
    assert parent["progress"]["evaluated"] <= progress["evaluated"] <= progress["planned"]
