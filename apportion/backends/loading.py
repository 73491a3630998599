"""Models stay loaded for the life of the process."""

from collections import defaultdict
from threading import Lock
from typing import Any

from apportion.backends.base import HasCallsInFlight
from apportion.backends.declarations import Declaration

_loaded: dict[str, Any] = {}
_loading = Lock()
_in_use: defaultdict[str, Lock] = defaultdict(Lock)


def load(declaration: Declaration) -> Any:
    key = declaration.model_dump_json()
    with _loading:
        if key not in _loaded:
            _loaded[key] = declaration.load()
        return _loaded[key]


def exclusive(declaration: Declaration) -> Lock:
    """Held for a run: a loaded model keeps state between calls, so threads take turns with it."""
    return _in_use[declaration.name]


def interrupt(declaration: Declaration, reason: BaseException) -> None:
    """From a ledger's sink: end the run with `reason`, after a server's calls in flight have been saved."""
    model = _loaded.get(declaration.model_dump_json())
    if not (isinstance(model, HasCallsInFlight) and model.wind_down(reason)):
        raise reason
