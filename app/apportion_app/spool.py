"""A body too large for memory, kept in a file that has no name and a key that is never stored."""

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


class Spool(io.RawIOBase):
    """Append the whole body, and then read it from its start as often as needed."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._cipher = Cipher(algorithms.AES(os.urandom(32)), modes.CTR(bytes(16)))
        self._stream = self._cipher.encryptor()
        self.sha256 = hashlib.sha256()

    def append(self, piece: bytes) -> None:
        self.sha256.update(piece)
        try:
            self._file.write(self._stream.update(piece))
            self._file.flush()
        except OSError as error:
            cause = os.strerror(error.errno or 0)
            raise Unavailable(
                "the service's disk has no room for this body; try again later", cause
            ) from None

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
    with tempfile.TemporaryFile(dir=folder) as file:
        yield Spool(file)
