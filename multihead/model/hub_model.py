"""A checkpoint that was fine-tuned elsewhere, as a model with one task."""

from multihead.backbones.loading import load
from multihead.core.encoder import EncoderInfo, OwnHead
from multihead.core.errors import CheckpointError, ConfigError
from multihead.core.records import Schema
from multihead.core.registry import HEADS, READERS
from multihead.engine.randomness import seeded
from multihead.engine.selection import choose_backend
from multihead.heads.base import Head
from multihead.heads.portable import Form, Takeover
from multihead.model.manifest import new_task
from multihead.model.network import Network
from multihead.model.task import Task
from multihead.readers.base import Reader


def read_hub_model(name: str, *, fused: bool = True) -> tuple[Network, dict[str, Task]]:
    backbone = load(name)
    task, reader, head, schema = _task_for(backbone.own_head, backbone.info)
    with seeded(0):
        head.attach(backbone.info, schema)
    head.start_from(backbone.own_head)
    max_len = min(reader.get_config().get("max_len") or 512, backbone.info.max_len)
    tasks = {task: new_task(task, reader.bind(backbone.tokenizer, schema, max_len), head)}
    return Network(backbone, {task: head}, choose_backend(fused)), tasks


def _task_for(pretrained: OwnHead, info: EncoderInfo) -> tuple[str, Reader, Head, Schema]:
    """The task's type, an unbound reader with no source, an unbuilt head, and the schema.

    After `head.attach(info, schema)` and `head.start_from(pretrained)`, the head's logits are the checkpoint's.
    """
    task, takeover = _find_takeover(pretrained)
    try:
        reader = READERS.get(task)(**takeover.reader)
    except ConfigError as error:
        raise CheckpointError(f"The checkpoint's id2label cannot be used: {error}") from None
    is_plain = pretrained.kind == "sequence" and "pooler.weight" not in pretrained.weights
    has_choice = Form.of(info).pooler_everywhere and not is_plain
    pooler = {"pooler_activation": pretrained.pooler_activation} if has_choice else {}
    return task, reader, HEADS.get(task)(**takeover.head, **pooler), reader.learn([])


def _find_takeover(pretrained: OwnHead) -> tuple[str, Takeover]:
    """Only the built-in heads are asked, so that importing a plugin never changes what a checkpoint loads as."""
    for task in HEADS.built_in_names():
        takes_over = getattr(HEADS.get(task), "takes_over", None)
        if takes_over and (takeover := takes_over(pretrained)):
            return task, takeover
    raise CheckpointError(
        "This checkpoint is a bare encoder: it has no head that could predict.\n"
        "Train it first, as the `backbone` of a config or through `backbones.load`; then load the run's folder."
    )
