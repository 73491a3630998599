"""Calls a second of the `api` backend, against a server that takes 100 ms and a concurrency of 32.

Usage: python -m bench.api_throughput
"""

import asyncio
import json
import multiprocessing
import socket
import time

import uvicorn

import apportion

LATENCY, CONCURRENCY, EVALUATIONS = 0.1, 32, 3200
REPLY = json.dumps(
    {"choices": [{"message": {"content": "It ships on Friday."}, "finish_reason": "stop"}]}
).encode()


async def slow_model(scope, receive, send):
    due = time.monotonic() + LATENCY
    while (await receive()).get("more_body"):
        pass
    await asyncio.sleep(due - time.monotonic())
    await send(
        {"type": "http.response.start", "status": 200, "headers": [(b"content-length", b"%d" % len(REPLY))]}
    )
    await send({"type": "http.response.body", "body": REPLY})


def serve(listener):
    uvicorn.Server(uvicorn.Config(slow_model, lifespan="off", log_level="error")).run([listener])


def main():
    listener = socket.create_server(("127.0.0.1", 0), backlog=256)
    server = multiprocessing.Process(target=serve, args=[listener], daemon=True)
    server.start()
    url = f"http://127.0.0.1:{listener.getsockname()[1]}/v1"
    catalog = apportion.Catalog(
        models=[{"kind": "api", "model_id": "slow", "base_url": url, "concurrency": CONCURRENCY}]
    )

    def job(evaluations):
        words = " ".join(f"word{index}" for index in range(40))
        settings = {
            "value_fn": "tfidf_cosine",
            "estimator": "leverage",
            "budget": {"evaluations": evaluations},
        }
        request = {
            "snapshot": {"messages": [{"role": "user", "content": words}]},
            "config": {"explanation": settings},
        }
        return apportion.explain(request, catalog)

    job(256)
    started = time.perf_counter()
    result = job(EVALUATIONS)
    # The answer and the noise repeats are calls too.
    rate = (result.evaluations + 1 + result.audit.reproduction.repeats) / (time.perf_counter() - started)
    print(f"{rate:.0f} calls a second over a whole job: {rate * LATENCY / CONCURRENCY:.1%} of the ideal")
    server.terminate()


if __name__ == "__main__":
    main()
