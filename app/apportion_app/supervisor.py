"""Child processes that are restarted when they die, and that never outlive this one."""

import logging
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

log = logging.getLogger("apportion")

# -P keeps files in the current folder from being imported in place of installed modules.
PYTHON_MODULE = (sys.executable, "-P", "-m")
_STOP_SECONDS = 6
_STEADY_SECONDS = 5
# Its input closes when this process ends, even by SIGKILL. It then kills its process group: every child.
_WATCHDOG = 'trap "" INT TERM HUP; read -r _; rm -rf -- "$0"; kill -s KILL 0'


@dataclass
class Child:
    name: str
    command: Sequence[str]
    environment: Mapping[str, str] | None = None
    descriptors: Sequence[int] = ()
    process: subprocess.Popen[bytes] | None = None
    started_at: float = 0.0
    pause: float = 0.0


class Supervisor:
    def __init__(self, scratch: Path) -> None:
        """`scratch` is removed at the end."""
        self._watchdog = subprocess.Popen(
            ["sh", "-c", _WATCHDOG, scratch], stdin=subprocess.PIPE, process_group=0
        )
        self._children: list[Child] = []

    def add(self, child: Child) -> None:
        self._children.append(child)
        self._start(child)

    def dead(self) -> list[Child]:
        return [child for child in self._children if child.process and child.process.poll() is not None]

    def restart_dead(self) -> None:
        """At once, unless a child keeps dying young."""
        for child in self.dead():
            age = time.monotonic() - child.started_at
            if age >= child.pause:
                about = {"child": child.name, "exit_code": child.process and child.process.returncode}
                log.warning("restarting a process", extra=about)
                child.pause = 0 if age > _STEADY_SECONDS else min(child.pause + 1, _STEADY_SECONDS - 1)
                self._start(child)

    def stop(self) -> None:
        """Redis goes last, so that workers can sign off."""
        for last in (False, True):
            group = [one.process for one in self._children if one.process and (one.name == "redis") == last]
            for process in group:
                process.terminate()
            give_up = time.monotonic() + _STOP_SECONDS
            for process in group:
                with suppress(subprocess.TimeoutExpired):
                    process.wait(give_up - time.monotonic())
                process.kill()
                process.wait()
        self._watchdog.communicate()

    def _start(self, child: Child) -> None:
        child.started_at = time.monotonic()
        child.process = subprocess.Popen(
            child.command,
            env=child.environment,
            pass_fds=child.descriptors,
            stdin=subprocess.DEVNULL,
            process_group=self._watchdog.pid,
        )
