"""RQ runs the service's own tasks, and its tools show them."""

import re

import pytest
from click.testing import CliRunner
from redis import Redis
from rq import Callback, Queue
from rq.cli import main as rq
from rq.serializers import JSONSerializer, PickleSerializer
from rq.webhook import Webhook

from tests.backends.fake_server import serving
from tests.service.harness import mock_job, scripted_job, wait_until


@pytest.fixture(scope="module")
def redis_url(service):
    return re.search(r'"Redis started","url":"(.+?)"', service.log)[1]


def test_rq_info_shows_what_is_queued_and_who_is_busy(service, client, redis_url):
    def shows(queue, worker):
        printed = CliRunner().invoke(rq, ["info", "--raw", "--url", redis_url, "scripted:first"]).output
        return f"queue scripted:first {queue}" in printed and re.search(
            rf"^worker .*\) {worker} ", printed, re.M
        )

    service.submit(stuck := scripted_job(delay=600), client)
    wait_until(lambda: service.journal(stuck))
    canceled, *waiting = [service.submit(scripted_job(words=2), client) for _ in range(7)]
    wait_until(lambda: shows("7, 1 executing", "busy"))
    client.post(f"/v1/jobs/{canceled['id']}/cancel")
    wait_until(lambda: shows("6, 1 executing", "busy"))
    with Redis.from_url(redis_url) as redis:
        tasks = Queue("scripted:first", redis, serializer=JSONSerializer).jobs
    assert [task.id.partition("-")[0] for task in tasks] == [job["id"] for job in waiting]
    assert {task.func_name for task in tasks} == {"apportion_worker.tasks.explain"}
    service.hurry(stuck)
    wait_until(lambda: shows("0, 0 executing", "idle"))
    assert {service.poll(job, client)["status"] for job in waiting} == {"succeeded"}


def test_nothing_else_in_redis_is_run(service, client, redis_url, tmp_path):
    class Pickled:
        def __reduce__(self):
            return open, (str(tmp_path / "unpickled"), "w")

    with Redis.from_url(redis_url) as redis, serving(lambda body: {}) as server:
        queue, pickling = (
            Queue("mock:mock", redis, serializer=one) for one in (JSONSerializer, PickleSerializer)
        )
        callback = Callback("scripted.called_back")
        webhooks = [Webhook(server.url, status, method="POST") for status in ("finished", "failed")]

        def ending(queue, *call):
            """None if a dispatch dropped the entry before the worker saw it."""
            task = queue.enqueue(*call, on_success=callback, on_failure=callback, webhooks=webhooks)
            wait_until(lambda: redis.hget(task.key, "status") in (None, b"failed"))
            return redis.hget(task.key, "status")

        wait_until(lambda: ending(queue, "os.mkdir", str(tmp_path / "called")))
        wait_until(lambda: ending(pickling, "apportion_worker.tasks.explain", Pickled()))
        wait_until(lambda: ending(queue, "apportion_worker.tasks.explain", "1 OR 1"))
        # As release 0.2.0 left them.
        wait_until(lambda: ending(queue, "explain", 1))
        assert ending(queue, "apportion_worker.tasks.explain", 10**9) is None
        assert service.finish(mock_job(), client)["status"] == "succeeded"
    assert (list(tmp_path.iterdir()), server.bodies) == ([], [])
    assert "called back" not in service.log
