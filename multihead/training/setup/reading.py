"""The first stage: checks each task's parts, reads its data, and settles its labels. It needs no weights."""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any

from multihead.backbones.base import Backbone
from multihead.config.settings import RunSettings, finished_teacher
from multihead.core.errors import ConfigError, unknown
from multihead.core.example_file import ExampleFile, on_disk_if_many
from multihead.core.options import Configurable
from multihead.core.records import Example, Schema
from multihead.core.scheduler import Scheduler
from multihead.core.spec import check_io
from multihead.heads.base import Head, HeadContext, decide_options
from multihead.model.manifest import new_task
from multihead.training.data.sets import Source, TrainingSet, read_phases, sources_of
from multihead.training.data.stratify import choose_dev_rows
from multihead.training.data.tasks import PreparedTask, TaskDefinition
from multihead.training.setup.provenance import is_untrained
from multihead.training.setup.teachers import FinishedTeacher
from multihead.training.setup.warm_start import WarmStart

Definitions = Mapping[str, TaskDefinition]
Sources = Mapping[str, Scheduler[Source]]


def read_tasks(
    settings: RunSettings,
    definitions: Definitions,
    sources: Sources,
    warm_start: WarmStart,
    dev_rows: Mapping[str, Sequence[int]],
    teachers: Mapping[str, FinishedTeacher],
) -> tuple[dict[str, PreparedTask], dict[str, Sequence[int]]]:
    """Gives the tasks, and the records that each holds out. Those in `dev_rows` have been settled elsewhere.

    A task that has a finished teacher may have no source, or one whose reader has no data.
    """
    heads = _heads(definitions, warm_start, teachers)
    lent = {name: teachers[name].new_reader(settings.max_len) for name in teachers if name not in sources}
    sources = {**sources, **{name: sources_of(name, reader) for name, reader in lent.items()}}
    if settings.defaults == 1:
        sources = {name: phases.map(lambda source: source.as_first_release) for name, phases in sources.items()}
    without_data = [name for name in teachers if sources[name].at(0).reader.source is None]
    sharing = {name: [other for other in heads if heads[other] is head] for name, head in heads.items()}
    saved_tasks = {name: warm_start.saved_task(name, sharing[name]) for name in definitions}
    for name, definition in definitions.items():
        for source in sources[name].values.values():
            if saved := saved_tasks[name]:
                saved.check_parts(source.reader, heads[name])
            if name in teachers:
                teachers[name].check_reader(source.reader)
            check_io(name, source.reader, definition.backbone, heads[name])

    firsts = {name: sources[name].at(0) for name in definitions}
    if held := [name for name in without_data if firsts[name].reader.dev_fraction]:
        raise ConfigError(f"Task {held[0]!r} has a dev_fraction, but no `train` data to take it from. Give it `dev`.")
    chosen = choose_dev_rows(firsts, settings.seed, stratify=settings.defaults != 1)
    held_out = {name: dev_rows.get(name, rows) for name, rows in chosen.items()}
    data = {name: Scheduler({0: TrainingSet(firsts[name].reader, ())}) for name in without_data}
    data |= {name: read_phases(name, sources[name], held_out.get(name, ())) for name in firsts if name not in data}
    schemas: dict[str, Schema] = {}
    for names in dict.fromkeys(map(tuple, sharing.values())):
        labelled = {name: list(data[name].values.values()) for name in names if name not in without_data}
        with warnings.catch_warnings():
            if saved := saved_tasks[names[0]]:  # new data may well have just one new label
                warnings.filterwarnings("ignore", ".*so there is nothing to learn")
            learned = _learn_schemas(labelled) if labelled else {}
        if saved and learned and not any(_keeps_old_labels(settings, definitions[name]) for name in names):
            saved.warn_of_missing_labels(next(iter(learned.values())))
        schemas |= _with_teachers_labels(names, learned, teachers, may_grow=bool(saved))

    tasks = {}
    for name, definition in definitions.items():
        saved = saved_tasks[name]
        schema = saved.schema(schemas[name], data[name].at(0).reader, heads[name]) if saved else schemas[name]
        schema = heads[name]._extend_schema(schema)
        max_len = settings.max_len or (warm_start.tasks[name].reader.max_len if name in warm_start.tasks else None)
        if sharing[name][0] == name and is_untrained(heads[name]):
            backbone, legacy = definition.backbone, settings.defaults == 1
            context = HeadContext(schema, backbone.own_head, backbone.sentence_pooling, legacy)
            stated = _stated_options(definitions[other].head for other in sharing[name])
            decide_options(heads[name], context, {**(saved.task.decoder.options if saved else {}), **stated})
        bound = data[name].map(partial(_bind, name, definition.backbone, schema, max_len))
        task = new_task(name, bound.at(0).reader, heads[name], head_of=sharing[name][0], auxiliary=definition.auxiliary)
        if saved:
            saved.hand_over(task, bound.values.values())
        batch_size = definition.batch_size or settings.batch_size
        tasks[name] = PreparedTask(
            **vars(task), head=heads[name], settings=definition, data=bound, batch_size=batch_size
        )
    if settings.defaults != 1:
        tasks = {name: _with_label_examples(task, tasks) for name, task in tasks.items()}
    return tasks, held_out


