"""Starts the real service for tests and benchmarks.

with Deployment(folder) as service:
    service.serve()
    job = service.finish(mock_job("Some words"))
"""

import base64
import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
import uuid
from contextlib import contextmanager, redirect_stdout, suppress
from functools import cached_property
from io import StringIO
from pathlib import Path
from unittest.mock import patch

import httpx
import psutil

from apportion_app.api import create_app
from apportion_app.cli import main
from apportion_app.service import Service
from apportion_store.core import open_store
from apportion_store.keys import create_key
from apportion_store.settings import ServiceSettings

APPORTION = [sys.executable, "-P", "-m", "apportion_app"]
PATIENCE = 120
COPYING = 'default_model = "first"\n[[models]]\nkind = "copying"\nmodel_id = "copier"\n'
"""Config for `copying_job`."""


def wait_until(condition, seconds=PATIENCE):
    """The condition's first true value."""
    give_up = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < give_up, f"still false after {seconds} s"
        time.sleep(0.02)
    return value


def run_command(*arguments):
    """`apportion ...` in this process, which saves a start-up: its exit code and all that it printed."""
    with patch("sys.argv", ["apportion", *map(str, arguments)]), redirect_stdout(StringIO()) as printed:
        try:
            main()
        except SystemExit as exit:
            failed = isinstance(exit.code, str)
            return 1 if failed else exit.code, printed.getvalue() + (exit.code if failed else "")


def statement_in(envelope):
    return json.loads(base64.b64decode(json.loads(envelope)["payload"]))


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def mock_job(text="Can I return the kettle", explanation=None, **fields):
    config = {"backend": {"kind": "mock"}, "explanation": explanation or {}}
    return {"snapshot": {"messages": [{"role": "user", "content": text}]}, "config": config, **fields}


def mock_study(size, **fields):
    def snapshot(index):
        system = {"role": "system", "content": "Be brief. Ferns grow here."}
        messages = [system, {"role": "user", "content": f"Where is order {index}?"}]
        return {"messages": messages, "metadata": {"customer": f"c{index}"}}

    return {"snapshots": list(map(snapshot, range(size))), "config": {"backend": {"kind": "mock"}}, **fields}


def table_job(payoffs=(0, 1, 2, 4, 0, 1, 3, 7), explanation=None, **fields):
    players = [f"p{index}" for index in range(len(payoffs).bit_length() - 1)]
    snapshot = {"players": players, "payoffs": list(payoffs)}
    return {"snapshot": snapshot, "config": {"explanation": explanation or {}}, **fields}


def scripted_job(text=None, *, words=12, delay=0, fault=None, model_id="first", explanation=None, **fields):
    """For `plugin/scripted.py`. With a `delay`, it is slow until `Deployment.hurry`."""
    script = {"name": uuid.uuid4().hex, "delay": delay, "fault": fault}
    text = text or " ".join(f"word{index % 7}x{index % 5}" for index in range(words))
    messages = [{"role": "system", "content": json.dumps(script)}, {"role": "user", "content": text}]
    explanation = {"roles": ["user"], "players": "tokens", **(explanation or {})}
    config = {"backend": {"kind": "scripted", "model_id": model_id}, "explanation": explanation}
    return {"snapshot": {"messages": messages}, "config": config, **fields}


def copying_job(prompt, answer, explanation=None):
    """For `plugin/copying.py`, which gives citations."""
    messages = [{"role": "user", "content": prompt}, {"role": "assistant", "content": answer}]
    config = {"backend": {"kind": "copying"}, "explanation": explanation or {}}
    return {"snapshot": {"messages": messages}, "config": config}


