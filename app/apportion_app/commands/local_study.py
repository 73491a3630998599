"""Runs a study in this process: its members, then the checks of its cut."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import count
from typing import Any

from rich.progress import Progress

from apportion.catalog import Catalog
from apportion.errors import BackendError, RequestError
from apportion.plan import Plan
from apportion.schema.study import StudySettings, Summary
from apportion.studies.check_plans import plan_check
from apportion.studies.cut import Check, advance, with_cut
from apportion.studies.members import design_study, plan_member
from apportion.studies.reading import Entry, StudyFile
from apportion.studies.recurrence import Member
from apportion.studies.summary import summarize
from apportion_app.commands.saved_work import SavedWork
from apportion_app.commands.terminal import plain

Planned = tuple[dict[str, Any], Plan]


class LocalStudy:
    def __init__(
        self, file: StudyFile, settings: StudySettings, catalog: Catalog, work: SavedWork, progress: Progress
    ) -> None:
        """Raises `RequestError` for the first conversation that cannot run."""
        self._file, self._settings, self._catalog = file, settings, catalog
        self._work, self._progress = work, progress
        self._design = design_study(file, settings.config, catalog)
        self._jobs: dict[int, str] = {}
        self.usage: Counter[str] = Counter()
        for entry in self._entries("Planning"):
            self._plan(entry)

    def run_members(self) -> None:
        for entry in self._entries("Explaining conversations"):
            if job := self._finish(entry.place, partial(self._plan, entry)):
                self._jobs[entry.index] = job
        if not self._jobs:
            raise BackendError("every conversation failed")

    def members(self) -> Iterator[Member]:
        return (Member(index, None, self._work.result(job)) for index, job in self._jobs.items())

    def pairs(self, second: "LocalStudy") -> Iterator[tuple[Member, Member]]:
        for first in self.members():
            if job := second._jobs.get(first.index):
                yield first, Member(first.index, None, second._work.result(job))

    def summary(self) -> Summary:
        summary, inquiry = summarize(self.members)
        for round_number in count(1):
            if not (checks := {check.member: check for check in inquiry.checks}):
                break
            entries = (entry for entry in self._file if entry.index in checks)
            results = {}
            for entry in self._shown(entries, len(checks), f"Checking the cut, round {round_number}"):
                if job := self._check(entry, checks[entry.index]):
                    results[entry.index] = self._work.result(job)
            inquiry = advance(inquiry, results)
        if failed := self._file.count - len(self._jobs):
            summary.notes.append(
                f"{failed} of {self._file.count} conversations failed. Another run tries them again."
            )
        return with_cut(summary, inquiry)

    def _check(self, entry: Entry, check: Check) -> str | None:
        body, plan = self._plan(entry)
        planning = partial(plan_check, body, plan.summary(), check, self._catalog)
        return self._finish(f"a check of {entry.place}", planning)

    def _plan(self, entry: Entry) -> Planned:
        return plan_member(entry, self._settings, self._design, self._catalog)

    def _finish(self, place: str, planning: Callable[[], Planned]) -> str | None:
        try:
            job = self._work.finish(*planning())
        except (BackendError, RequestError) as error:
            self._progress.console.print(plain(f"{place} failed: {error}"), soft_wrap=True)
            return None
        self.usage += self._work.usage(job)
        return job

    def _entries(self, doing: str) -> Iterator[Entry]:
        return self._shown(self._file, self._file.count, doing)

    def _shown(self, entries: Iterable[Entry], total: int, doing: str) -> Iterator[Entry]:
        bar = self._progress.add_task(doing, total=total)
        yield from self._progress.track(entries, total, task_id=bar)
        self._progress.remove_task(bar)
