"""Why the store cannot do what was asked. No message quotes a caller."""


class SetupError(Exception):
    """The operator must change something before the service can run. The message says what."""


class Refusal(Exception):
    """The message is for the caller."""

    def __reduce__(self) -> tuple[object, ...]:
        """Pickled without a call to `__init__`, whose arguments differ by subclass."""
        return type(self).__new__, (type(self), *self.args), vars(self)


class Unavailable(Refusal):
    """The same call can succeed later. `cause` is for the log, such as SQLITE_FULL."""

    def __init__(self, message: str, cause: str) -> None:
        super().__init__(message)
        self.cause = cause


class NotFound(Refusal):
    """The tenant has no such thing."""


class Unfinished(Refusal):
    """The job has not ended yet."""


class NoResult(Refusal):
    """The job ended without what was asked for."""


class OnHold(Refusal):
    """A legal hold forbids the erasure."""


class Erased(Refusal):
    def __init__(self, message: str = "this job's text was erased; its manifest and envelope remain") -> None:
        super().__init__(message)


class Backlog(Refusal):
    """The tenant has too many unfinished jobs."""


class OverCap(Refusal):
    """The tenant's daily cap has too little left. It starts anew in `seconds`."""

    def __init__(self, message: str, seconds: float) -> None:
        super().__init__(message)
        self.seconds = seconds


class Damaged(Refusal):
    """Stored data is not as it was written."""


class Fenced(Exception):
    """The job has ended or passed to another attempt, so this one may write no more."""
