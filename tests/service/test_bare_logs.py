"""A body that is itself a log goes the whole way."""

from tests.readers.formats import ANSWER, CHAT, GENERATION

SETTINGS = {"config": {"backend": {"kind": "mock"}, "explanation": {"players": "messages"}}}


def test_a_bare_log_runs_is_kept_as_posted_and_can_be_reanalysed(service, client):
    body = GENERATION | SETTINGS | {"metadata": {"user": "u7", "scope": {}}, "deadline_seconds": 600}
    job = service.finish(body, client)
    path, result = f"/v1/jobs/{job['id']}", service.result(job, client)
    wrapped = service.result(service.finish({"snapshot": CHAT} | SETTINGS, client), client)
    assert (result["answer"], result["labels"]) == (ANSWER, wrapped["labels"])
    assert (job["metadata"], client.get(f"{path}/request").json()) == ({"user": "u7"}, body)
    child = client.post(f"{path}/reanalyses", json={"explanation": {"estimand": "banzhaf"}}).json()
    assert service.result(child, client)["labels"] == result["labels"]
