"""Small images and recordings, and requests that hold them."""

import base64
from io import BytesIO

import numpy as np
import soundfile
from PIL import Image, ImageDraw

from tests.engine.builders import user

QUESTION = "What is this?"


def drawing(size=(64, 48), box=(40, 4, 58, 20), colour="red"):
    """A disc on white, by default at the top right."""
    picture = Image.new("RGB", size, "white")
    ImageDraw.Draw(picture).ellipse(box, colour)
    return picture


def noise(seed, size=(64, 64)):
    return Image.fromarray(np.random.default_rng(seed).integers(0, 256, (*size[::-1], 3), np.uint8))


def saved(picture, kind="PNG", **options):
    picture.save(file := BytesIO(), kind, **options)
    return file.getvalue()


def bursts(rate=16_000, hiss=0.0):
    """Three tones, at 0.2-0.6, 1.0-1.4 and 1.8-2.2 s of 2.4."""
    time = np.arange(round(2.4 * rate)) / rate
    tones = 0.4 * np.sin(2 * np.pi * 300 * (1 + time // 0.8) * time) * (abs(time % 0.8 - 0.4) < 0.2)
    return tones + hiss * np.random.default_rng(0).standard_normal(len(time))


def recorded(samples, rate=16_000, kind="WAV", subtype=None):
    soundfile.write(file := BytesIO(), samples, rate, subtype, format=kind)
    return file.getvalue()


def b64(data):
    return base64.b64encode(data).decode()


def image(picture):
    data = picture if isinstance(picture, bytes) else saved(picture)
    return {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{b64(data)}"}}


def audio(data):
    return {"type": "input_audio", "input_audio": {"data": b64(data), "format": "wav"}}


def showing(*parts):
    return user([{"type": "text", "text": one} if isinstance(one, str) else one for one in parts])


def picture_in(part):
    return Image.open(BytesIO(base64.b64decode(part["image_url"]["url"].partition(",")[2])))


def samples_in(part):
    return soundfile.read(BytesIO(base64.b64decode(part["input_audio"]["data"])))[0]
