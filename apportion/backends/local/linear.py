"""Matrix products, which are nine tenths of the work, in the layouts and libraries that do them quickest."""

from functools import partial
from math import gcd
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers.pytorch_utils import Conv1D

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


def multiply_with(model: Any, linear: type[Linear]) -> None:
    """In each of a transformers model's linear layers."""
    for module in model.modules():
        kind = type(module)
        if kind is Conv1D:
            # GPT-2 stores its weights transposed, which makes products of one row slow.
            module.weight.data = module.weight.T.contiguous().T
            module.forward = partial(_multiply, linear(module.weight.T, module.bias))
        elif kind is nn.Linear:
            module.forward = partial(_multiply, linear(module.weight, module.bias))


def _multiply(linear: Linear, rows: Tensor) -> Tensor:
    return linear(rows.flatten(0, -2)).view(*rows.shape[:-1], len(linear.weight))
