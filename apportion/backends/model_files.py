"""Finds a model's files, in a folder or on the Hugging Face hub."""

import hashlib
from pathlib import Path

from huggingface_hub import snapshot_download

from apportion.errors import BackendError


def fetch(model_id: str, revision: str, names: list[str]) -> tuple[Path, str]:
    """The folder that holds the files, and their exact revision: a commit, or a digest for a folder."""
    local = Path(model_id).is_dir()
    folder = Path(model_id if local else snapshot_download(model_id, revision=revision, allow_patterns=names))
    if missing := [name for name in names if not (folder / name).is_file()]:
        raise BackendError(f"{model_id} has no {missing[0]}")
    if not local:
        return folder, folder.name
    digest = hashlib.sha256()
    for name in names:
        with (folder / name).open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return folder, f"sha256:{digest.hexdigest()}"
