"""Images and audio in any format's blocks. Only data that stands in the log is read."""

import base64
import re
from collections.abc import Iterator
from string import whitespace
from urllib.parse import unquote

from apportion.media.audio import AudioFile
from apportion.media.images import ImageFile
from apportion.prompts.conversation import Medium
from apportion.readers.node import Node
from apportion.readers.pieces import unreadable

TYPES = {
    **dict.fromkeys(("image", "image_url", "input_image", "image_file", "computer_screenshot"), "image"),
    **dict.fromkeys(("audio", "audio_url", "input_audio", "output_audio"), "audio"),
    **dict.fromkeys(("video", "video_url", "input_video"), "video"),
    **dict.fromkeys(("file", "input_file", "blob", "uri", "media"), "file"),
}
"""The `type` of a block that is not text, and what it holds unless a media type says more."""
MIME_KEYS = ("mime_type", "mimeType", "media_type", "mediaType")
_ADDRESS_KEYS = ("url", "uri", "file_url", "file_uri", "fileUri", "file_id", "path")
_DATA_KEYS = (*TYPES, "source", "data", "base64", "content", "file_data", *_ADDRESS_KEYS)
_FILES: dict[str, type[ImageFile | AudioFile]] = {file.kind: file for file in (ImageFile, AudioFile)}
_DATA_URL = re.compile(r"\s*data:([^,;]{0,100})[^,]{0,1000}?(;base64)?,", re.IGNORECASE)
_NOT_BASE64 = re.compile(r"[^\w\s+/=%-]", re.ASCII)
_FROM_URLS = bytes.maketrans(b"-_", b"+/")
_INLINE = "put the file itself there, as base64 or a `data:` URL"


def read_medium(block: Node, kind: str = "file") -> Medium:
    """`kind` is what the block's place says that it holds."""
    *holders, payload = _descent(block)
    text = payload.value if isinstance(payload.value, str) else ""
    url = _DATA_URL.match(text)
    stated = [url and url[1], *(one.get(key) for one in holders for key in (*MIME_KEYS, "modality"))]
    named = [
        name.lower() for name in (*stated, TYPES.get(block.kind, kind)) if isinstance(name, str) and name
    ]
    file = next(filter(None, (_FILES.get(name.partition("/")[0]) for name in named)), None)
    if not file or named[0].startswith("video"):
        raise unreadable(block, named[0])
    if text.startswith("@@@langfuseMedia"):
        raise payload.error(f"Langfuse keeps this {file.kind} apart; resolve its media references first")
    # The id of an uploaded file looks like base64.
    is_address = payload.path[-1] in _ADDRESS_KEYS or _NOT_BASE64.search(text, endpos=2000)
    if is_address and text and not url:
        raise payload.error(f"this is the address of the {file.kind}, and nothing is ever fetched; {_INLINE}")
    if not text or (url and not url[2]):
        raise block.error(f"this {(block.kind or named[0])[:32]} part holds no base64 data; {_INLINE}")
    data = _decoded(payload, text[url.end() if url else 0 :])
    detail = next((one.get("detail") for one in holders if one.get("detail") in ("low", "high")), None)
    return Medium(file(data, block.field), detail)


def _descent(node: Node) -> Iterator[Node]:
    """A block, the objects in it that wrap its data, and that data."""
    yield node
    if isinstance(node.value, dict):
        yield from _descent(node.holding(node.value).take(*_DATA_KEYS))


def _decoded(payload: Node, text: str) -> bytes:
    """People wrap the lines, drop the padding and quote it for a URL. Gemini's SDK has the URL's alphabet."""
    try:
        digits = unquote(text).encode("ascii").translate(_FROM_URLS, whitespace.encode()).rstrip(b"=")
        return base64.b64decode(digits + b"=" * (-len(digits) % 4), validate=True)
    except ValueError:
        raise payload.error("this is not valid base64; was it cut off or redacted?") from None
