"""Cuts a recording where it is quiet."""

from itertools import pairwise

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import uniform_filter1d

from apportion.media.audio import RATE, Samples
from apportion.media.files import Cut

_FRAMES_PER_SECOND = 100
# In frames. The closure of a "p" or a "t" is shorter than a pause.
_SHORTEST_PAUSE, _SHORTEST_PIECE, _SMOOTHING = 12, 10, 3
# In decibels: a pause is this far below the speech, or near the noise where that is louder.
_BELOW_SPEECH, _ABOVE_NOISE, _LEAST_BELOW_SPEECH = 30, 6, 10
_SILENCE = -90
_LONGEST_SECONDS = 1.5


def pieces(samples: Samples, stretch: Cut | None, most: int) -> list[Cut]:
    """At most `most`, which cover the stretch, or else the whole recording.

    The longest piece is cut in a pause, again and again. One that runs on with none is cut where it is
    quietest: after a second and a half, or after a third of a stretch that is divided further.
    """
    start, end = stretch or (0.0, len(samples) / RATE)
    levels = _decibels(samples[round(start * RATE) : round(end * RATE)])
    if len(levels) < 2 * _SHORTEST_PIECE:
        return [(start, end)]
    noise, speech = np.percentile(levels, [5, 99])
    quiet = levels < min(max(speech - _BELOW_SPEECH, noise + _ABOVE_NOISE), speech - _LEAST_BELOW_SPEECH)
    quiet |= levels < _SILENCE
    longest = min(_LONGEST_SECONDS * _FRAMES_PER_SECOND, (~quiet).sum() / 3 if stretch else np.inf)
    cuts: list[int] = []
    pending = [(0, len(levels))]
    while pending and len(cuts) + 1 < most:
        pending.sort(key=lambda piece: piece[1] - piece[0])
        first, last = pending.pop()
        if inside := _best_cut(levels[first:last], quiet[first:last], longest):
            cuts.append(first + inside)
            pending += [(first, first + inside), (first + inside, last)]
    return list(pairwise([start, *(round(start + cut / _FRAMES_PER_SECOND, 2) for cut in sorted(cuts)), end]))


def _decibels(samples: Samples) -> NDArray[np.float64]:
    width = RATE // _FRAMES_PER_SECOND
    power = samples[: len(samples) // width * width].reshape(-1, width).var(axis=1, dtype=np.float64)
    return np.asarray(10 * np.log10(uniform_filter1d(power, _SMOOTHING).clip(1e-12)))


def _best_cut(levels: NDArray[np.float64], quiet: NDArray[np.bool_], longest: float) -> int | None:
    loud = np.flatnonzero(~quiet)
    if len(loud) < 2 * _SHORTEST_PIECE:
        return None
    # The pause after each loud frame, and how many loud frames its shorter side has.
    pauses, before = np.diff(loud) - 1, np.arange(1, len(loud))
    sides = np.minimum(before, len(loud) - before)
    merits = pauses * np.sqrt(sides) * (pauses >= _SHORTEST_PAUSE) * (sides >= _SHORTEST_PIECE)
    if merits.any():
        best = merits.argmax()
        return int(loud[best] + loud[best + 1] + 1) // 2
    length = loud[-1] - loud[0]
    if length <= max(longest, 2 * _SHORTEST_PIECE):
        return None
    margin = max(length // 4, _SHORTEST_PIECE)
    return int(loud[0] + margin + levels[loud[0] + margin : loud[-1] - margin].argmin())
