"""A result as HTML with no script, for a notebook."""

from functools import cache

from jinja2 import Template
from markupsafe import Markup

from apportion.display.findings import Findings
from apportion.display.rendering import STYLE_SHEET, environment
from apportion.display.transcript import transcript_of
from apportion.schema.result import Result


def as_html(result: Result) -> str:
    reading = Findings(result)
    return _template().render(reading=reading, transcript=transcript_of(reading))


@cache
def _template() -> Template:
    fixed = {"live": False, "report": False, "style": Markup(STYLE_SHEET.read_text("utf-8"))}
    return environment().get_template("notebook.html", globals=fixed)
