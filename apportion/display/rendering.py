"""The templates and the style sheet that the dashboard and notebooks share."""

from importlib.resources import files

from jinja2 import BaseLoader, ChoiceLoader, Environment, PackageLoader, StrictUndefined

from apportion.display.folds import folds
from apportion.display.own_text import direction, own, reveal, runs

STYLE_SHEET = files(__package__) / "conversation.css"


def environment(*loaders: BaseLoader) -> Environment:
    """With the shared templates beside those of the loaders."""
    templates = Environment(
        loader=ChoiceLoader([*loaders, PackageLoader(__package__)]),
        autoescape=True,
        finalize=reveal,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    templates.filters |= {one.__name__: one for one in (direction, folds, own, runs)}
    templates.filters["thousands"] = "{:,}".format
    return templates
