"""Encodes each distinct image once, and gives what it became token ids of its own.

A model writes one placeholder token for every image. Here each row of an encoding has an id above any
vocabulary, and no id is given out twice. So to the prefix tree, two images are as different as two texts.
"""

import hashlib
import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import count
from typing import Any, cast
from weakref import WeakValueDictionary

import torch
from torch import Tensor

from apportion.backends import reuse
from apportion.backends.local.pacing import Background
from apportion.backends.local.runner import Working
from apportion.backends.local.shelf import Shelf
from apportion.media.files import Cut
from apportion.media.images import WHOLE_IMAGE, ImageFile, grid
from apportion.prompts.conversation import Medium

Inputs = dict[str, Tensor]
Key = tuple[str | None, str, tuple[Cut, ...]]

ROWS = 1 << 32
"""An encoding's ids start at a multiple of this."""
_KEPT_BYTES = 256 << 20
# These cut an image into tiles, add a small copy of the whole, and encode each on its own.
_TILED = ("idefics3", "smolvlm")


@dataclass(frozen=True, eq=False)
class Encoding:
    """Of an image, or of one tile."""

    first_id: int
    rows: Tensor
    deeper: list[Tensor]
    """Rows that some models add in later layers."""
    wrap: Callable[[Tensor], Any]
    """Gives rows the form in which the model takes them."""
    layout: Inputs
    """What else the model reads of it, such as its grid."""

    @property
    def ids(self) -> range:
        return range(self.first_id, self.first_id + len(self.rows))


@dataclass(frozen=True, eq=False)
class Picture:
    text: str
    """What stands for it in a prompt: placeholder tokens, and the markup around them."""
    encodings: list[Encoding]

    @property
    def size(self) -> int:
        return sum(rows.nbytes for one in self.encodings for rows in (one.rows, *one.deeper))


def key_of(medium: Medium) -> Key:
    return reuse.owner.get(), medium.file.digest, medium.hidden


