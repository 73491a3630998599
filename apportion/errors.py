"""The ways in which an explanation, or a check of one, fails for a reason that its caller can act on."""


class RequestError(ValueError):
    """The request cannot run as written. `message` gives the cause and the remedy."""

    def __init__(self, field: str, message: str) -> None:
        super().__init__(field, message)
        self.field = field
        self.message = message

    def __str__(self) -> str:
        return f"{self.field}: {self.message}"


class BackendError(RuntimeError):
    """The model gave no usable output. The text may quote a model server, so keep it out of logs."""


class ServerBusy(BackendError):
    """The model's server asks to be left alone for `seconds`. The run can go on from its ledger then."""

    def __init__(self, message: str, seconds: float) -> None:
        super().__init__(message)
        self.seconds = seconds


class ServiceError(RuntimeError):
    """The service cannot be reached, refuses a `Client`'s call, or has ended its job. `code` says which."""

    def __init__(self, code: str, message: str, retry_after: float | None = None) -> None:
        super().__init__(code, message, retry_after)
        self.code, self.message, self.retry_after = code, message, retry_after

    def __str__(self) -> str:
        return self.message


class CapReached(ServiceError):
    """The tenant's daily cap is spent. If a submission was refused, `retry_after` is the seconds to wait."""


class NotInstalled(Exception):
    """A record names a method that this installation lacks. That says nothing against the record."""
