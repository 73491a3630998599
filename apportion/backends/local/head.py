"""The output head, for any part of the vocabulary."""

from typing import NamedTuple

from torch import Tensor

from apportion.backends.local.linear import Linear


class Head(NamedTuple):
    """Logits in float32: cap x tanh(scale x (weight state + bias) / cap), or without the cap and tanh."""

    weight: Tensor
    bias: Tensor | None
    scale: float
    cap: float | None
    linear: type[Linear]

    def of(self, tokens: slice | Tensor) -> "Head":
        return self._replace(
            weight=self.weight[tokens], bias=None if self.bias is None else self.bias[tokens]
        )

    def __call__(self, states: Tensor) -> Tensor:
        return self._finish(self.linear(self.weight, self.bias).wide(states).float())

    def paired(self, states: Tensor) -> Tensor:
        """For (..., tokens, width), each state's logit of its own token."""
        products = (states.float() * self.weight).sum(dim=-1)
        return self._finish(products if self.bias is None else products + self.bias)

    def _finish(self, products: Tensor) -> Tensor:
        if self.cap:
            return products.mul_(self.scale / self.cap).tanh_().mul_(self.cap)
        return products if self.scale == 1 else products.mul_(self.scale)
