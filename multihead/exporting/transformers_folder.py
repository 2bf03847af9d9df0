"""The encoder, alone or with one head, as a folder that transformers loads."""

import json
from pathlib import Path

from safetensors import SafetensorError
from safetensors.numpy import save_file

from multihead.backbones.checkpoints.emulation import EMULATED
from multihead.backbones.writing import transformers_config, transformers_weights
from multihead.core.errors import ConfigError
from multihead.core.saved import WEIGHTS
from multihead.model.network import Network

CONFIG = "config.json"
MARK = "exported_by"
README = "README.md"
DO_NOT_TRAIN = (
    "It emulates a pooling that transformers lacks, with very small and very large weights, so one step of training "
    "in transformers ruins it, and so does float16. To train further there, export the encoder alone (name no task), "
    "or train the task with `head: {pooling: pooler}`."
)
README_TEXT = (
    f"# For prediction only\n\nDo not train this model further. {DO_NOT_TRAIN}\n\n"
    "multihead, which wrote this folder, undoes the emulation when it loads it, and so can train it.\n"
)


def write_transformers(folder: Path, network: Network, task: str | None, max_len: int) -> bool:
    """Returns whether the model can be trained further. If not, the folder has a README that says so."""
    own_head, backbone = None, network.backbone
    if task is not None:
        head = network.heads[task]
        if not hasattr(head, "as_own_head"):
            raise ConfigError(
                f"transformers has no class for the head {type(head).__name__} of task {task!r}. "
                "Leave the task out to get the encoder alone, or export to ONNX."
            )
        own_head = head.as_own_head()
        if task in network.branches:
            backbone = network.branches[task].grafted(backbone)
    config = transformers_config(backbone, own_head) | {MARK: "multihead"}
    (folder / CONFIG).write_text(json.dumps(config, indent=2) + "\n", encoding="utf-8")
    try:
        save_file(transformers_weights(backbone, own_head), str(folder / WEIGHTS), {"format": "pt"})
    except SafetensorError as error:
        raise OSError(str(error)) from None
    (folder / WEIGHTS).chmod(folder.stat().st_mode & 0o666)
    backbone.tokenizer.save(folder)
    settings = folder / "tokenizer_config.json"
    limited = json.loads(settings.read_bytes()) | {"model_max_length": max_len}
    settings.write_text(json.dumps(limited, indent=2) + "\n", encoding="utf-8")
    if EMULATED in config:
        (folder / README).write_bytes(README_TEXT.encode())
    return EMULATED not in config
