"""A body too large for memory, kept in a file that has no name and a key that is never stored."""

import errno
import hashlib
import io
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

from apportion_store.errors import Unavailable

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class Spool(io.RawIOBase):
    """Append the whole body, and then read it from its start as often as needed."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._cipher = Cipher(algorithms.AES(os.urandom(32)), modes.CTR(bytes(16)))
        self._stream = self._cipher.encryptor()
        self.sha256 = hashlib.sha256()

    def append(self, piece: bytes) -> None:
        self.sha256.update(piece)
        self._file.write(self._stream.update(piece))
        self._file.flush()

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._file.tell()

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        if offset or whence != os.SEEK_SET:
            raise io.UnsupportedOperation("a spool can only be rewound")
        self._stream = self._cipher.decryptor()
        return self._file.seek(0)

    def readinto(self, buffer: Any) -> int:
        plain = self._stream.update(self._file.read(len(buffer)))
        buffer[: len(plain)] = plain
        return len(plain)


@contextmanager
def spool_in(folder: Path) -> Iterator[Spool]:
    """A full disk can fail the file's creation, a write, or its closing, which tries that write again."""
    try:
        with tempfile.TemporaryFile(dir=folder) as file:
            yield Spool(file)
    except OSError as error:
        if error.errno not in _NO_ROOM:
            raise
        message = "the service's disk has no room for this body; try again later"
        raise Unavailable(message, os.strerror(error.errno)) from None
