"""The encoder, alone or with one head, as a folder that transformers or sentence-transformers loads."""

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
# What sentence-transformers reads besides, with the pooling's file in a folder of its own.
SENTENCE_FILES = ("modules.json", "sentence_bert_config.json", "1_Pooling")
_POOLING_FLAGS = {"first": "cls_token", "mean": "mean_tokens", "max": "max_tokens"}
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
        if hasattr(head, "as_sentence_encoder"):
            _write_sentence_modules(folder, head.as_sentence_encoder(), backbone.info.width, max_len)
        elif hasattr(head, "as_own_head"):
            own_head = head.as_own_head()
        else:
            raise ConfigError(
                f"transformers has no class for the head {type(head).__name__} of task {task!r}. "
                "Leave the task out to get the encoder alone, or export to ONNX."
            )
        if task in network.branches:
            backbone = network.branches[task].grafted(backbone)
    config = transformers_config(backbone, own_head) | {MARK: "multihead"}
    _write_json(folder / CONFIG, config)
    try:
        save_file(transformers_weights(backbone, own_head), str(folder / WEIGHTS), {"format": "pt"})
    except SafetensorError as error:
        raise OSError(str(error)) from None
    (folder / WEIGHTS).chmod(folder.stat().st_mode & 0o666)
    backbone.tokenizer.save(folder)
    settings = folder / "tokenizer_config.json"
    limited = json.loads(settings.read_bytes()) | {"model_max_length": max_len}
    _write_json(settings, limited)
    if EMULATED in config:
        (folder / README).write_bytes(README_TEXT.encode())
    return EMULATED not in config


def _write_sentence_modules(folder: Path, pooling: str, width: int, max_len: int) -> None:
    """In the layout of its earlier releases, which the later ones read too."""
    modules, settings, pooler = (folder / name for name in SENTENCE_FILES)
    paths = {"Transformer": "", "Pooling": pooler.name, "Normalize": "2_Normalize"}
    listed = [
        {"idx": at, "name": str(at), "path": path, "type": f"sentence_transformers.models.{name}"}
        for at, (name, path) in enumerate(paths.items())
    ]
    _write_json(modules, listed)
    _write_json(settings, {"max_seq_length": max_len, "do_lower_case": False})
    pooler.mkdir()
    flags = {f"pooling_mode_{flag}": name == pooling for name, flag in _POOLING_FLAGS.items()}
    _write_json(pooler / CONFIG, {"word_embedding_dimension": width, **flags})


def _write_json(path: Path, content: object) -> None:
    path.write_text(json.dumps(content, indent=2) + "\n", encoding="utf-8")
