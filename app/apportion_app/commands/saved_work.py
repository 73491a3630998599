"""The ledgers and results of a study that runs with no server, kept in one SQLite file so that it resumes."""

import hashlib
import json
import sqlite3
from collections import Counter
from collections.abc import Mapping
from contextlib import ExitStack, closing
from functools import cached_property
from pathlib import Path
from typing import Any

from apportion.explain import run
from apportion.games.ledger import Ledger
from apportion.plan import Plan
from apportion.schema.result import Result
from apportion_store.errors import SetupError

# The exclusive lock lasts until the file is closed, so no two runs write one ledger.
_SCHEMA = """
PRAGMA locking_mode = EXCLUSIVE;
PRAGMA journal_mode = WAL;
PRAGMA synchronous = NORMAL;
CREATE TABLE IF NOT EXISTS lines (job TEXT NOT NULL, line BLOB NOT NULL);
CREATE INDEX IF NOT EXISTS lines_by_job ON lines (job);
CREATE TABLE IF NOT EXISTS results (job TEXT PRIMARY KEY, result TEXT NOT NULL, usage TEXT NOT NULL);
"""


class SavedWork:
    def __init__(self, path: Path | None) -> None:
        """With no path, the work lasts as long as the process."""
        self._path, self._closing = path, ExitStack()

    @cached_property
    def _database(self) -> sqlite3.Connection:
        """Opened late, so that a study that is refused leaves no file."""
        try:
            if self._path and not self._path.exists():
                self._path.touch(mode=0o600)
            database = self._closing.enter_context(closing(sqlite3.connect(self._path or "", timeout=0)))
            database.executescript(_SCHEMA)
        except (OSError, sqlite3.Error) as error:
            remedy = "if no other run is using it, give another file as --work"
            raise SetupError(f"cannot keep the study's work in {self._path} ({error}); {remedy}") from None
        return database

    def close(self) -> None:
        self._closing.close()

    def finish(self, body: Mapping[str, Any], plan: Plan) -> str:
        """Runs what is left of a job, and returns the name of its result."""
        job = job_name(body, plan)
        if not self._database.execute("SELECT 1 FROM results WHERE job = ?", [job]).fetchone():
            self._run(job, plan)
        return job

    def result(self, job: str) -> Result:
        (text,) = self._database.execute("SELECT result FROM results WHERE job = ?", [job]).fetchone()
        return Result.model_validate_json(text)

    def usage(self, job: str) -> Counter[str]:
        (text,) = self._database.execute("SELECT usage FROM results WHERE job = ?", [job]).fetchone()
        return Counter(json.loads(text))

    def _run(self, job: str, plan: Plan) -> None:
        def save(lines: list[bytes], _: int) -> None:
            with self._database:
                self._database.executemany("INSERT INTO lines VALUES (?, ?)", [(job, one) for one in lines])

        saved = self._database.execute("SELECT line FROM lines WHERE job = ? ORDER BY rowid", [job])
        ledger = Ledger((line for (line,) in saved), save)
        row = [job, run(plan, ledger).model_dump_json(), json.dumps(ledger.usage)]
        with self._database:
            self._database.execute("INSERT INTO results VALUES (?, ?, ?)", row)
            self._database.execute("DELETE FROM lines WHERE job = ?", [job])


def job_name(body: Mapping[str, Any], plan: Plan) -> str:
    """Another log, setting, model or release gives another name, so nothing stale is ever used."""
    parts = [
        json.dumps(body["snapshot"]),
        plan.summary().model_dump_json(),
        plan.declaration.model_dump_json(),
    ]
    return hashlib.sha256("\n".join(parts).encode()).hexdigest()
