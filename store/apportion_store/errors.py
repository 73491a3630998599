"""Why the store cannot do what was asked. No message quotes a caller."""


class SetupError(Exception):
    """The operator must change something before the service can run. The message says what."""


class Refusal(Exception):
    """`code` and `status` are what an HTTP client sees."""

    code: str
    status: int


class Unavailable(Refusal):
    code, status = "unavailable", 503


class Busy(Unavailable):
    """Another writer held the database for too long. Nothing was written."""


class NotFound(Refusal):
    code, status = "not_found", 404


class Unfinished(Refusal):
    code, status = "unfinished", 409


class NoResult(Refusal):
    code, status = "no_result", 409


class OnHold(Refusal):
    code, status = "legal_hold", 409


class Erased(Refusal):
    code, status = "erased", 410

    def __init__(self) -> None:
        super().__init__("this job's text was erased; its manifest and envelope remain")


class Backlog(Refusal):
    code, status = "too_many_jobs", 429


class Damaged(Refusal):
    code, status = "damaged", 500


class Fenced(Exception):
    """The job has ended or passed to another attempt, so this one may write no more."""
