"""The shared encoder of a model that was trained here."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open

from multihead.backbones.adapters import adapt, merge
from multihead.backbones.base import Backbone
from multihead.core.errors import CheckpointError
from multihead.core.saved import MANIFEST, WEIGHTS, DamagedError, read_versioned


def read_trained(folder: Path) -> dict[str, Any]:
    """The manifest of a model that has weights to train on."""
    manifest = read_versioned(folder / MANIFEST)
    if "onnx" in manifest:
        raise CheckpointError(f"{folder} is an ONNX export, which cannot be trained. Give the run that it came from.")
    described = manifest.get("backbone")
    if not (isinstance(described, dict) and "type" in described and isinstance(described.get("config"), dict)):
        raise DamagedError(f"{folder / MANIFEST} does not describe its backbone. Restore it from a copy.")
    return manifest


def load_trained(backbone: Backbone, folder: Path, manifest: Mapping[str, Any]) -> None:
    """Sets every weight. A checkpoint's adapters are merged."""
    if "lora" in manifest:
        try:
            adapt(backbone, **manifest["lora"])
        except TypeError as error:
            raise DamagedError(f"{folder / MANIFEST} is damaged ({error}). Restore it from a copy.") from None
    try:
        with safe_open(str(folder / WEIGHTS), "numpy") as file:
            for name, weight in backbone.state_dict().items():
                weight.set_value(file.get_tensor(f"backbone.{name}"))
    except (OSError, SafetensorError, AssertionError, ValueError) as error:  # Paddle asserts that the shape fits
        raise DamagedError(f"{folder / WEIGHTS} is missing or damaged ({error}). Restore it from a copy.") from None
    merge(backbone)
    backbone._saved_in = folder.resolve()


def saved_in(backbone: Backbone) -> Path | None:
    """The folder of the trained model that it was loaded from, if it was."""
    return getattr(backbone, "_saved_in", None)
