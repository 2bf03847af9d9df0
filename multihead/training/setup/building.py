"""The last stages: tokenizes the data, and builds the network with its heads, private layers and adapters."""

import zlib
from collections.abc import Mapping
from dataclasses import dataclass, replace

from multihead.backbones.adapters import adapt, factor_names, has_learned, merge
from multihead.backbones.base import Backbone
from multihead.backbones.branch import Branch
from multihead.core.errors import ConfigError, listing
from multihead.core.seeds import derive_seed
from multihead.distributed.world import World
from multihead.engine import devices
from multihead.engine.randomness import seeded
from multihead.engine.selection import Precision
from multihead.heads.base import Attachment, Head
from multihead.model.network import Network, give_private_layers
from multihead.model.task import Task
from multihead.runs.fingerprints import model_fingerprint
from multihead.training.data.tasks import PreparedTask, tokenize
from multihead.training.setup.planning import PlannedRun
from multihead.training.setup.warm_start import copy_saved_head

Part = Backbone | Head | Branch
# A digest reads this many numbers of each weight.
_SAMPLE = 256


@dataclass(frozen=True)
class TrainingSetup(PlannedRun):
    """All that is settled before the first step. `tasks` are those that train, and `model_tasks` adds carried ones.

    `origins` names the weights that the run begins with. `trained_before` lists the parts that an earlier run changed.
    """

    world: World
    network: Network
    model_tasks: Mapping[str, Task]
    origins: Mapping[str, str | None]
    trained_before: tuple[str, ...]


def set_up(run: PlannedRun, world: World) -> TrainingSetup:
    run = replace(run, tasks=tokenize(run.tasks))
    network, warm_start = _build_network(run), run.warm_start
    trained = {name: task.for_model() for name, task in run.tasks.items()}
    # A carried task keeps its head as it was, even if a task that shared it goes on.
    tasks = {
        name: replace(trained.get(name) or warm_start.tasks[name], head_of=of) for name, of in network.owners.items()
    }
    origins = {
        "backbone": _backbone_fingerprint(run.backbone),
        "start_from": model_fingerprint(warm_start.folder) if warm_start.folder else None,
    }
    changed = tuple(_describe(prefix) for prefix, part in network.parts(run.tasks).items() if _was_trained(part))
    return TrainingSetup(
        **vars(run), world=world, network=network, model_tasks=tasks, origins=origins, trained_before=changed
    )


def _build_network(run: PlannedRun) -> Network:
    settings, backbone = run.settings, run.backbone
    saved_heads = run.warm_start.read_heads(backbone)
    for owner in dict.fromkeys(task.head_of for task in run.tasks.values()):
        sharing = {name: task for name, task in run.tasks.items() if task.head_of == owner}
        saved = next((saved_heads[name] for name in sharing if name in saved_heads), None)
        _build_head(sharing[owner], backbone, derive_seed(settings.seed, "head", owner), saved)
        count, *others = {task.settings.private_layers for task in sharing.values()} - {None} or [None]
        if others:
            raise ConfigError(
                f"The tasks {listing(sharing)} share a head, and with it their private layers, but private_layers "
                "differs among them. Set it on one of them only."
            )
        give_private_layers(owner, sharing[owner].head, backbone, count)
    if settings.lora is None:
        merge(backbone)
    else:
        adapt(backbone, **settings.lora.get_config(), seed=derive_seed(settings.seed, "lora"))

    # The saved model's tasks keep their order, and the new ones follow.
    heads = {name: head for name, head in saved_heads.items() if name in (*run.tasks, *run.warm_start.carried)}
    heads |= {name: task.head for name, task in run.tasks.items()}
    precision = Precision.resolve(settings.precision)
    backend = precision.backend(settings.fused)
    network = Network(backbone, heads, backend, precision=precision, recompute=settings.gradient_checkpointing)
    devices.move_to_device(network.parts().values())
    return network


def _build_head(task: PreparedTask, backbone: Backbone, seed: int, saved: Head | None) -> None:
    """A new head starts from the `saved` one, or else from what fits of the pretrained checkpoint's.

    One that was built before keeps what it has learned, and so cannot take other labels. If it has learned nothing,
    another seed makes it new again.
    """
    head, schema, before = task.head, task.reader.schema, task.head.attachment
    if before and before.seed != seed and not any(map(_was_trained, filter(None, (head, before.branch)))):
        before = head.first_digest = None
    if before and (before.encoder, before.schema) == (backbone.info, schema):
        return
    if before and (before.encoder, before.schema.labels) != (backbone.info, schema.labels):
        raise ConfigError(
            f"The head of task {task.name!r} was built for other labels or another backbone. Give the task a new head, "
            "or fix the same `labels` on both readers."
        )
    learned = {name: tensor.numpy() for name, tensor in head.state_dict().items()}
    with seeded(seed):
        head.attach(backbone.info, schema)
    head.attachment = replace(before, schema=schema) if before else Attachment(backbone.info, schema, seed)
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


def _backbone_fingerprint(backbone: Backbone) -> str:
    """Names the vocabulary, and the weights that the backbone had when it was first fitted."""
    tokens = backbone.tokenizer.tokens(range(backbone.tokenizer.vocab_size))
    return f"weights {_first_digest(backbone):08x}, vocabulary {zlib.crc32(ascii(tokens).encode()):08x}"


def _was_trained(part: Part) -> bool:
    """Whether the weights have changed since the part was first fitted."""
    return has_learned(part) or _first_digest(part) != _digest(part)


def _first_digest(part: Part) -> int:
    if part.first_digest is None:
        part.first_digest = _digest(part)
    return part.first_digest


def _digest(part: Part) -> int:
    total, factors = 0, factor_names(part)
    for name, weight in sorted(part.named_parameters(), key=lambda named: named[0]):
        if name not in factors:
            # Flattening copies, so the rows that are not needed go first.
            rows = weight.detach()[:_SAMPLE] if weight.ndim > 1 else weight.detach()
            total = zlib.crc32(rows.reshape([-1])[:_SAMPLE].numpy().tobytes(), total)
    return total
