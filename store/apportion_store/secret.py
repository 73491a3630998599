"""Each job's secret: the salt of its digests and the key to its stored text.

Databases leave copies of deleted rows in pages and logs. Erasing the secret makes all of them useless.
"""

import hmac
import os
from collections.abc import Iterable

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from apportion_store.errors import Damaged, Erased

SECRET_BYTES = 64
ERASED_SECRET = bytes(SECRET_BYTES)
_NONCE_BYTES = 12
_CHANGED = "this job's stored data has been changed; restore it from a backup"


def salted_digest(salt: bytes, pieces: Iterable[bytes]) -> str:
    """HMAC-SHA256 of the pieces joined, in hexadecimal."""
    running = hmac.new(salt, digestmod="sha256")
    for piece in pieces:
        running.update(piece)
    return running.hexdigest()


class Secret:
    def __init__(self, secret: bytes | None) -> None:
        if secret == ERASED_SECRET:
            raise Erased
        if not isinstance(secret, bytes) or len(secret) != SECRET_BYTES:
            raise Damaged(_CHANGED)
        self.salt = secret[:32]
        self._cipher = AESGCM(secret[32:])

    def digest(self, text: str) -> str:
        return "hmac-sha256:" + salted_digest(self.salt, [text.encode()])

    def encrypt(self, plain: bytes) -> bytes:
        nonce = os.urandom(_NONCE_BYTES)
        return nonce + self._cipher.encrypt(nonce, plain, None)

    def decrypt(self, stored: bytes) -> bytes:
        try:
            return self._cipher.decrypt(stored[:_NONCE_BYTES], memoryview(stored)[_NONCE_BYTES:], None)
        except (InvalidTag, ValueError, TypeError):
            raise Damaged(_CHANGED) from None
