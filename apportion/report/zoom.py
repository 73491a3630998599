"""The values of the second game, by the player that each part came from."""

from itertools import accumulate, pairwise

from apportion import facts
from apportion.games.ledger import Ledger
from apportion.method import conclude
from apportion.report.numbers import as_list
from apportion.schema.result import Label, Zoom


def zooms(ledger: Ledger) -> list[Zoom]:
    if not (zoomed := ledger[facts.ZOOM]):
        return []
    estimate = conclude(ledger.parts[facts.ZOOM_PART])
    values, intervals = estimate.values.tolist(), as_list(estimate.intervals)
    bounds = pairwise(accumulate((len(one["labels"]) for one in zoomed), initial=0))
    return [
        Zoom(
            player=one["player"],
            labels=[Label(**label) for label in one["labels"]],
            values=values[start:end],
            intervals=intervals and intervals[start:end],
        )
        for one, (start, end) in zip(zoomed, bounds, strict=True)
    ]
