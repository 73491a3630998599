"""What a webhook's receiver can ask for."""

import time

import pytest
from sqlalchemy import select

from apportion_store.errors import SetupError
from apportion_store.queue.ending import cancel
from apportion_store.settings import Endpoint
from apportion_store.tables import deliveries
from apportion_store.webhooks import Courier
from tests.backends.fake_server import serving
from tests.service.harness import table_job
from tests.service.test_webhooks import SECRET
from tests.store.steps import accept, admin

pytestmark = pytest.mark.parametrize("store", ["sqlite"], indirect=True)


def courier(store, monkeypatch, url, secret=SECRET):
    monkeypatch.setenv("HOOK", secret)
    store.settings.webhooks = {"shop": Endpoint(url=url, secret_env="HOOK")}
    return Courier(store, "shop")


@pytest.mark.parametrize(
    ("reply", "posts", "waits"),
    [
        ((410, {}), 2, []),
        ((500, {}), 2, [1, 1]),
        ((429, {}, {"Retry-After": "600"}), 1, [0, 600]),
        ((503, {}, {"Retry-After": "1e99"}), 1, [0, 86_400]),
    ],
)
def test_a_receivers_answer_sets_the_next_try(store, monkeypatch, reply, posts, waits):
    with serving(lambda _: reply) as receiver:
        sender, started = courier(store, monkeypatch, receiver.url), time.time()
        for _ in range(2):
            cancel(store, accept(store, admin(store), table_job(webhook="shop")))
        sender.deliver_due()
    with store.database.read() as connection:
        due = sorted(connection.scalars(select(deliveries.c.due_at)))
    assert len(receiver.bodies) == posts
    assert all(started + wait <= at <= time.time() + wait for at, wait in zip(due, waits, strict=True))


@pytest.mark.parametrize("secret", ["", "whsec_", " ", "whsec_é"])
def test_an_unusable_secret_is_a_plain_error(store, monkeypatch, secret):
    with pytest.raises(SetupError, match="set HOOK to the secret"):
        courier(store, monkeypatch, "http://127.0.0.1/never-called", secret)
