"""`apportion serve`: the API, workers and a private Redis, on one machine."""

import os
import shutil
import signal
import tempfile
import threading
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Annotated

from typer import Option

from apportion_app.commands.options import ConfigFile, DataDir, Host, Port
from apportion_app.commands.roles import inherited_settings, listen, url_of
from apportion_app.supervisor import PYTHON_MODULE, Child, Supervisor
from apportion_store.errors import SetupError
from apportion_store.files import locked

_THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "RAYON_NUM_THREADS")


def serve(
    host: Host = None,
    port: Port = None,
    data_dir: DataDir = None,
    workers: Annotated[int | None, Option(help="They share the cores.", show_default="1")] = None,
    config: ConfigFile = None,
    example: Annotated[bool, Option("--example", help="Explain an example once it is up.")] = False,
) -> None:
    """Run the API, workers and, unless `redis_url` is set, a private Redis. Restarts any that dies."""
    from apportion_store.logs import configure_logs, log
    from apportion_store.settings import load_settings

    settings = load_settings(config, data_dir=data_dir, host=host, port=port, workers=workers)
    environment = inherited_settings(config, data_dir)
    if example and "log_level" not in settings.model_fields_set:
        environment["APPORTION_LOG_LEVEL"] = "warning"
    configure_logs(settings.log_level)
    for signum in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signum != signal.SIGHUP or signal.getsignal(signum) != signal.SIG_IGN:
            signal.signal(signum, _interrupt_once)
    with suppress(KeyboardInterrupt), ExitStack() as stack:
        _claim_folder(stack, settings.data_dir)
        listener = stack.enter_context(listen(settings.host, settings.port))
        # Not in the data folder, because a socket's path must be short.
        scratch = Path(tempfile.mkdtemp(prefix="apportion-", dir="/tmp"))
        supervisor = Supervisor(scratch)
        stack.callback(supervisor.stop)
        if settings.redis_url is None:
            supervisor.add(_private_redis(scratch))
            environment["APPORTION_REDIS_URL"] = f"unix://{scratch}/redis.sock"
            log.info("Redis started", extra={"url": environment["APPORTION_REDIS_URL"]})
        api = [*PYTHON_MODULE, "apportion_app", "api", "--fd", str(listener.fileno())]
        supervisor.add(Child("api", api, _threads(1) | environment, [listener.fileno()]))
        share = _threads(max(_cores() // settings.workers, 1)) if settings.workers > 1 else {}
        for _ in range(settings.workers):
            supervisor.add(Child("worker", [*PYTHON_MODULE, "apportion_worker"], share | environment))
        _wait_until_up(supervisor, url := url_of(listener))
        print(f"Apportion is serving at {url} (admin key: {settings.data_dir / 'admin.key'})", flush=True)
        if example:
            from apportion_app.commands.example import explain_example

            threading.Thread(target=explain_example, args=(url, settings.data_dir), daemon=True).start()
        while True:
            supervisor.restart_dead()
            time.sleep(0.1)


def _interrupt_once(*_: object) -> None:
    for signum in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(signum, signal.SIG_IGN)
    raise KeyboardInterrupt


def _claim_folder(stack: ExitStack, folder: Path) -> None:
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        stack.enter_context(locked(folder / "serve.lock", wait=False))
    except BlockingIOError:
        raise SetupError(
            f"another `apportion serve` uses {folder}; stop it, or choose another --data-dir"
        ) from None
    except OSError as error:
        raise SetupError(f"cannot use the data folder {folder}: {error}") from None


def _private_redis(scratch: Path) -> Child:
    if not (program := shutil.which("redis-server")):
        raise SetupError(
            "redis-server is missing; install it with your system's package manager, or set `redis_url`"
        )
    listening = ["--port", "0", "--unixsocket", f"{scratch}/redis.sock", "--unixsocketperm", "600"]
    return Child(
        "redis", [program, *listening, "--save", "", "--dir", str(scratch), "--logfile", "redis.log"]
    )


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _threads(count: int) -> dict[str, str]:
    return dict.fromkeys(_THREAD_VARIABLES, str(count))


def _wait_until_up(supervisor: Supervisor, url: str) -> None:
    import httpx

    with httpx.Client(trust_env=False, timeout=0.5) as client:
        while not (dead := supervisor.dead()):
            with suppress(httpx.TransportError):
                client.get(f"{url}/healthz")
                return
            time.sleep(0.05)
    raise SetupError(f"the {dead[0].name} process did not start; any message of its own is above")
