"""A checkpoint that was fine-tuned elsewhere, as a model with one task."""

from collections.abc import Mapping
from typing import Any

from multihead.backbones.loading import load
from multihead.core.encoder import EncoderInfo, OwnHead
from multihead.core.errors import CheckpointError, ConfigError
from multihead.core.records import Schema
from multihead.core.registry import HEADS, READERS
from multihead.engine.randomness import seeded
from multihead.engine.selection import choose_backend
from multihead.heads.base import Head
from multihead.heads.pooling import pooling_of
from multihead.heads.portable import Form
from multihead.model.manifest import new_task
from multihead.model.network import Network
from multihead.model.task import Task
from multihead.readers.base import Reader


def read_hub_model(name: str, *, fused: bool = True) -> tuple[Network, dict[str, Task]]:
    backbone = load(name)
    task, reader, head, schema = task_for(backbone.own_head, backbone.info)
    with seeded(0):
        head.attach(backbone.info, schema)
    head.start_from(backbone.own_head)
    max_len = min(reader.get_config().get("max_len") or 512, backbone.info.max_len)
    tasks = {task: new_task(task, reader.bind(backbone.tokenizer, schema, max_len), head)}
    return Network(backbone, {task: head}, choose_backend(fused)), tasks


def task_for(own: OwnHead, info: EncoderInfo) -> tuple[str, Reader, Head, Schema]:
    """The task's type, an unbound reader with no source, an unbuilt head, and the schema.

    After `head.attach(info, schema)` and `head.start_from(own)`, the head's logits are the checkpoint's.
    """
    task = _type_of(own)
    labelled = task in ("classify", "multi_label", "sequence_label")
    try:
        reader = READERS.get(task)(**{"labels": list(own.labels)} if labelled else {})
    except ConfigError as error:
        raise CheckpointError(f"The checkpoint's id2label cannot be used: {error}") from None
    return task, reader, HEADS.get(task)(**_head_options(own, info)), reader.learn([])


def _type_of(own: OwnHead) -> str:
    if own.kind is None:
        raise CheckpointError(
            "This checkpoint is a bare encoder: it has no head that could predict.\n"
            "Train it first, as the `backbone` of a config or through `backbones.load`; then load the run's folder."
        )
    if own.kind != "sequence":
        return {"token": "sequence_label", "qa": "mrc", "mlm": "mask_lm"}[own.kind]
    outputs = own.weights["classifier.weight"].shape[1]
    if own.problem_type == "multi_label_classification":
        return "multi_label"
    if own.problem_type != "regression":
        return "match" if outputs == 1 else "classify"
    if outputs > 1:
        raise CheckpointError(
            f"This checkpoint predicts {outputs} numbers at once, but a regression task has one.\n"
            "Use it as a `backbone`, and train a task for each number."
        )
    return "regression"


def _head_options(own: OwnHead, info: EncoderInfo) -> Mapping[str, Any]:
    options: dict[str, Any] = {}
    if own.kind == "sequence":
        options["pooling"] = pooling_of(own)
    if own.kind == "mlm":
        options["tied"] = "mlm.decoder.weight" not in own.weights
    if Form.of(info).pooler_everywhere:
        options["pooler_activation"] = own.pooler_activation
    return options
