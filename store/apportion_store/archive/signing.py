"""The Ed25519 key in the data folder. The database lists every public key that has signed."""

import time
from pathlib import Path
from typing import NamedTuple

from cryptography.hazmat.primitives import serialization as encoding
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from securesystemslib.dsse import Envelope
from securesystemslib.signer import CryptoSigner  # type: ignore[attr-defined]
from sqlalchemy import select

from apportion_store.archive.envelopes import PAYLOAD_TYPE
from apportion_store.database.base import Database
from apportion_store.errors import SetupError
from apportion_store.files import write_file
from apportion_store.tables import signing_keys


class PublicKey(NamedTuple):
    id: str
    pem: str
    created_at: float


class Signer:
    def __init__(self, folder: Path, database: Database) -> None:
        self._folder, self._database = folder, database
        self._file = folder / "signing.key"
        known = self.public_keys()
        if not known and not self._file.exists():
            write_file(self._file, _private_pem(Ed25519PrivateKey.generate()))
        if not self._file.exists():
            raise SetupError(
                f"{self._file} is missing, and the database has a signing key; copy the file from another "
                "host or a backup, or make one with `openssl genpkey -algorithm ed25519 -out signing.key`"
            )
        self._loaded = self._load()
        self._register(self._read())
        self._publish()

    def sign(self, payload: bytes) -> tuple[str, bytes]:
        """The key's id and the DSSE signature. A rotation by another process takes effect at once."""
        if self._loaded[0] != self._version():
            self._loaded = self._load()
        signature = Envelope(payload, PAYLOAD_TYPE, {}).sign(self._loaded[1])
        return signature.keyid, bytes.fromhex(signature.signature)

    def active_id(self) -> str:
        return self._load()[1].public_key.keyid

    def public_keys(self) -> list[PublicKey]:
        with self._database.read() as connection:
            return [
                PublicKey(*row) for row in connection.execute(select(signing_keys).order_by("created_at"))
            ]

    def rotate(self) -> None:
        """The old private key is destroyed, and its public key stays."""
        key = Ed25519PrivateKey.generate()
        self._register(key)
        write_file(self._file, _private_pem(key))
        self._publish()

    def _version(self) -> tuple[int, int]:
        status = self._file.stat()
        return status.st_ino, status.st_mtime_ns

    def _load(self) -> tuple[tuple[int, int], CryptoSigner]:
        return self._version(), CryptoSigner(self._read())

    def _read(self) -> Ed25519PrivateKey:
        try:
            key = encoding.load_pem_private_key(self._file.read_bytes(), password=None)
        except (ValueError, TypeError):
            key = None
        if not isinstance(key, Ed25519PrivateKey):
            raise SetupError(f"{self._file} is not an Ed25519 private key in PEM form; restore it")
        return key

    def _register(self, key: Ed25519PrivateKey) -> None:
        pem = key.public_key().public_bytes(encoding.Encoding.PEM, encoding.PublicFormat.SubjectPublicKeyInfo)
        row = {"id": CryptoSigner(key).public_key.keyid, "pem": pem.decode(), "created_at": time.time()}
        with self._database.write() as connection:
            connection.execute(self._database.upsert(signing_keys).on_conflict_do_nothing(), row)

    def _publish(self) -> None:
        (self._folder / "public-keys").mkdir(exist_ok=True)
        pems = {key.id: key.pem.encode() for key in self.public_keys()}
        files = {f"public-keys/{key_id}.pub": pem for key_id, pem in pems.items()}
        for name, pem in (files | {"signing.pub": pems[self.active_id()]}).items():
            path = self._folder / name
            if not path.exists() or path.read_bytes() != pem:
                write_file(path, pem, public=True)


def _private_pem(key: Ed25519PrivateKey) -> bytes:
    return key.private_bytes(encoding.Encoding.PEM, encoding.PrivateFormat.PKCS8, encoding.NoEncryption())
