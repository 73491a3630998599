"""Finds a model's files, in a folder or on the Hugging Face hub."""

import hashlib
from pathlib import Path

from huggingface_hub import snapshot_download
from huggingface_hub.utils.tqdm import disable_progress_bars

_MODEL_SUFFIXES = {".bin", ".jinja", ".json", ".safetensors"}


def fetch(model_id: str, revision: str, names: list[str]) -> tuple[Path, str | None]:
    """The folder with whichever of the files exist, and the hub's commit. Offline, the cache serves."""
    if Path(model_id).is_dir():
        return Path(model_id), None
    disable_progress_bars()
    folder = Path(snapshot_download(model_id, revision=revision, allow_patterns=names))
    return folder, folder.name


def folder_digest(folder: Path) -> str:
    """Stands in for the commit of a model that is not from the hub."""
    digest = hashlib.sha256()
    for path in sorted(
        path for path in folder.iterdir() if path.suffix in _MODEL_SUFFIXES and path.is_file()
    ):
        with path.open("rb") as file:
            digest.update(path.name.encode() + b"\0" + hashlib.file_digest(file, "sha256").digest())
    return f"sha256:{digest.hexdigest()}"
