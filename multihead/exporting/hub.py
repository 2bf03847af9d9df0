"""Uploads a model or an export to the Hugging Face hub, with a model card."""

import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml
from huggingface_hub import CommitOperationAdd, CommitOperationDelete, HfApi

from multihead.config.file import backbone_arguments
from multihead.config.yaml_text import read_config
from multihead.core.errors import CheckpointError, ConfigError, MultiheadError, listing
from multihead.core.saved import GRAPH, MODEL, MODEL_FILES, read_manifest
from multihead.runs.layout import SCORES, find_config, find_model

_CARD, _OUR_FILES = "README.md", (*MODEL_FILES, GRAPH)
_LABELS_SHOWN = 200


def provenance(folder: Path) -> dict[str, Any]:
    """What a model's run knows of it: its dev `scores` by set, and its `backbone`, if that came from the hub."""
    folder, found = folder.resolve(), dict[str, Any]()
    with suppress(OSError, ValueError, KeyError):
        found["scores"] = json.loads((folder.parent / SCORES).read_bytes())["dev"] if folder.name == MODEL else {}
    with suppress(MultiheadError):
        config = read_config(file) if (file := find_config(folder)) else {}
        name = backbone_arguments(config.get("backbone")).get("name")
        found["backbone"] = name if name and not Path(name).is_absolute() else None
    return {key: value for key, value in found.items() if value}


def push(path: Path, repo: str, *, checkpoint: str | None, public: bool) -> str:
    """Sends only the model's own files, in one commit, and gives the repository's address."""
    if (folder := find_model(path, checkpoint)) is None:
        raise CheckpointError(
            f"There is no run or ONNX export in {path}. For a folder that transformers loads, use `hf upload`."
        )
    manifest = read_manifest(folder)
    names = [name for name in _OUR_FILES if (folder / name).is_file()]
    changes: list[Any] = [CommitOperationAdd(name, str(folder / name)) for name in names]
    api = HfApi()
    try:
        address = api.create_repo(repo, private=not public, exist_ok=True)
        present = {file.rfilename for file in api.model_info(address.repo_id).siblings or ()}
        if "config.json" in present:
            raise ConfigError(f"{address.repo_id} holds a model of another library. Choose another repository.")
        card = model_card(
            address.repo_id, manifest, manifest.get("provenance", {}) if "onnx" in manifest else provenance(folder)
        )
        changes += [CommitOperationAdd(_CARD, card.encode())]
        changes += [CommitOperationDelete(name) for name in _OUR_FILES if name in present and name not in names]
        api.create_commit(
            address.repo_id, changes, commit_message=f"Upload a model for {listing(manifest['tasks'], 5)}"
        )
    except MultiheadError:
        raise
    except Exception as error:  # the client's HTTP library, and so its errors, differ between its releases
        raise CheckpointError(
            f"The upload to {repo} failed: {' '.join(str(error).split()):.400}\n"
            "Check the name and the connection. Set HF_TOKEN, or run `hf auth login`, with a token that may write."
        ) from None
    return str(address)


def model_card(repo: str, manifest: Mapping[str, Any], origin: Mapping[str, Any]) -> str:
    """It has no example from the data, and no path."""
    tasks, graph = manifest["tasks"], manifest.get("onnx")
    header = {"library_name": "multihead", "tags": ["multi-task", *(["onnx"] if graph else [])]}
    header |= {"base_model": origin["backbone"]} if "backbone" in origin else {}
    form = f"an ONNX export{' in int8' if graph['int8'] else ''}" if graph else "a PaddlePaddle model"
    lines = ["---", yaml.safe_dump(header, sort_keys=False).strip(), "---", "", f"# {repo.rpartition('/')[2]}", ""]
    lines += [f"This is {form} in which one encoder answers all the tasks below. It was trained with multihead.", ""]
    lines += ["```python", "import multihead as mh", "", f'model = mh.load("{repo}")', "```", ""]
    if manifest["plugins"]:
        lines += [f"It needs these plugins, which are not here: {listing(manifest['plugins'])}.", ""]
    lines += ["## Tasks", "", "| task | type | longest input | labels |", "|---|---|---|---|"]
    for name, task in tasks.items():
        labels = listing(task["schema"]["labels"], _LABELS_SHOWN)
        lines.append(_row(name, task["reader"]["type"], f"{task['max_len']} tokens", labels))
    scores = {name: found for name, found in origin.get("scores", {}).items() if name.partition("/")[0] in tasks}
    if scores:
        lines += ["", "## Scores", "", "These are from the dev data, which also chose the weights.", ""]
        lines += ["| task | metric | score |", "|---|---|---|"]
        lines += [_row(name, key, f"{value:.4f}") for name, found in scores.items() for key, value in found.items()]
    return "\n".join(lines) + "\n"


def _row(*cells: str) -> str:
    return "| " + " | ".join(" ".join(cell.replace("|", r"\|").split()) for cell in cells) + " |"
