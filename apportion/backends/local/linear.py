"""Matrix products, which are nine tenths of the work, in the layouts and libraries that do them quickest."""

from math import gcd
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

# Up to this many rows, BLAS is quicker at writing a product by column: by half for 4 rows, a fifth for 256.
COLUMN_ROWS = 768
# Up to this many, the gain also pays for turning the product back.
FEW_ROWS = 128


class Linear(NamedTuple):
    weight: Tensor
    """(outputs, inputs)"""
    bias: Tensor | None = None

    def __call__(self, rows: Tensor) -> Tensor:
        if rows.is_cpu and len(rows) <= FEW_ROWS:
            return self._by_column(rows).contiguous()
        return functional.linear(rows, self.weight, self.bias)

    def wide(self, rows: Tensor) -> Tensor:
        """The same product, for a caller that takes any layout."""
        return self._by_column(rows) if len(rows) <= COLUMN_ROWS else self(rows)

    def add_to(self, total: Tensor, rows: Tensor) -> None:
        if rows.is_cpu and len(rows) <= FEW_ROWS:
            total += self._by_column(rows)
            return
        total.addmm_(rows, self.weight.T)
        if self.bias is not None:
            total += self.bias

    def _by_column(self, rows: Tensor) -> Tensor:
        if rows.is_cpu and len(rows) == 1:
            # MKL gives a single row one thread, but spreads a batch of smaller products over all of them.
            parts = gcd(len(self.weight), 16)
            pieces = self.weight.view(parts, -1, rows.shape[1])
            product = torch.bmm(pieces, rows.T.expand(parts, -1, 1)).view(1, -1)
        else:
            product = (self.weight @ rows.T).T
        return product if self.bias is None else product.add_(self.bias)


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
