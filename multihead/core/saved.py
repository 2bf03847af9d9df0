"""What every reader of a saved model must know: where it lies, and which versions of its format this release reads."""

import json
import os
import re
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open

from multihead.core.errors import CheckpointError, listing, warn
from multihead.core.files import expand_path
from multihead.core.registry import BACKBONES, HEADS, OPS

# The version that this release writes. It reads every earlier one too.
FORMAT_VERSION = 3
MODEL, MANIFEST, WEIGHTS = "model", "model.json", "model.safetensors"
# An export has this in place of the weights.
GRAPH = "model.onnx"
TOKENIZER_FILES = ("tokenizer.json", "tokenizer_config.json")
MODEL_FILES = (MANIFEST, WEIGHTS, *TOKENIZER_FILES)
_READ = re.compile(r".*\.(json|safetensors|onnx|model)|(vocab|merges)\.txt", re.IGNORECASE)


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
    except (OSError, ValueError, KeyError, TypeError, RecursionError) as error:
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


def read_manifest(folder: Path) -> dict[str, Any]:
    """A model's `model.json`. The model may be a stranger's, and must not lead to the user's other files."""
    check_self_contained(folder)
    manifest = read_versioned(folder / MANIFEST)
    built_in = {name for registry in (BACKBONES, HEADS, OPS) for name in registry.built_in_names()}
    # Only a plugin knows which of its options are paths, and the user has chosen to run it.
    if files := sorted({text for text in _options_of_plugins(manifest, built_in) if _is_file_outside(text, folder)}):
        warn(f"{folder / MANIFEST} names files outside its folder, which a plugin may read: {listing(files, 5)}.")
    return manifest


def check_self_contained(folder: Path) -> None:
    """Refuses a model or a checkpoint with a file that is a link to another place, a pipe or a device.

    Files that are never read, such as a user's notes, may be anything.
    """
    home = Path(os.path.realpath(folder))
    # The hub's cache keeps each file of `snapshots/COMMIT` as a link into `blobs`.
    homes = [home, *(above.parent / "blobs" for above in home.parents if above.name == "snapshots")]
    for file in (path for path in folder.glob("*") if _READ.fullmatch(path.name) and not path.is_dir()):
        real = Path(os.path.realpath(file))
        if not any(map(real.is_relative_to, homes)):
            raise CheckpointError(
                f"{file} is a link to {real}, but a saved model may name no file outside its folder.\n"
                "If you trust the model, put a copy of that file in the link's place."
            )
        if real.exists() and not real.is_file():
            raise DamagedError(f"{file} is not a plain file. Restore the model from a copy.")


def _options_of_plugins(value: Any, built_in: set[str], *, inside: bool = False) -> Iterator[str]:
    """The strings that a manifest holds for parts of a `type` that is not built in."""
    if isinstance(value, Mapping):
        inside = inside or (isinstance(kind := value.get("type"), str) and kind.lower() not in built_in)
        value = list(value.values())
    if isinstance(value, list):
        for item in value:
            yield from _options_of_plugins(item, built_in, inside=inside)
    elif inside and isinstance(value, str):
        yield value


def _is_file_outside(text: str, folder: Path) -> bool:
    path = expand_path(text)
    return os.path.isfile(path) and not path.resolve().is_relative_to(folder.resolve())  # noqa: PTH113 (never raises)


def weight_shapes(path: Path) -> dict[str, list[int]]:
    """The shape of each weight in a safetensors file, from its header alone."""
    try:
        with safe_open(str(path), "numpy") as file:
            return {name: list(file.get_slice(name).get_shape()) for name in file.keys()}  # noqa: SIM118
    except (OSError, SafetensorError) as error:
        raise DamagedError(f"{path} is missing or damaged ({error}). Restore it from a copy.") from None


def checksum(path: Path) -> str:
    total = 0
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            total = zlib.crc32(block, total)
    return f"{path.stat().st_size}:{total:08x}"


def read_trained(folder: Path) -> dict[str, Any]:
    """The manifest of a model that has weights to train on."""
    manifest = read_manifest(folder)
    if "onnx" in manifest:
        raise CheckpointError(f"{folder} is an ONNX export, which cannot be trained. Give the run that it came from.")
    described = manifest.get("backbone")
    if not (isinstance(described, dict) and "type" in described and isinstance(described.get("config"), dict)):
        raise DamagedError(f"{folder / MANIFEST} does not describe its backbone. Restore it from a copy.")
    return manifest
