"""`apportion explain` for a file of many conversations."""

import sys
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

from rich.progress import Progress

from apportion.catalog import Catalog
from apportion.schema.parsing import parse
from apportion.schema.study import Comparison, StudySettings, Summary
from apportion.studies.comparison import compare
from apportion.studies.reading import StudyFile
from apportion.studies.rows import table_of
from apportion.studies.scanner import at
from apportion_app.bodies import Handling
from apportion_app.commands.local_study import LocalStudy
from apportion_app.commands.saved_work import SavedWork
from apportion_app.commands.study_view import print_comparison, print_summary
from apportion_app.commands.terminal import plain
from apportion_app.spreadsheets import csv_pieces
from apportion_store.errors import SetupError

_WORK_SUFFIX = ".work"


class _Settings(Handling, StudySettings):
    """So that a body for the service runs here too."""


@dataclass(frozen=True)
class Source:
    file: StudyFile
    path: Path | None
    """None for a pipe."""
    config: Any = None
    """Replaces the file's own."""


def run_study(
    study: Source, against: Source | None, work: Path | None, catalog: Catalog, progress: Progress
) -> Summary | Comparison:
    """`work` replaces the file beside each study's own."""
    with ExitStack() as stack:
        opened = cache(lambda path: stack.enter_context(closing(SavedWork(path and path.resolve()))))

        def planned(source: Source) -> LocalStudy:
            given = {"config": source.config} if source.config else {}
            path = work or (source.path and source.path.resolve().with_name(source.path.name + _WORK_SUFFIX))
            return LocalStudy(
                source.file, parse(_Settings, source.file.settings | given), catalog, opened(path), progress
            )

        second = planned(study)
        with at("--against"):
            first = against and planned(against)
        try:
            second.run_members()
            if not first:
                return second.summary()
            first.run_members()
            return compare(partial(first.pairs, second))
        except KeyboardInterrupt:
            if work or study.path:
                progress.console.print(plain("Stopped. The same command goes on from here."))
            raise


def report(found: Summary | Comparison, as_json: bool, csv: Path | None) -> None:
    if as_json:
        sys.stdout.write(found.model_dump_json(indent=2, ensure_ascii=True) + "\n")
    elif isinstance(found, Summary):
        print_summary(found)
    else:
        print_comparison(found)
    if csv:
        _write(csv, found)


def _write(path: Path, found: Summary | Comparison) -> None:
    columns, rows = table_of(found)
    try:
        path.write_bytes(b"".join(csv_pieces(columns, [rows])))
    except OSError as error:
        raise SetupError(f"cannot write {path} ({error.strerror}); give another file as --csv") from None
