"""The service's settings: a TOML file, overridden by `APPORTION_*` variables and then by flags."""

import os
import tomllib
from pathlib import Path
from typing import Any, Literal

from pydantic import AnyHttpUrl, Field, SecretStr, ValidationError

from apportion import catalog
from apportion_store.errors import SetupError

ENVIRONMENT_PREFIX = "APPORTION_"


class Endpoint(catalog.OperatorSection):
    """Where webhooks go. A request can only name one of these."""

    url: AnyHttpUrl
    secret_env: str = Field(description="The environment variable that holds the `whsec_` secret.")
    tenants: list[str] = Field(["default"])


class ServiceSettings(catalog.Catalog):
    data_dir: Path = Path("data")
    database_url: SecretStr | None = None
    redis_url: SecretStr | None = None
    host: str = "127.0.0.1"
    port: int = Field(8000, ge=0, le=65535)
    workers: int = Field(1, ge=0)
    max_body_bytes: int = Field(4 * 2**20, ge=1)
    max_study_bytes: int = Field(256 * 2**20, ge=1)
    max_unfinished_jobs: int = Field(20_000, ge=1, description="Of one tenant.")
    lease_seconds: float = Field(8, ge=1, description="A worker silent for this long has lost its job.")
    turn_seconds: float = Field(5, gt=0, description="A job makes way for others after this long.")
    retention_days: float | None = Field(None, gt=0)
    log_level: Literal["info", "warning", "error"] = "info"
    webhooks: dict[str, Endpoint] = Field({})


def load_settings(config: Path | None = None, **flags: Any) -> ServiceSettings:
    variables = {
        name: value
        for name in ("config", *ServiceSettings.model_fields)
        if (value := os.environ.get(ENVIRONMENT_PREFIX + name.upper()))
    }
    named = variables.pop("config", None)
    file = config or named
    try:
        written = tomllib.loads(Path(file).read_text("utf-8-sig")) if file else {}
    except (OSError, ValueError) as error:
        raise SetupError(f"cannot read the config file {file}: {error}") from None
    given = {name: value for name, value in flags.items() if value is not None}
    try:
        return ServiceSettings.model_validate({**written, **variables, **given})
    except ValidationError as invalid:
        faults = [f"{'.'.join(map(str, one['loc']))}: {one['msg']}" for one in invalid.errors()]
        raise SetupError(f"the settings are not valid: {'; '.join(faults)}") from None