class Deployment:
    """A data folder, and the processes started on it: by `serve`, or one role at a time.

    `config` is TOML to put first in the config file, which goes on to declare the scripted models.
    """

    def __init__(self, folder, config="", *, database_url=None, environment=None):
        self.folder = Path(folder)
        self.data_dir = self.folder / "data"
        self.database_url = database_url
        self.processes = []
        self.url = None
        self._clients = []
        self._sockets = Path(tempfile.mkdtemp(dir="/tmp"))
        self.redis_url = f"unix://{self._sockets}/redis.sock"
        self._journals = self.folder / "journals"
        self._journals.mkdir(parents=True, exist_ok=True)
        model = '[[models]]\nkind = "scripted"\nmodel_id = "{}"\nloads = {}\njournals = {}\n'
        loads = {"first": "true", "second": "true", "broken": "false"}
        models = "".join(model.format(*one, json.dumps(str(self._journals))) for one in loads.items())
        (self.folder / "apportion.toml").write_text(f"{config}\n{models}")
        self.environment = {
            **{name: value for name, value in os.environ.items() if not name.startswith("APPORTION_")},
            "PYTHONPATH": str(Path(__file__).parent / "plugin"),
            "APPORTION_CONFIG": str(self.folder / "apportion.toml"),
            "APPORTION_DATA_DIR": str(self.data_dir),
            "APPORTION_DATABASE_URL": database_url or "",
            **(environment or {}),
        }

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for client in self._clients:
            client.close()
        for process in self.processes:
            process.kill()
            process.wait()
        shutil.rmtree(self._sockets)

    def command(self, *arguments):
        """Run `apportion ...` to its end."""
        command = [*APPORTION, *map(str, arguments)]
        return subprocess.run(command, env=self.environment, capture_output=True, text=True, timeout=PATIENCE)

    def spawn(self, command, **environment):
        with (self.folder / "log").open("ab") as log:
            environment = self.environment | environment
            self.processes.append(subprocess.Popen(command, env=environment, stdout=log, stderr=log))
        return self.processes[-1]

    @property
    def log(self):
        return (self.folder / "log").read_text()

    def serve(self, *arguments):
        """`apportion serve` on a free port, once it is ready."""
        (self.folder / "log").touch()
        before = len(self.log)
        process = self.spawn([*APPORTION, "serve", "--port", "0", *arguments])

        def announced():
            assert process.poll() is None, self.log
            return re.search(r"serving at (\S+)", self.log[before:])

        self.url = wait_until(announced)[1]
        self.admin = self.client((self.data_dir / "admin.key").read_text().strip())
        self.wait_for("/readyz")
        return process

    def start_redis(self):
        place = ["--port", "0", "--unixsocket", f"{self._sockets}/redis.sock", "--dir", self._sockets]
        return self.spawn(["redis-server", *place, "--save", "", "--logfile", "redis.log"])

    def start_worker(self, *arguments):
        return self.spawn([*APPORTION, "worker", *arguments], APPORTION_REDIS_URL=self.redis_url)

    def start_api(self, *, wait=True):
        """`apportion api`, on the same port each time."""
        self.url = self.url or f"http://127.0.0.1:{free_port()}"
        command = [*APPORTION, "api", "--port", self.url.rpartition(":")[2]]
        process = self.spawn(command, APPORTION_REDIS_URL=self.redis_url)
        if wait:
            self.wait_for("/healthz")
            self.admin = self.client((self.data_dir / "admin.key").read_text().strip())
        return process

    def wait_for(self, path):
        client = self.client(None)

        def answers():
            with suppress(httpx.TransportError):
                return client.get(path).is_success

        wait_until(answers)

    @cached_property
    def store(self):
        """The same database and signing key, in this process. It knows no scripted model."""
        return open_store(ServiceSettings(data_dir=self.data_dir, database_url=self.database_url))

    def app(self, **settings):
        """The API on the same data, in this process and without its background work."""
        app = create_app()
        place = {"data_dir": self.data_dir, "database_url": self.database_url, "redis_url": self.redis_url}
        app.state.service = Service(open_store(ServiceSettings(**place, **settings)))
        return app

    def key(self, *scopes, tenant="default"):
        return create_key(self.store, tenant, scopes)

    def client(self, key):
        headers = {"Authorization": f"Bearer {key}"} if key else {}
        # No certificates to load, which would take longer than most tests.
        options = {"timeout": PATIENCE + 10, "trust_env": False, "verify": False}
        self._clients.append(httpx.Client(base_url=self.url, headers=headers, **options))
        return self._clients[-1]

    def new_tenant(self):
        """An admin's client that sees no other test's jobs. Its tenant's name is in `.tenant`."""
        tenant = uuid.uuid4().hex
        client = self.client(self.key("admin", tenant=tenant))
        client.tenant = tenant
        return client

    def submit(self, body, client=None):
        response = (client or self.admin).post("/v1/jobs", json=body)
        assert response.status_code == 202, response.text
        return response.json()

    def poll(self, job, client=None):
        return (client or self.admin).get(f"/v1/jobs/{job['id']}").json()

    def final(self, job, client=None):
        response = (client or self.admin).get(f"/v1/jobs/{job['id']}", headers={"Prefer": f"wait={PATIENCE}"})
        assert response.json()["finished_at"], self.log[-3000:]
        return response.json()

    def finish(self, body, client=None):
        """Submit a job, and return it in its final state."""
        return self.final(self.submit(body, client), client)

    def result(self, job, client=None):
        response = (client or self.admin).get(f"/v1/jobs/{self.final(job, client)['id']}/result")
        assert response.status_code == 200, (self.poll(job, client), self.log[-3000:])
        return response.json()

    def usage(self, job, client=None):
        envelope = (client or self.admin).get(f"/v1/jobs/{job['id']}/envelope")
        return statement_in(envelope.content)["predicate"]["usage"]

    def journal(self, body):
        """(worker's pid, prompt's digest) for each prompt of a scripted job that the model was asked."""
        path = self._journal(body)
        lines = path.read_text().splitlines() if path.exists() else []
        return [(int(line.split()[0]), line.split()[1]) for line in lines]

    def hurry(self, body):
        self._journal(body).with_suffix(".hurry").touch()

    def _journal(self, body):
        return self._journals / json.loads(body["snapshot"]["messages"][0]["content"])["name"]


