"""A model's prices, and what some usage of it comes to."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

Price = Annotated[float, Field(ge=0, allow_inf_nan=False)]


class Tariff(BaseModel):
    """For a million tokens, in the operator's one currency."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    input: Price
    output: Price = Field(description="Reasoning included.")
    cached_input: Price | None = Field(None, description="Default: as `input`.")


@dataclass(frozen=True)
class Spend:
    tokens: float = 0
    price: float = 0

    def __add__(self, other: "Spend") -> "Spend":
        return Spend(self.tokens + other.tokens, self.price + other.price)

    def __mul__(self, times: float) -> "Spend":
        return Spend(self.tokens * times, self.price * times)


def spend_of(usage: Mapping[str, float], tariff: Tariff | None) -> Spend:
    """Cached tokens are among those of the prompt, as servers count them."""
    read, written = usage.get("prompt_tokens", 0), usage.get("completion_tokens", 0)
    if tariff is None:
        return Spend(read + written)
    cached = min(usage.get("cached_tokens", 0), read)
    cached_price = tariff.input if tariff.cached_input is None else tariff.cached_input
    price = (read - cached) * tariff.input + cached * cached_price + written * tariff.output
    return Spend(read + written, price / 1e6)
