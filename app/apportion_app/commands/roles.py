"""`apportion api` and `apportion worker`: one role each, for containers and several hosts."""

import gc
import os
import socket
from pathlib import Path
from typing import Annotated

from typer import Option

from apportion_app.commands.options import ConfigFile, DataDir, Host, Port
from apportion_app.supervisor import PYTHON_MODULE
from apportion_store.errors import SetupError


def api(
    host: Host = None,
    port: Port = None,
    data_dir: DataDir = None,
    config: ConfigFile = None,
    fd: Annotated[int | None, Option(hidden=True, help="A socket that `serve` has bound.")] = None,
) -> None:
    """Run only the HTTP API. It needs `redis_url`."""
    import uvicorn

    from apportion_app.api import create_app
    from apportion_app.service import Service
    from apportion_store.core import open_store
    from apportion_store.keys import ensure_admin_key
    from apportion_store.logs import configure_logs, log
    from apportion_store.settings import load_settings

    settings = load_settings(config, data_dir=data_dir, host=host, port=port)
    listener = listen(settings.host, settings.port) if fd is None else socket.socket(fileno=fd)
    app = create_app()
    app.state.service = Service(store := open_store(settings))
    ensure_admin_key(store)
    configure_logs(settings.log_level)
    log.info("API started", extra={"url": url_of(listener)})
    options = uvicorn.Config(app, log_config=None, access_log=False, ws="none", timeout_graceful_shutdown=2)
    # Otherwise each full collection walks everything that was imported, and stalls every request.
    gc.freeze()
    gc.set_threshold(20_000)
    uvicorn.Server(options).run([listener])


def worker(
    model: Annotated[
        list[str] | None, Option(help="Take only this model's jobs. Repeat it.", show_default="all")
    ] = None,
    data_dir: DataDir = None,
    config: ConfigFile = None,
) -> None:
    """Run only a worker. It needs `redis_url`."""
    command = [*PYTHON_MODULE, "apportion_worker", *(model or [])]
    os.execve(command[0], command, inherited_settings(config, data_dir))


def inherited_settings(config: Path | None, data_dir: Path | None) -> dict[str, str]:
    """The environment in which another process finds the same settings."""
    given = {"APPORTION_CONFIG": config, "APPORTION_DATA_DIR": data_dir}
    return {**os.environ, **{name: str(path) for name, path in given.items() if path}}


def listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        cause = (error.strerror or "").partition(" (")[0]
        raise SetupError(
            f"cannot listen on {host} port {port}: {cause}; choose another --port or --host"
        ) from None


def url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
