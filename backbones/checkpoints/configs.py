"""Reads a pretrained model's config into transformers' form, and checks its values."""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from multihead.backbones.checkpoints.sources import Source
from multihead.core.errors import CheckpointError, ConfigError
from multihead.core.options import checked

# These describe the files or their writer, and would be wrong, or private, in a saved run.
_NOT_KEPT = ("_name_or_path", "name_or_path", "auto_map", "dtype", "torch_dtype", "transformers_version")


def read_json(path: Path) -> dict[str, Any]:
    try:
        found = json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        raise CheckpointError(f"{path} cannot be read as JSON ({error}). Download or copy it again.") from None
    if not isinstance(found, dict):
        raise CheckpointError(f"{path} should hold a JSON object. Download or copy it again.")
    return found


def read_config(source: Source) -> dict[str, Any]:
    """The source's config, flat, with a `model_type` if anything in it names one."""
    file = next((file for file in ("config.json", "model_config.json") if source.has(file)), None)
    if file is None:
        if source.has("model.json") or source.has("config.yaml"):
            raise source.lacks("config.json. It looks like a trained multihead model, which `multihead.load` opens.")
        raise source.lacks("config.json. A backbone needs that, its weights and its tokenizer's files.")
    config = _flattened(read_json(source.fetch(file)))
    if "model_type" not in config and (stem := re.match(r"(\w+?)(Model$|For[A-Z])", architecture_of(config))):
        config["model_type"] = stem[1].lower().replace("xlmroberta", "xlm-roberta")
    return {key: value for key, value in config.items() if key not in _NOT_KEPT and not _is_local_path(key, value)}


def architecture_of(config: Mapping[str, Any]) -> str:
    """The name of the class that saved the model, such as BertForMaskedLM, or "" if the config has none."""
    names = config.get("architectures")
    return str(names[0]) if isinstance(names, list) and names else ""


def setting(config: Mapping[str, Any], key: str, annotation: Any, default: Any) -> Any:
    """A value of the config, checked. A key that is absent or null has the default."""
    return default if config.get(key) is None else checked(key, config[key], annotation)


def require(config: Mapping[str, Any], **supported: Any) -> None:
    """Raises if the config gives one of these keys a value other than the only one that is supported."""
    for key, value in supported.items():
        if config.get(key) not in (None, value):
            raise ConfigError(f"{key} is {config[key]!r:.80}, but only {value!r} is supported. Choose another model.")


def _flattened(config: dict[str, Any]) -> dict[str, Any]:
    """PaddleNLP's model_config.json records a constructor's call, with the encoder's own call as an argument."""
    if "init_class" not in config:
        return config
    arguments = config.pop("init_args", None)
    inner = [item for item in [*(arguments if isinstance(arguments, list) else ()), *config.values()] if _is_call(item)]
    outer = {key: value for key, value in config.items() if not _is_call(value)}
    outer["architectures"] = [outer.pop("init_class")]
    return (_flattened(inner[0]) if inner else {}) | outer


def _is_call(value: Any) -> bool:
    return isinstance(value, dict) and "init_class" in value


def _is_local_path(key: str, value: Any) -> bool:
    return key.endswith(("path", "dir")) and isinstance(value, str) and Path(value).is_absolute()
