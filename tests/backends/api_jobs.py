"""Jobs for the `api` backend against a scripted server."""

from apportion import Catalog, explain
from tests.backends.fake_server import completion, last_message
from tests.engine.builders import chat, plan


def declared(server, **settings):
    model = {"kind": "api", "model_id": "m", "base_url": f"{server.url}/v1", **settings}
    return Catalog(models=[model], default_model="m")


def asking(*messages, **settings):
    return chat(*messages, backend={}, **{"value_fn": "tfidf_cosine", "noise_repeats": 0, **settings})


def job(server, *messages, model=None, **settings):
    return explain(asking(*messages, **settings), declared(server, **(model or {})))


def planned_job(server, *messages, model=None, **settings):
    return plan(asking(*messages, **settings), declared(server, **(model or {})))


def keyword(body):
    return completion("yes" if "refund" in last_message(body) else "no")
