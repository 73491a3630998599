"""The service's settings: a TOML file, overridden by `APPORTION_*` variables and then by flags."""

import os
import tomllib
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import AnyHttpUrl, Field, SecretStr, ValidationError, model_validator

from apportion import catalog
from apportion.backends.declarations import ApiModel
from apportion.bill.tariff import Price
from apportion_store.errors import SetupError

ENVIRONMENT_PREFIX = "APPORTION_"


class Endpoint(catalog.OperatorSection):
    """Where webhooks go. A request can only name one of these."""

    url: AnyHttpUrl
    secret_env: str = Field(description="The environment variable that holds the `whsec_` secret.")
    tenants: list[str] = Field(["default"])


class TenantTerms(catalog.OperatorSection):
    models: list[str] | None = Field(None, description="Each a `model_id` or `kind:model_id`. Default: all.")
    daily_tokens: int | None = Field(None, ge=0)
    daily_price: Price | None = None

    @property
    def caps(self) -> dict[str, float]:
        """By the fields of `Spend`."""
        caps = {"tokens": self.daily_tokens, "price": self.daily_price}
        return {unit: cap for unit, cap in caps.items() if cap is not None}


_NO_TERMS = TenantTerms()


class ServiceSettings(catalog.Catalog):
    data_dir: Path = Path("data")
    database_url: SecretStr | None = None
    redis_url: SecretStr | None = None
    host: str = "127.0.0.1"
    port: int = Field(8000, ge=0, le=65535)
    workers: int = Field(1, ge=0)
    max_body_bytes: int = Field(4 * 2**20, ge=1)
    max_media_bytes: int = Field(20 * 2**20, ge=0, description="Of a log's base64, beyond that.")
    max_study_bytes: int = Field(256 * 2**20, ge=1)
    max_unfinished_jobs: int = Field(20_000, ge=1, description="Of one tenant.")
    lease_seconds: float = Field(8, ge=1, description="A worker silent for this long has lost its job.")
    turn_seconds: float = Field(5, gt=0, description="A job makes way for others after this long.")
    retention_days: float | None = Field(None, gt=0)
    log_level: Literal["info", "warning", "error"] = "info"
    webhooks: dict[str, Endpoint] = Field({})
    tenants: dict[str, TenantTerms] = Field({})

    @model_validator(mode="after")
    def _terms_can_be_kept(self) -> Self:
        for tenant, terms in self.tenants.items():
            if unknown := [name for name in terms.models or () if not self._named(name)]:
                declared = ", ".join(one.name for one in self.declarations())
                raise ValueError(
                    f"tenants.{tenant}.models: {unknown[0]} is not declared; choose from {declared}"
                )
            if terms.daily_price is not None:
                for one in self.catalog_of(tenant).models:
                    if isinstance(one, ApiModel) and not one.prices:
                        cause = f"{one.name} has no `prices`, so the cap would not count it"
                        raise ValueError(f"tenants.{tenant}.daily_price: {cause}; declare them, if only as 0")
        return self

    def terms(self, tenant: str) -> TenantTerms:
        return self.tenants.get(tenant, _NO_TERMS)

    def catalog_of(self, tenant: str) -> catalog.Catalog:
        """To the tenant, a model that is not on its list is not declared."""
        if (names := self.terms(tenant).models) is None:
            return self
        listed = [one for one in self.models if one.model_id in names or one.name in names]
        return self.model_copy(update={"models": listed})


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