def children(process, word=""):
    """The live descendants of a process that have this word in their command."""
    found = []
    for child in psutil.Process(process.pid).children(recursive=True):
        with suppress(psutil.Error):
            if alive(child) and any(word in part for part in child.cmdline()):
                found.append(child)
    return found


def alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


class PostgreSQL:
    """A server of the test's own. It refuses to run as root, so root runs it as nobody."""

    def __init__(self):
        installed = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb")) or [shutil.which("initdb")]
        self.programs = installed[-1] and Path(installed[-1]).resolve().parent
        self._as_user = {"user": "nobody", "cwd": "/"} if os.geteuid() == 0 else {}

    @contextmanager
    def running(self):
        with tempfile.TemporaryDirectory(dir="/tmp") as folder:
            self.folder = Path(folder)
            if self._as_user:
                shutil.chown(folder, "nobody")
            options = ["-U", "postgres", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync"]
            initdb = [self.programs / "initdb", *options, self.folder / "data"]
            subprocess.run(initdb, check=True, stdout=subprocess.DEVNULL, **self._as_user)
            self.start()
            try:
                yield self
            finally:
                self.crash()

    def start(self):
        options = [
            "-D",
            self.folder / "data",
            "-k",
            self.folder,
            "-c",
            "listen_addresses=",
            "-c",
            "fsync=off",
        ]
        command = [self.programs / "postgres", *options]
        self._server = subprocess.Popen(command, stderr=subprocess.DEVNULL, **self._as_user)
        wait_until(
            lambda: subprocess.run([self.programs / "pg_isready", "-q", "-h", self.folder]).returncode == 0
        )

    @contextmanager
    def pooled(self, url):
        """The URL of the same database through PgBouncer, whose clients take turns on two connections."""
        settings = (
            f"listen_port = 6432\nunix_socket_dir = {self.folder}\nauth_type = any\npool_mode = transaction"
        )
        databases = f"* = host={self.folder} user=postgres pool_size=2"
        (self.folder / "pooler.ini").write_text(f"[databases]\n{databases}\n[pgbouncer]\n{settings}\n")
        with subprocess.Popen(
            ["pgbouncer", "--quiet", self.folder / "pooler.ini"], **self._as_user
        ) as pooler:
            try:
                wait_until((self.folder / ".s.PGSQL.6432").exists)
                yield f"{url}&port=6432"
            finally:
                pooler.kill()

    def crash(self):
        self._server.send_signal(signal.SIGQUIT)
        self._server.wait()

    def new_database(self):
        """Its URL."""
        name = f"test_{uuid.uuid4().hex}"
        subprocess.run([self.programs / "createdb", "-h", self.folder, "-U", "postgres", name], check=True)
        return f"postgresql://postgres@/{name}?host={self.folder}"

    def drop(self, url):
        """At once: files that have not reached the disk yet are much quicker to remove."""
        name = url.partition("?")[0].rpartition("/")[2]
        subprocess.run(
            [self.programs / "dropdb", "--force", "-h", self.folder, "-U", "postgres", name], check=True
        )

    def execute(self, url, statement):
        """What psql prints for it."""
        command = [self.programs / "psql", "--no-psqlrc", "--no-align", "--tuples-only", "-c", statement, url]
        return subprocess.check_output(command, text=True).strip()
