"""The last stages: tokenizes the data, and builds the network with its heads, private layers and adapters."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from multihead.backbones.adapters import adapt, adaptable_layers, merge
from multihead.backbones.base import Backbone
from multihead.backbones.loading import open_backbone
from multihead.core.errors import ConfigError, listing
from multihead.core.jsonable import to_jsonable
from multihead.core.seeds import derive_seed
from multihead.distributed.world import World
from multihead.engine import devices
from multihead.engine.randomness import seeded
from multihead.engine.selection import Precision
from multihead.heads.base import Attachment, Head
from multihead.model.network import Network, check_private_layers, give_private_layers
from multihead.model.task import Task
from multihead.runs.fingerprints import model_fingerprint
from multihead.training.data.tasks import PreparedTask, PreparedTasks, by_head, tokenize
from multihead.training.setup.planning import PlannedRun
from multihead.training.setup.provenance import backbone_fingerprint, is_untrained, was_trained
from multihead.training.setup.warm_start import copy_saved_head


@dataclass(frozen=True)
class TrainingSetup(PlannedRun):
    """All that is settled before the first step. `tasks` are those that train, and `model_tasks` adds carried ones.

    `origins` names the weights that the run begins with. `trained_before` lists the parts that an earlier run changed.
    `teacher_origins` names each task's teacher by its content.
    """

    world: World
    network: Network
    model_tasks: Mapping[str, Task]
    origins: Mapping[str, str | None]
    trained_before: tuple[str, ...]
    teacher_origins: Mapping[str, Any]


def set_up(run: PlannedRun, world: World) -> TrainingSetup:
    run = replace(run, tasks=tokenize(run.tasks))
    network, warm_start = _build_network(run), run.warm_start
    trained = {name: task.for_model() for name, task in run.tasks.items()}
    owners = {name: of for name, of in network.owners.items() if name in run.tasks or name not in run.taught}
    # A carried task keeps its head as it was, even if a task that shared it goes on.
    tasks = {name: replace(trained.get(name) or warm_start.tasks[name], head_of=of) for name, of in owners.items()}
    origins = {
        "backbone": backbone_fingerprint(run.backbone),
        "start_from": model_fingerprint(warm_start.folder) if warm_start.folder else None,
    }
    changed = tuple(_describe(prefix) for prefix, part in network.parts(run.tasks).items() if was_trained(part))
    return TrainingSetup(
        **vars(run),
        world=world,
        network=network,
        model_tasks=tasks,
        origins=origins,
        trained_before=changed,
        teacher_origins={task.student: _teacher_origin(run, task.student) for task in run.taught.values()},
    )


def _teacher_origin(run: PlannedRun, student: str) -> dict[str, Any]:
    """A teacher that is yet to be trained goes by its options and first weights. Its data is the student's."""
    if student in run.finished_teachers:
        return {"model": run.finished_teachers[student].fingerprint}
    options = run.teacher_options(student)
    if given := options["backbone"]:
        options["backbone"] = given | {"name": backbone_fingerprint(open_backbone(**given, weights=True))}
    return dict(to_jsonable(options))


def check_buildable(run: PlannedRun) -> None:
    """Raises what `set_up` would of the heads, private layers and adapters, on a backbone that has no weights."""
    for owner, sharing in by_head(run.tasks).items():
        sharing[owner].head.attach(run.backbone.info, sharing[owner].reader.schema)
        if count := _private_layers(sharing):
            check_private_layers(owner, sharing[owner].head, run.backbone.info.depth, count)
    if run.settings.lora:
        adaptable_layers(run.backbone, run.settings.lora.targets)


def _private_layers(sharing: PreparedTasks) -> int | None:
    count, *others = {task.settings.private_layers for task in sharing.values()} - {None} or [None]
    if others:
        raise ConfigError(
            f"The tasks {listing(sharing)} share a head, and with it their private layers, but private_layers "
            "differs among them. Set it on one of them only."
        )
    return count


def _build_network(run: PlannedRun) -> Network:
    settings, backbone = run.settings, run.backbone
    saved_heads = run.warm_start.read_heads(backbone)
    for owner, sharing in by_head(run.tasks).items():
        saved = next((saved_heads[name] for name in sharing if name in saved_heads), None)
        _build_head(sharing[owner], backbone, derive_seed(settings.seed, "head", owner), saved)
        give_private_layers(owner, sharing[owner].head, backbone, _private_layers(sharing))
    if settings.lora is None:
        merge(backbone)
    else:
        adapt(backbone, **settings.lora.get_config(), seed=derive_seed(settings.seed, "lora"))

    # The saved model's tasks keep their order, and the new ones follow.
    heads = {name: head for name, head in saved_heads.items() if name in (*run.tasks, *run.warm_start.carried)}
    heads |= {name: task.head for name, task in (*run.tasks.items(), *run.taught.items())}
    precision = Precision.resolve(settings.precision, legacy=settings.defaults == 1)
    backend = precision.backend(settings.fused)
    network = Network(backbone, heads, backend, precision=precision, recompute=settings.gradient_checkpointing)
    devices.move_to_device(network.parts().values())
    return network


def _build_head(task: PreparedTask, backbone: Backbone, seed: int, saved: Head | None) -> None:
    """A new head starts from the `saved` one, or else from what fits of the pretrained checkpoint's.

    One that was built before keeps what it has learned, and so cannot take other labels. If it has learned nothing,
    another seed or other options make it new again.
    """
    head, schema, before = task.head, task.reader.schema, task.head.attachment
    options = head.get_config()
    if before and (before.seed, before.options) != (seed, options) and is_untrained(head):
        before = head.first_digest = None
    if before and (before.encoder, before.schema) == (backbone.info, schema):
        return
    if before and (before.encoder, before.schema.labels) != (backbone.info, schema.labels):
        raise ConfigError(
            f"The head of task {task.name!r} was built for other labels or another backbone. Give the task a new head, "
            "or fix the same `labels` on both readers."
        )
    learned = {name: tensor.numpy() for name, tensor in head.state_dict().items()}
    with devices.on_cpu(), seeded(seed):  # a card has a generator of its own, which draws other numbers
        head.attach(backbone.info, schema)
    head.attachment = (
        replace(before, schema=schema) if before else Attachment(backbone.info, schema, seed, options, saved is None)
    )
    if before:
        head.set_state_dict(learned)
    elif saved is not None:
        copy_saved_head(task.name, head, saved)
    else:
        head.start_from(backbone.own_head)


def _describe(prefix: str) -> str:
    kind, _, task = prefix.partition(".")
    return {"backbone": "the backbone", "heads": f"the head of {task}", "private": f"the private layers of {task}"}[
        kind
    ]
