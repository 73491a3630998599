"""The floors that bench/service.py compares with: bare FastAPI routes and a bare RQ worker."""

import sqlite3
import sys
import threading

import uvicorn
from fastapi import FastAPI, Request, Response
from redis import Redis
from rq import SimpleWorker
from rq.serializers import JSONSerializer
from starlette.concurrency import run_in_threadpool


def durable_inserter(path):
    connection = sqlite3.connect(path, isolation_level=None, check_same_thread=False)
    connection.executescript(
        "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; CREATE TABLE IF NOT EXISTS jobs (body BLOB)"
    )
    lock = threading.Lock()

    def insert(body):
        with lock:
            connection.execute("INSERT INTO jobs VALUES (?)", [body])

    return insert


def serve(port, path):
    app, insert = FastAPI(), durable_inserter(path)

    @app.get("/empty")
    async def empty():
        return {}

    @app.post("/insert-on-a-thread")
    async def on_a_thread(request: Request):
        await run_in_threadpool(insert, await request.body())
        return Response(status_code=202)

    @app.post("/insert-on-the-loop")
    async def on_the_loop(request: Request):
        insert(await request.body())
        return Response(status_code=202)

    uvicorn.run(app, port=int(port), access_log=False, log_level="error")


def work(redis_url):
    worker = SimpleWorker(["bare"], connection=Redis.from_url(redis_url), serializer=JSONSerializer)
    worker.work(logging_level="ERROR")


if __name__ == "__main__":
    {"serve": serve, "work": work}[sys.argv[1]](*sys.argv[2:])