class Pictures:
    """A picture's ids have a meaning for as long as someone holds it. The latest are held here a while."""

    def __init__(self, model: Any, load_processor: Callable[[], Any]) -> None:
        self._model, self._load_processor = model, load_processor
        self._await, self._first_ids = Background(), count(ROWS, ROWS)
        self._latest: Shelf[Picture] = Shelf(_KEPT_BYTES, lambda picture: picture.size)
        self._by_key: WeakValueDictionary[Key, Picture] = WeakValueDictionary()
        self._by_pixels: WeakValueDictionary[bytes, Encoding] = WeakValueDictionary()
        self._by_id: WeakValueDictionary[int, Encoding] = WeakValueDictionary()

    @cached_property
    def processor(self) -> Any:
        """Loaded for the first image, so that jobs of text alone need none of its libraries."""
        return self._load_processor()

    def __getitem__(self, medium: Medium) -> Picture:
        return self._by_key[key_of(medium)]

    def encoding(self, first_id: int) -> Encoding:
        return self._by_id[first_id]

    def encode(self, medium: Medium) -> Working[Picture]:
        key = key_of(medium)
        if not (picture := self._by_key.get(key)):
            picture = self._by_key[key] = yield from self._picture(medium)
        self._keep(key, picture)
        return picture

    def tokens(self, medium: Medium) -> Working[int]:
        """About as many as it takes in a prompt, without encoding it."""
        known = self._by_key.get(key_of(medium._replace(hidden=())))
        text = known.text if known else (yield from self._await(partial(self._process, medium)))[0]
        return len(self.processor.tokenizer.tokenize(text))

    def _picture(self, medium: Medium) -> Working[Picture]:
        text, inputs = yield from self._await(partial(self._process, medium))
        if self._model.config.model_type not in _TILED:
            return Picture(text, [(yield from self._encoded(inputs))])
        width, height = cast(ImageFile, medium.file).picture().size
        _, rows, columns = self.processor.image_processor.get_number_of_image_patches(height, width, {})
        # Resizing smears the edge of a hidden region into the next tile, which would then be a new one.
        whole = (yield from self.encode(medium._replace(hidden=()))) if medium.hidden else None
        encodings = []
        for number, place in enumerate([*grid(WHOLE_IMAGE, rows, columns), WHOLE_IMAGE]):
            tile = {name: tensor[:, number : number + 1] for name, tensor in inputs.items()}
            hidden = _share_hidden(place, medium.hidden)
            if hidden == 1:
                pixels = tile["pixel_values"]
                tile["pixel_values"] = (
                    pixels.flatten(3).median(dim=3).values[..., None, None].expand_as(pixels)
                )
            encodings.append(
                whole.encodings[number] if whole and not hidden else (yield from self._encoded(tile))
            )
        return Picture(text, encodings)

    def _process(self, medium: Medium) -> tuple[str, Inputs]:
        """The processor gets pixels, and never a string that it could take for an address."""
        processed = self.processor(
            text=[self.processor.image_token],
            images=[[cast(ImageFile, medium.file).picture(medium.hidden)]],
            return_text_replacement_offsets=True,
            return_tensors="pt",
        )
        taken = inspect.signature(self._model.get_image_features).parameters
        inputs = {name: value for name, value in processed.items() if name in taken}
        return processed["text_replacement_offsets"][0][0]["replacement"], inputs

    def _encoded(self, inputs: Inputs) -> Working[Encoding]:
        digest = hashlib.sha256(repr(reuse.owner.get()).encode())
        for tensor in inputs.values():
            digest.update(repr(tensor.shape).encode() + tensor.numpy().tobytes())
        if not (encoding := self._by_pixels.get(digest.digest())):
            encoding = yield from self._await(partial(self._run_encoder, inputs))
            self._by_pixels[digest.digest()] = self._by_id[encoding.first_id] = encoding
            # A job that makes way in the middle of an image goes on from this tile.
            self._keep(encoding.first_id, Picture("", [encoding]))
        return encoding

    def _keep(self, name: Key | int, picture: Picture) -> None:
        if picture.size <= _KEPT_BYTES:
            self._latest.put(name, picture)

    def _run_encoder(self, inputs: Inputs) -> Encoding:
        model = self._model
        given = {
            name: tensor.to(model.device, model.dtype if tensor.is_floating_point() else None)
            for name, tensor in inputs.items()
        }
        output = model.get_image_features(**given, return_dict=True)
        stacked = isinstance(output.pooler_output, Tensor)
        return Encoding(
            next(self._first_ids),
            _rows(output.pooler_output),
            [_rows(layer) for layer in output.get("deepstack_features") or ()],
            lambda rows: rows[None] if stacked else [rows],
            {name: tensor for name, tensor in given.items() if not name.startswith("pixel_")},
        )


class PictureEmbedding(torch.nn.Module):
    """A model's table of embeddings, and after it the rows of the pictures."""

    def __init__(self, table: Any, pictures: Pictures) -> None:
        super().__init__()
        self.table, self.weight = table, table.weight
        # Unlike a method, a function is not copied with the model.
        self._encoding: Callable[[int], Encoding] = lambda first_id: pictures.encoding(first_id)

    def forward(self, tokens: Tensor) -> Tensor:
        numbers = tokens // ROWS
        embeddings: Tensor = self.table(tokens.masked_fill(numbers > 0, 0))
        for number in set(numbers.ravel().tolist()) - {0}:
            its = numbers == number
            embeddings[its] = self._encoding(number * ROWS).rows[tokens[its] % ROWS].to(embeddings.dtype)
        return embeddings


def _rows(features: Sequence[Tensor]) -> Tensor:
    return torch.cat([one.reshape(-1, one.shape[-1]) for one in features])


def _share_hidden(place: Cut, hidden: Sequence[Cut]) -> float:
    def overlap(one: Cut) -> float:
        across, down = (max(0, min(place[i + 2], one[i + 2]) - max(place[i], one[i])) for i in (0, 1))
        return across * down

    return round(sum(map(overlap, hidden)) / overlap(place), 6)
