"""A model server on loopback whose replies a test scripts."""

import json
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

DRIP = object()
"""A reply that comes a byte at a time, for a minute."""


class FakeServer(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, respond):
        """`respond(body)` returns a reply, or (status, reply), or (status, reply, headers)."""
        super().__init__(("127.0.0.1", 0), _Handler)
        self.respond = respond
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.bodies, self.paths, self.headers, self.connections = [], [], [], set()
        self.hung_up = threading.Semaphore(0)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        self._answer({})

    def do_POST(self):
        self._answer(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))

    def _answer(self, body):
        self.server.bodies.append(body)
        self.server.paths.append(self.path)
        self.server.headers.append(self.headers)
        self.server.connections.add(self.client_address)
        answer = self.server.respond(body)
        status, reply, *headers = answer if isinstance(answer, tuple) else (200, answer)
        if reply is DRIP:
            return self._drip()
        content = reply if isinstance(reply, bytes) else json.dumps(reply).encode()
        with suppress(ConnectionError):
            self.send_response(status)
            for name, value in {"Content-Length": len(content), **(headers[0] if headers else {})}.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(content)

    def _drip(self):
        with suppress(ConnectionError):
            self.send_response(200)
            self.send_header("Content-Length", 1200)
            self.end_headers()
            for _ in range(1200):
                self.wfile.write(b" ")
                time.sleep(0.05)
        self.server.hung_up.release()

    def log_message(self, *args):
        pass


@contextmanager
def serving(respond):
    with FakeServer(respond) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def completion(content, finish_reason="stop", **message):
    return {
        "choices": [
            {"message": {"role": "assistant", "content": content, **message}, "finish_reason": finish_reason}
        ],
        "usage": {"prompt_tokens": 10, "completion_tokens": 2},
    }


def last_message(body):
    return body["messages"][-1]["content"]
