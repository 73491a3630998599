"""Numbers as pages show them."""

import math


class Digits:
    """Writes numbers with the decimals that give `largest` three significant digits, so columns line up."""

    def __init__(self, largest: float, significant: int = 3) -> None:
        magnitude = math.floor(math.log10(largest)) if largest else 0
        self._format = f"z,.{max(significant - 1 - magnitude, 0)}f" if -7 < magnitude < 9 else "z.3g"

    def plain(self, value: float) -> str:
        return format(value, self._format if abs(value) < 1e12 else ".6g").replace("-", "−")

    def signed(self, value: float) -> str:
        text = self.plain(value)
        return f"+{text}" if value > 0 and text.strip("0.") else text
