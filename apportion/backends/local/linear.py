"""Matrix products, which are nine tenths of the work, in the layouts and libraries that do them quickest."""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

FEW_ROWS = 768


class Linear(NamedTuple):
    weight: Tensor
    """(outputs, inputs)"""
    bias: Tensor | None = None

    def __call__(self, rows: Tensor) -> Tensor:
        return functional.linear(rows, self.weight, self.bias)

    def wide(self, rows: Tensor) -> Tensor:
        """The same product in any layout. BLAS writes few long rows up to a quarter quicker by column."""
        if len(rows) > FEW_ROWS:
            return self(rows)
        product = (self.weight @ rows.T).T
        return product if self.bias is None else product.add_(self.bias)

    def add_to(self, total: Tensor, rows: Tensor) -> None:
        total.addmm_(rows, self.weight.T)
        if self.bias is not None:
            total += self.bias


class OneDnnLinear(Linear):
    def __call__(self, rows: Tensor) -> Tensor:
        # oneDNN first reorders the weight, which a handful of rows does not repay.
        if len(rows) < 8:
            return super().__call__(rows)
        product: Tensor = torch.ops.mkldnn._linear_pointwise(rows, self.weight, self.bias, "none", [], "")
        return product

    wide = __call__

    def add_to(self, total: Tensor, rows: Tensor) -> None:
        total += self(rows)


def fused(*parts: Any) -> tuple[Tensor, Tensor | None]:
    """The weight and bias of several `nn.Linear`s as one. They become views of it, to be held only once."""
    if len(parts) == 1:
        return parts[0].weight, parts[0].bias
    weight = torch.cat([part.weight for part in parts])
    for part, view in zip(parts, torch.split(weight, [part.out_features for part in parts]), strict=True):
        part.weight.data = view
    return weight, None if parts[0].bias is None else torch.cat([part.bias for part in parts])
