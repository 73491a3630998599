"""An image as a person sees it: upright, in RGB, and on white where it is transparent."""

import struct
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from io import BytesIO
from itertools import pairwise, product
from typing import Any

import numpy as np

from apportion.errors import RequestError
from apportion.media.files import Cut, MediaFile

WHOLE_IMAGE: Cut = (0.0, 0.0, 1.0, 1.0)
# Pillow reads many more, some of them by running another program.
_FORMATS = ("PNG", "JPEG", "WEBP", "GIF", "BMP", "TIFF")
_PHOTO_FORMATS = ("JPEG", "MPO")
_ORIENTATION = 0x0112
_MOST_CHECKED_PIXELS = 4_000_000
_PIXELS_PER_TOKEN, _LEAST_TOKENS, _MOST_TOKENS = 750, 85, 1600


class ImageFile(MediaFile):
    kind = "image"

    @cached_property
    def pixels(self) -> int:
        with self._opened() as header:
            return int(header.width * header.height)

    @property
    def tokens(self) -> float:
        return min(max(self.pixels / _PIXELS_PER_TOKEN, _LEAST_TOKENS), _MOST_TOKENS)

    def check(self) -> None:
        """In little memory: a photograph at an eighth of its size, and a large PNG by its checksums."""
        with self._opened() as file:
            # A camera's further frames are previews and depth maps.
            if getattr(file, "is_animated", False) and file.format not in _PHOTO_FORMATS:
                raise self.error("this image has several frames or pages; send each as an image of its own")
            if not file.info.get("progressive"):
                file.draft(None, (1, 1))
            if file.width * file.height <= _MOST_CHECKED_PIXELS:
                file.load()
            else:
                file.verify()

    def picture(self, hidden: Sequence[Cut] = ()) -> Any:
        """A Pillow image, with the hidden regions in its median colour.

        That is the background of a drawing, a page or a screenshot, so hiding a region draws no new shape.
        """
        return _painted(self._upright.copy(), hidden, self._median) if hidden else self._upright

    def encoded(self, hidden: Sequence[Cut]) -> tuple[str, bytes]:
        return self._saved(self.picture(hidden)) if hidden else self._whole

    @cached_property
    def _whole(self) -> tuple[str, bytes]:
        with self._opened() as file:
            plain = file.mode == "RGB" and not file.has_transparency_data
            if plain and file.format in ("PNG", "JPEG") and file.getexif().get(_ORIENTATION, 1) == 1:
                return file.get_format_mimetype(), self.data
        return self._saved(self._upright)

    def _saved(self, picture: Any) -> tuple[str, bytes]:
        with self._opened() as file:
            # As a PNG, a photograph is too large for hosted models.
            lossy = file.format in _PHOTO_FORMATS or (file.format == "WEBP" and self.data[12:16] != b"VP8L")
        saved = BytesIO()
        picture.save(saved, "JPEG" if lossy else "PNG", quality=95, compress_level=3)
        return "image/jpeg" if lossy else "image/png", saved.getvalue()

    @cached_property
    def _upright(self) -> Any:
        pillow = self._library("PIL.Image")
        with self._opened() as file:
            # Turning writes the other tags again, which fails on those that a camera got wrong.
            exif = file.getexif()
            for tag in set(exif) - {_ORIENTATION}:
                del exif[tag]
            self._library("PIL.ImageOps").exif_transpose(picture := file, in_place=True)
            if picture.mode.startswith("I;16"):
                # Pillow would clip it to 8 bits.
                picture = pillow.fromarray((np.asarray(picture) >> 8).astype(np.uint8))
            if picture.has_transparency_data:
                picture = pillow.alpha_composite(
                    pillow.new("RGBA", picture.size, "white"), picture.convert("RGBA")
                )
            picture = picture.convert("RGB")
        picture.info = {}
        return picture

    @cached_property
    def _median(self) -> tuple[int, ...]:
        return tuple(self._library("PIL.ImageStat").Stat(self._upright).median)

    @contextmanager
    def _opened(self) -> Iterator[Any]:
        pillow = self._library("PIL.Image")
        try:
            # The plan's own limit speaks of a large image.
            with warnings.catch_warnings(action="ignore", category=pillow.DecompressionBombWarning):
                file = pillow.open(BytesIO(self.data), formats=_FORMATS)
            with file:
                yield file
        except pillow.DecompressionBombError:
            raise self.error("this image has too many pixels; scale it down") from None
        except pillow.UnidentifiedImageError:
            raise self.error(
                f"this is not an image in one of {', '.join(_FORMATS)}; save it as one"
            ) from None
        except RequestError:
            raise
        except (OSError, SyntaxError, ValueError, EOFError, IndexError, struct.error) as error:
            raise self.error(f"this image is damaged or cut off ({error}); send the whole file") from None


def grid(region: Cut, rows: int, columns: int) -> list[Cut]:
    """Its equal parts, in reading order."""
    left, top, right, bottom = region
    across = np.linspace(left, right, columns + 1).round(6).tolist()
    down = np.linspace(top, bottom, rows + 1).round(6).tolist()
    return [(x[0], y[0], x[1], y[1]) for y, x in product(pairwise(down), pairwise(across))]


def _painted(picture: Any, regions: Sequence[Cut], colour: Any) -> Any:
    for region in regions:
        box = tuple(round(share * size) for share, size in zip(region, 2 * picture.size, strict=True))
        picture.paste(colour, box)
    return picture
