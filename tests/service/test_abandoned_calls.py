"""Work for a caller who has left holds nobody up."""

import asyncio
import socket
import threading
import time
from contextlib import contextmanager

import uvicorn
from starlette.requests import Request

from apportion.games.checkpoints import SECONDS, checkpoint
from apportion_app.routes import records
from apportion_app.threads import SharedThreads
from apportion_store.archive.verification import verify_job
from tests.service.harness import table_job, wait_until


@contextmanager
def served(app):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        server = uvicorn.Server(uvicorn.Config(app, lifespan="off", log_config=None))
        thread = threading.Thread(target=server.run, args=[[listener]], daemon=True)
        thread.start()
        try:
            yield listener.getsockname()
        finally:
            server.should_exit = True
            thread.join(5)


def test_work_passes_a_checkpoint_while_the_event_loop_waits_for_its_lock():
    """In Python 3.11, all instances of a class share the lock of a `cached_property`."""
    lock = threading.Lock()

    def work():
        with lock:
            time.sleep(2 * SECONDS)
            checkpoint()

    async def plan_on_the_loop():
        request = Request({"type": "http"}, asyncio.Event().wait)
        working = asyncio.create_task(SharedThreads().run(request, "tenant", work))
        while not (lock.locked() or working.done()):
            await asyncio.sleep(0.001)
        acquired = lock.acquire(timeout=20)
        await working
        return acquired

    assert asyncio.run(plan_on_the_loop())


def test_one_tenants_verifications_block_no_other_and_stop_when_abandoned(service, client, monkeypatch):
    other = service.new_tenant()
    endless, brief, theirs = (service.finish(table_job(), one) for one in (client, client, other))
    started = []

    def verify(store, job):
        started.append(job.id)
        while job.id == endless["id"]:
            checkpoint()
            time.sleep(0.01)
        return verify_job(store, job)

    monkeypatch.setattr(records, "verify_job", verify)
    with served(service.app()) as (host, port):
        head = f"Host: {host}\r\nAuthorization: {client.headers['authorization']}"
        callers = [socket.create_connection((host, port)) for _ in range(10)]
        for caller in callers:
            caller.sendall(f"GET /v1/jobs/{endless['id']}/verification HTTP/1.1\r\n{head}\r\n\r\n".encode())
        wait_until(lambda: started)

        def verified(caller, job):
            return caller.get(f"http://{host}:{port}/v1/jobs/{job['id']}/verification").json()["verified"]

        assert verified(other, theirs)
        for caller in reversed(callers):
            caller.close()
        assert verified(client, brief)
    assert started == [endless["id"], theirs["id"], brief["id"]]
