"""`apportion explain`: one job or a study, in this process."""

import json
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, TYPE_CHECKING, Annotated

from rich.console import Console
from typer import Argument, Exit, FileBinaryRead, Option

from apportion_app.commands.result_view import print_result
from apportion_app.commands.terminal import plain, progress_bars

if TYPE_CHECKING:
    from apportion.catalog import Catalog

_REQUEST = "A log or a job's body as JSON, many as JSON Lines, or - for stdin."


def explain(
    request: Annotated[FileBinaryRead, Argument(help=_REQUEST)],
    as_json: Annotated[bool, Option("--json", help="Print the result as JSON.")] = False,
    config: Annotated[Path | None, Option(help="The TOML file that declares models.")] = None,
    settings: Annotated[
        str | None, Option(help="A study's `config` as JSON, in place of the file's.")
    ] = None,
    against: Annotated[
        Path | None, Option(exists=True, dir_okay=False, help="An earlier study to compare with.")
    ] = None,
    csv: Annotated[Path | None, Option(dir_okay=False, help="Also write a study's table here.")] = None,
    work: Annotated[
        Path | None,
        Option(dir_okay=False, help="Where a study is saved, to resume.", show_default="REQUEST.work"),
    ] = None,
) -> None:
    """Explain one conversation, or study many, with no server or Redis."""
    # Imported late, so that `--help` is quick.
    from apportion.errors import BackendError, RequestError
    from apportion.schema.parsing import decode
    from apportion.studies.reading import StudyFile
    from apportion.studies.scanner import at
    from apportion_app.commands.study import Source, report, run_study
    from apportion_store.settings import load_settings

    try:
        with _copy(request) as body, _copy(against.open("rb") if against else None) as earlier:
            file, catalog = StudyFile(body), load_settings(config)
            if not (file.is_study or settings or against or csv or work):
                body.seek(0)
                return _explain_one(body.read(), catalog, as_json)
            path = Path(getattr(request, "name", ""))
            with at("--settings"):
                study = Source(file, path if path.is_file() else None, settings and decode(settings))
            with at("--against"):
                first = Source(StudyFile(earlier), against) if against else None
            with progress_bars() as progress:
                found = run_study(study, first, work, catalog, progress)
    except (RequestError, BackendError) as error:
        Console(stderr=True).print(plain(f"error: {error}"), soft_wrap=True)
        raise Exit(2 if isinstance(error, RequestError) else 1) from None
    report(found, as_json, csv)


@contextmanager
def _copy(file: IO[bytes] | None) -> Iterator[IO[bytes]]:
    """A study reads its file several times. A pipe allows only one, and a live log grows meanwhile."""
    with TemporaryFile() as copy:
        if file:
            with file:
                shutil.copyfileobj(file, copy)
        yield copy


def _explain_one(body: bytes, catalog: "Catalog", as_json: bool) -> None:
    from apportion.explain import run
    from apportion.games.ledger import Ledger
    from apportion.plan import make_plan
    from apportion.schema.parsing import parse
    from apportion_app.bodies import JobRequest

    plan = make_plan(parse(JobRequest, body), catalog)
    with progress_bars() as progress:
        planned = plan.summary()
        bar = progress.add_task(
            "Evaluating coalitions", total=planned.evaluations + planned.guide_evaluations
        )
        result = run(plan, Ledger(sink=lambda _, evaluated: progress.update(bar, completed=evaluated)))
    if as_json:
        sys.stdout.write(json.dumps(result.model_dump(mode="json"), indent=2) + "\n")
    else:
        print_result(result.model_dump(mode="json"))
