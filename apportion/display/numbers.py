"""Numbers as pages show them."""

import math


class Digits:
    """Rounds every number at the place where `largest` has its last significant digit, so columns line up."""

    def __init__(self, largest: float, significant: int = 3) -> None:
        self._decimals = significant - 1 - _magnitude(largest)

    def plain(self, value: float) -> str:
        value = round(value, self._decimals)
        if self._decimals <= 8 and abs(value) < 1e12:
            text = f"{value:z,.{max(self._decimals, 0)}f}"
        else:
            text = f"{value:z.{min(max(_magnitude(value) + self._decimals + 1, 1), 15)}g}"
        return text.replace("-", "−")

    def signed(self, value: float) -> str:
        return ("+" if round(value, self._decimals) > 0 else "") + self.plain(value)


def _magnitude(value: float) -> int:
    return math.floor(math.log10(abs(value))) if value else 0
