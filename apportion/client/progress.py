"""A job's or a study's progress as one line of text, which a notebook can redraw with no widget."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tqdm import tqdm

from apportion.client.connection import Json

_FORMAT = "{percentage:3.0f}%|{bar:24}| {elapsed}, {desc}"


@contextmanager
def progress_bar(wanted: bool | None) -> Iterator[Callable[[Json], None] | None]:
    """Give the function each state. There is none if nobody is watching."""
    if not (_is_interactive() if wanted is None else wanted):
        yield None
        return
    with tqdm(desc="queued", total=1, bar_format=_FORMAT, leave=False) as bar:

        def show(state: Json) -> None:
            bar.n, bar.total = state["progress"]["evaluated"], max(*state["progress"].values(), 1)
            bar.set_description_str(_of_study(state) if "jobs" in state else _of_job(state))

        yield show


def _is_interactive() -> bool:
    return "ipykernel" in sys.modules or bool(sys.stderr and sys.stderr.isatty())


def _of_job(job: Json) -> str:
    stage, left = job.get("stage"), job.get("seconds_left")
    return f"{stage}, about {tqdm.format_interval(left)} left" if stage and left else stage or job["status"]


def _of_study(study: Json) -> str:
    if study["checks"]["total"]:
        return "checking the cut"
    members = study["jobs"]
    failed = f", {members['failed']} failed" if members["failed"] else ""
    return f"{members['succeeded']} of {members['total']} conversations{failed}"