def _keeps_old_labels(settings: RunSettings, task: TaskDefinition) -> bool:
    """Whether a finished teacher labels texts beyond the training data."""
    texts = settings.unlabelled if task.unlabelled is None else task.unlabelled
    return bool(finished_teacher(task)) and texts is not None and texts is not False


def _with_label_examples(task: PreparedTask, tasks: Mapping[str, PreparedTask]) -> PreparedTask:
    """A task whose data changes by epoch goes without, as does one whose texts could share another's pass."""
    data, *later = task.data.values.values()
    if later or not data.examples or not (made := data.reader._label_examples(data.examples)):
        return task
    others = (phase for other in tasks.values() if other is not task for phase in other.data.values.values())
    if any(other.summary.texts == data.summary.texts for other in others):
        return task
    return replace(task, data=Scheduler({0: replace(data, label_examples=made)}))


def _heads(definitions: Definitions, warm_start: WarmStart, teachers: Mapping[str, FinishedTeacher]) -> dict[str, Head]:
    """Each task's head: its own, the one that it reuses, or else one like that which it goes on from or learns from."""
    for name, definition in definitions.items():
        if definition.head is None and not definition.reuse_head_with:
            is_new = name in teachers and name not in warm_start.tasks
            definition.head = teachers[name].new_head() if is_new else warm_start.new_head(name)
        if (other := definition.reuse_head_with) in warm_start.tasks and other not in definitions:
            raise ConfigError(
                f"Task {name!r} would train the head of {other!r}, which is not a task of this run. To train that "
                f"head further, name the task {other!r}; for a new head, drop reuse_head_with."
            )
    return {name: _reused_head(name, definitions) for name in definitions}


def _reused_head(name: str, definitions: Definitions) -> Head:
    """The head at the end of the chain of `reuse_head_with` that starts with a task."""
    chain = [name]
    while (other := definitions[chain[-1]].reuse_head_with) is not None:
        if other not in definitions:
            raise ConfigError(f"Task {name!r}, reuse_head_with: {unknown('task', other, definitions)}")
        if other in chain:
            raise ConfigError(f"reuse_head_with goes in a circle: {', '.join(chain)}. Leave it out on one task.")
        chain.append(other)
    given, head = definitions[name].head, definitions[chain[-1]].head
    if given is not None and given is not head:
        # Until the head has been trained, what one task leaves at "auto" another may state.
        options = _stated_options([head]) if is_untrained(head) else head.get_config()
        stated = _stated_options([given])
        if type(given) is not type(head) or options | stated != stated | options:
            raise ConfigError(f"Task {name!r} reuses the head of {chain[-1]!r}, but has another. Leave its own out.")
    return head


def _stated_options(heads: Iterable[Head | None]) -> dict[str, Any]:
    """Those that were not left at "auto", whatever an earlier plan has decided."""
    options = (item for head in heads if head is not None for item in Configurable.get_config(head).items())
    return {key: value for key, value in options if not (isinstance(value, str) and value == "auto")}


def _learn_schemas(sets: Mapping[str, Sequence[TrainingSet]]) -> dict[str, Schema]:
    """For tasks that share a head. Its labels come from all the data that it will see, in every task and phase."""

    def examples(*names: str) -> Sequence[Example]:
        parts = [data.examples for name in names for data in sets[name]]
        if not any(isinstance(part, ExampleFile) for part in parts):
            return list(chain(*parts))
        return parts[0] if len(parts) == 1 else on_disk_if_many(chain(*parts))

    readers = {name: phases[0].reader for name, phases in sets.items()}
    pooled, schemas = next(iter(readers.values())).learn(examples(*sets)), {}
    for name, reader in readers.items():
        facts = reader.learn(examples(name)).facts if len(sets) > 1 and reader.own_facts else {}
        schemas[name] = replace(pooled, facts={**pooled.facts, **{k: facts[k] for k in reader.own_facts if k in facts}})
    return schemas


def _with_teachers_labels(
    sharing: Sequence[str], learned: Mapping[str, Schema], teachers: Mapping[str, FinishedTeacher], *, may_grow: bool
) -> dict[str, Schema]:
    """The schemas of tasks that share a head. `learned` has those of the ones that have labelled data."""
    shared = next(iter(learned.values()), None)
    for name in (name for name in sharing if name in teachers):
        shared = teachers[name].schema(shared, may_grow=may_grow)
    assert shared is not None
    return {name: replace(learned.get(name, shared), labels=shared.labels, counts=shared.counts) for name in sharing}


def _bind(name: str, backbone: Backbone, schema: Schema, max_len: int | None, data: TrainingSet) -> TrainingSet:
    asked, limit = data.reader.get_config().get("max_len") or max_len, backbone.info.max_len
    if asked and asked > limit:
        raise ConfigError(f"Task {name!r} has max_len {asked}, but the backbone takes {limit} tokens. Lower it.")
    length = asked or min(data.reader.default_max_len, limit)
    return replace(data, reader=data.reader.bind(backbone.tokenizer, schema, length))
