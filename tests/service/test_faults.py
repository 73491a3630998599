"""Every accepted job reaches one final state, and what the model was paid for is not paid for again."""

import signal
import time

import psutil
import pytest
from redis import Redis

from apportion_store.tables import pieces, shares
from bench.faults import FAILURES, fault_run
from tests.service.harness import Deployment, children, mock_job, scripted_job, statement_in, wait_until
from tests.service.plugin.scripted import CHUNK


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    """`serve` with two workers and a short lease."""
    with Deployment(tmp_path_factory.mktemp("pair"), "lease_seconds = 2") as service:
        service.process = service.serve("--workers", "2")
        yield service


def alone(delay):
    """A job that no other worker can help."""
    return scripted_job(delay=delay, fault="unhelpful")


def under_way(service, body):
    """The job, once it has committed a chunk, and its worker."""
    job = service.submit(body)
    wait_until(lambda: service.poll(job)["progress"]["evaluated"])
    return job, psutil.Process(service.journal(body)[0][0])


def taken_over(service, body, worker):
    wait_until(lambda: service.journal(body)[-1][0] != worker.pid)
    service.hurry(body)


def check_as_if_undisturbed(service, job, body, repeated):
    undisturbed = scripted_job()
    assert service.result(job) == service.result(twin := service.submit(undisturbed))
    assert service.usage(job) == service.usage(twin)
    assert 0 <= len(service.journal(body)) - len(service.journal(undisturbed)) <= repeated
    chain = service.admin.get("/v1/chain").content.splitlines()
    assert [statement_in(line)["predicate"]["job_id"] for line in chain].count(job["id"]) == 1
    assert service.admin.get(f"/v1/jobs/{job['id']}/verification").json()["values"] == "passed"


def test_a_killed_workers_job_goes_on_and_repeats_at_most_a_chunk(pair):
    job, worker = under_way(pair, body := alone(delay=0.3))
    worker.kill()
    taken_over(pair, body, worker)
    check_as_if_undisturbed(pair, job, body, repeated=CHUNK)


def test_a_paused_worker_that_wakes_cannot_finish_the_job_again(pair):
    job, worker = under_way(pair, body := alone(delay=0.3))
    # Holding the write lock here means that the worker cannot be paused while it has it.
    with pair.store.database.write():
        worker.suspend()
    taken_over(pair, body, worker)
    ended = pair.final(job)
    worker.resume()
    wait_until(
        lambda: pair.finish(probe := scripted_job(words=2)) and pair.journal(probe)[0][0] == worker.pid
    )
    assert pair.poll(job) == ended
    check_as_if_undisturbed(pair, job, body, repeated=2 * CHUNK)


@pytest.mark.parametrize(("delay", "repeated"), [(0.3, 0), (600, 1)], ids=["between chunks", "stuck"])
def test_sigterm_hands_the_job_back_without_waiting_for_the_lease(pair, delay, repeated):
    job = pair.submit(body := alone(delay=delay))
    worker = psutil.Process(wait_until(lambda: pair.journal(body))[0][0])
    lost = pair.log.count("a worker lost its job")
    worker.terminate()
    taken_over(pair, body, worker)
    check_as_if_undisturbed(pair, job, body, repeated)
    assert pair.log.count("a worker lost its job") == lost


def helped(service, body):
    """The job, once a second worker plays it, and that worker."""
    for worker in wait_until(
        lambda: len(both := children(service.process, "apportion_worker")) == 2 and both
    ):
        wait_until(lambda started=f'"pid":{worker.pid},"message":"worker started"': started in service.log)
    job = service.submit(body)
    others = wait_until(lambda: (pids := [pid for pid, _ in service.journal(body)]) and set(pids) - {pids[0]})
    return job, psutil.Process(others.pop())


def test_the_owner_does_not_wait_for_a_helper_that_is_paused(pair):
    job, helper = helped(pair, body := scripted_job(delay=0.1))
    with pair.store.database.write():
        helper.suspend()
    ended = pair.final(job)
    helper.resume()
    assert pair.poll(job) == ended
    check_as_if_undisturbed(pair, job, body, repeated=8 * CHUNK)


def test_a_helper_leaves_for_a_job_that_waits_and_comes_back(pair):
    job, helper = helped(pair, body := scripted_job(words=30, delay=0.3))
    assert pair.finish(other := scripted_job(words=2))["status"] == "succeeded"
    assert pair.journal(other)[0][0] == helper.pid
    since = len(pair.journal(body))
    wait_until(lambda: len({pid for pid, _ in pair.journal(body)[since + 2 * CHUNK :]}) == 2)
    assert pair.admin.post(f"/v1/jobs/{job['id']}/cancel").json()["status"] == "canceled"
    with pair.store.database.read() as connection:
        assert connection.execute(shares.select()).all() == connection.execute(pieces.select()).all() == []


def test_a_job_that_crashes_three_workers_fails_and_the_queue_moves_on(pair):
    failed = pair.finish(body := scripted_job(fault="crash"))
    assert failed["error"]["code"] == "worker_crashed"
    assert len({pid for pid, _ in pair.journal(body)}) == 3
    assert pair.finish(mock_job())["status"] == "succeeded"


def test_serve_restarts_the_api_and_redis_while_a_job_runs(pair):
    job, _ = under_way(pair, body := alone(delay=0.3))
    for word in ("--fd", "redis-server"):
        children(pair.process, word)[0].kill()
    pair.wait_for("/readyz")
    pair.hurry(body)
    check_as_if_undisturbed(pair, job, body, repeated=0)


def test_without_redis_the_api_works_and_with_it_back_each_model_has_its_workers(tmp_path):
    with Deployment(tmp_path) as service:
        service.start_worker("--model", "second")
        service.start_api()
        first, second = (service.submit(scripted_job(model_id=name)) for name in ("first", "second"))
        assert service.poll(second)["status"] == "queued"
        assert service.admin.get("/readyz").json() == {"database": True, "redis": False, "workers": 0}
        redis = service.start_redis()
        result = service.result(second)

        stuck = scripted_job(model_id="second", delay=600)
        jobs = [service.submit(body) for body in (stuck, scripted_job(model_id="second"))]
        with Redis.from_url(service.redis_url) as connection:
            wait_until(lambda: service.journal(stuck) and connection.keys(f"rq:job:{jobs[1]['id']}-*"))
            connection.flushall()
        service.wait_for("/readyz")
        service.hurry(stuck)
        assert [service.result(job) for job in jobs] == [result, result]

        redis.send_signal(signal.SIGSTOP)
        asked = time.monotonic()
        assert service.submit(mock_job())["status"] == service.poll(first)["status"] == "queued"
        assert service.result(second) == result
        assert time.monotonic() - asked < 3, "a request waited for Redis"


def test_a_short_seeded_fault_run(tmp_path):
    report = fault_run(tmp_path, jobs=20, studies=1, faults=8, seed=0, workers=2)
    assert (report["jobs"], report["studies"]) == (20, 1)
    assert report["shared jobs"] > 0
    assert {name: report[name] for name in FAILURES} == dict.fromkeys(FAILURES, 0)
