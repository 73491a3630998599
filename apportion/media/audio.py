"""A recording as speech models hear it: one channel at 16 kHz."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from io import BytesIO
from typing import Any

import numpy as np
from numpy.typing import NDArray

from apportion.media.files import Cut, MediaFile

Samples = NDArray[np.float32]
RATE = 16_000
_TOKENS_PER_SECOND = 32
# With the limit on seconds, these bound the work of decoding.
_HIGHEST_RATE, _MOST_CHANNELS = 192_000, 8
_BLOCK_FRAMES = 1 << 16
_UNKNOWN_FRAMES = 2**63 - 1


class AudioFile(MediaFile):
    kind = "audio"

    @cached_property
    def seconds(self) -> float:
        """As the header has it. No more is ever read."""
        with self._opened() as header:
            if header.samplerate > _HIGHEST_RATE or header.channels > _MOST_CHANNELS:
                limits = f"{_HIGHEST_RATE} samples a second and {_MOST_CHANNELS} channels"
                raise self.error(f"a recording has at most {limits}; convert it")
            if header.frames == _UNKNOWN_FRAMES:
                raise self.error(
                    "this recording was streamed or cut off, and states no length; save it again"
                )
            return float(header.frames / header.samplerate)

    @property
    def tokens(self) -> float:
        return self.seconds * _TOKENS_PER_SECOND

    def decode(self) -> None:
        _ = self._samples

    def samples(self, hidden: Sequence[Cut] = ()) -> Samples:
        """With silence in the hidden stretches."""
        samples = self._samples.copy()
        for start, end in hidden:
            samples[round(start * RATE) : round(end * RATE)] = 0
        return samples

    def encoded(self, hidden: Sequence[Cut]) -> tuple[str, bytes]:
        saved = BytesIO()
        self._library("soundfile").write(saved, self.samples(hidden), RATE, "PCM_16", format="WAV")
        return "audio/wav", saved.getvalue()

    @cached_property
    def _samples(self) -> Samples:
        # It takes a third of a second to import.
        from scipy.signal import resample_poly

        blocks = []
        with self._opened() as file:
            while len(block := file.read(_BLOCK_FRAMES, "float32", always_2d=True)):
                blocks.append(block.mean(axis=1))
            rate = file.samplerate
        if not blocks:
            raise self.error("this recording is empty; remove it")
        resampled = resample_poly(np.nan_to_num(np.concatenate(blocks)).clip(-1, 1), RATE, rate)
        return np.asarray(resampled.clip(-1, 1), np.float32)

    @contextmanager
    def _opened(self) -> Iterator[Any]:
        soundfile = self._library("soundfile")
        try:
            with soundfile.SoundFile(BytesIO(self.data)) as file:
                yield file
        except soundfile.LibsndfileError as error:
            cause = f"this cannot be read as audio ({error.error_string.rstrip('.')})"
            raise self.error(f"{cause}; send a whole WAV, MP3, FLAC or Ogg file") from None
