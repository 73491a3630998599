"""A recording as speech models hear it: one channel at 16 kHz."""

import wave
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from io import BytesIO
from typing import Any

import numpy as np
from numpy.typing import NDArray

from apportion.errors import RequestError
from apportion.media.files import Cut, MediaFile

Samples = NDArray[np.float32]
RATE = 16_000
_FULL_SCALE = 32_768
_TOKENS_PER_SECOND = 32
# With the limit on seconds, these bound the work of decoding.
_HIGHEST_RATE, _MOST_CHANNELS = 192_000, 8
# FFmpeg also reads playlists, and would fetch what they list.
_ONLY_THE_FILE = {"format_whitelist": "wav,mp3,flac,ogg,mov,matroska,aac,aiff", "protocol_whitelist": "none"}


class AudioFile(MediaFile):
    kind = "audio"

    @cached_property
    def seconds(self) -> float:
        """By its packets' headers. That of a streamed or joined file states no length, or a wrong one."""
        with self._stream() as stream:
            if stream.rate > _HIGHEST_RATE or stream.channels > _MOST_CHANNELS:
                limits = f"{_HIGHEST_RATE} samples a second and {_MOST_CHANNELS} channels"
                raise self.error(f"a recording has at most {limits}; convert it")
            return float(sum(one.duration or 0 for one in stream.container.demux(stream)) * stream.time_base)

    @property
    def tokens(self) -> float:
        return self.seconds * _TOKENS_PER_SECOND

    def check(self) -> None:
        _ = self._pcm

    def samples(self, hidden: Sequence[Cut] = ()) -> Samples:
        """With silence in the hidden stretches."""
        return self._without(hidden).astype(np.float32) / np.float32(_FULL_SCALE)

    def encoded(self, hidden: Sequence[Cut]) -> tuple[str, bytes]:
        with wave.open(saved := BytesIO(), "wb") as file:
            file.setparams((1, 2, RATE, 0, "NONE", ""))
            file.writeframes(self._without(hidden).tobytes())
        return "audio/wav", saved.getvalue()

    def _without(self, hidden: Sequence[Cut]) -> NDArray[np.int16]:
        pcm = self._pcm.copy()
        for start, end in hidden:
            pcm[round(start * RATE) : round(end * RATE)] = 0
        return pcm

    @cached_property
    def _pcm(self) -> NDArray[np.int16]:
        av, blocks, room = self._library("av"), [], 1.1 * self.seconds + 1
        resampler = av.AudioResampler("s16", "mono", RATE)
        with self._stream() as stream:
            for packet in stream.container.demux(stream):
                # As any player does: where two files were joined, a packet holds the second one's tags.
                with suppress(av.InvalidDataError):
                    for frame in packet.decode():
                        if (room := room - frame.samples / frame.rate) < 0:
                            raise self.error("this recording is longer than it states; save it again")
                        blocks += resampler.resample(frame)
            blocks += resampler.resample(None)
        if not blocks:
            raise self.error("this recording is empty; remove it")
        return np.concatenate([block.to_ndarray()[0] for block in blocks])

    @contextmanager
    def _stream(self) -> Iterator[Any]:
        av = self._library("av")
        try:
            with av.open(BytesIO(self.data), "r", options=_ONLY_THE_FILE, metadata_errors="ignore") as file:
                if not (file.streams.audio and file.streams.audio[0].codec_context):
                    raise self.error("this file holds no audio that can be read; remove it")
                yield file.streams.audio[0]
        except RequestError:
            raise
        except (av.FFmpegError, OSError, ValueError):
            remedy = "send a whole WAV, MP3, FLAC, Ogg, M4A, WebM, AAC or AIFF file"
            raise self.error(f"this cannot be read as audio; {remedy}") from None
