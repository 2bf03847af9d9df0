"""What every reader of a saved model must know: where it lies, and which versions of its format this release reads."""

import json
import zlib
from pathlib import Path
from typing import Any

from multihead.core.errors import CheckpointError

# The version that this release writes. It reads every earlier one too.
FORMAT_VERSION = 3
MODEL, MANIFEST, WEIGHTS = "model", "model.json", "model.safetensors"
TOKENIZER_FILES = ("tokenizer.json", "tokenizer_config.json")
MODEL_FILES = (MANIFEST, WEIGHTS, *TOKENIZER_FILES)


class DamagedError(CheckpointError):
    """A saved file is not whole."""


def model_in(path: Path) -> Path | None:
    """The folder with the `model.json`: the path itself, or the finished model of the run there."""
    return next((folder for folder in (path, path / MODEL) if (folder / MANIFEST).exists()), None)


def read_versioned(path: Path) -> dict[str, Any]:
    """A JSON file of ours, which a later release may have written."""
    try:
        content = json.loads(path.read_bytes())
        newer = content["format_version"] > FORMAT_VERSION
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise DamagedError(f"{path} is missing or damaged ({error}). Restore it from a copy.") from None
    if newer:
        raise CheckpointError(
            f"{path} has format version {content['format_version']}, and this release reads up to {FORMAT_VERSION}. "
            "It was saved by a newer multihead: upgrade to open it."
        )
    return dict(content)


def has_manifest(folder: Path, key: str) -> bool:
    """Whether the folder's `model.json` is one of ours, of any version, with this key. Other tools use the name too."""
    try:
        return {"format_version", "backbone", key} <= json.loads((folder / MANIFEST).read_bytes()).keys()
    except (OSError, ValueError, AttributeError):
        return False


def checksum(path: Path) -> str:
    total = 0
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            total = zlib.crc32(block, total)
    return f"{path.stat().st_size}:{total:08x}"


def read_trained(folder: Path) -> dict[str, Any]:
    """The manifest of a model that has weights to train on."""
    manifest = read_versioned(folder / MANIFEST)
    if "onnx" in manifest:
        raise CheckpointError(f"{folder} is an ONNX export, which cannot be trained. Give the run that it came from.")
    described = manifest.get("backbone")
    if not (isinstance(described, dict) and "type" in described and isinstance(described.get("config"), dict)):
        raise DamagedError(f"{folder / MANIFEST} does not describe its backbone. Restore it from a copy.")
    return manifest
