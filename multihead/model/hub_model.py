"""A checkpoint that was fine-tuned elsewhere, as a model with one task."""

from multihead.backbones.loading import load
from multihead.engine.paths import choose
from multihead.engine.randomness import seeded
from multihead.model.hub_tasks import task_for
from multihead.model.manifest import new_task
from multihead.model.network import Network
from multihead.model.task import Task


def read_hub_model(name: str, *, fused: bool = True) -> tuple[Network, dict[str, Task]]:
    backbone = load(name)
    task, reader, head, schema = task_for(backbone.own_head, backbone.info)
    with seeded(0):
        head.attach(backbone.info, schema)
    head.start_from(backbone.own_head)
    max_len = min(reader.get_config().get("max_len") or 512, backbone.info.max_len)
    tasks = {task: new_task(task, reader.bind(backbone.tokenizer, schema, max_len), head)}
    return Network(backbone, {task: head}, choose(fused)), tasks
