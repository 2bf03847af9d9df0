"""`model.json`: everything about a saved model but its weights and its tokenizer."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

from multihead.core.errors import CheckpointError, ConfigError, listing
from multihead.core.jsonable import to_jsonable
from multihead.core.plugins import plugins_of
from multihead.core.records import Schema
from multihead.core.registry import DECODERS, HEADS, READERS
from multihead.core.saved import FORMAT_VERSION, MANIFEST, DamagedError
from multihead.model.task import Task
from multihead.text.tokenizer import Tokenizer


def describe_task(task: Task, lost: list[str]) -> dict[str, Any]:
    """A task's entry. The places of options that cannot be written down are added to `lost`."""
    reader, place = task.reader, f"tasks.{task.name}"
    options = {key: value for key, value in reader.get_config().items() if key != "source"}
    head_options = to_jsonable(task.decoder.options, place, lost)
    return {
        "auxiliary": task.auxiliary,
        "max_len": reader.max_len,
        "reader": READERS.entry(READERS.name_of(type(reader))) | {"options": to_jsonable(options, place, lost)},
        "head": HEADS.entry(task.head_type) | {"of": task.head_of, "options": head_options},
        "decoder": DECODERS.entry(DECODERS.name_of(type(task.decoder))) | {"state": task.decoder.state},
        "schema": to_jsonable(asdict(reader.schema), place, lost),
    }


def write_manifest(
    folder: Path, backbone: Mapping[str, Any], tasks: Mapping[str, Task], parts: list[object], **added: Any
) -> None:
    """`parts` are the objects besides the tasks' own that may come from a user's plugins.

    `added` are further entries. Empty ones are left out.
    """
    added = {key: value for key, value in added.items() if value}
    for task in tasks.values():
        parts = [*parts, task.reader, task.decoder, *(task.reader.get_config().get("ops") or ())]
    manifest = {
        "format_version": FORMAT_VERSION,
        "plugins": sorted(plugins_of(parts)),
        "backbone": backbone,
        **added,
        "tasks": {name: describe_task(task, []) for name, task in tasks.items()},
    }
    (folder / MANIFEST).write_text(json.dumps(manifest, indent=1) + "\n", encoding="utf-8")


@contextmanager
def rebuilding(folder: Path, manifest: Mapping[str, Any]) -> Iterator[None]:
    """Explains a failure to rebuild a model's parts from its manifest."""
    try:
        yield
    except ConfigError as error:
        if not manifest.get("plugins"):
            raise CheckpointError(f"{folder / MANIFEST} cannot be used: {error}") from None
        raise CheckpointError(
            f"The model in {folder} needs these plugins: {listing(manifest['plugins'])}. It never imports them "
            f"itself: name them with --plugin, or with mh.load(..., plugins=[...]).\n{error}"
        ) from None
    except (LookupError, TypeError, AttributeError, ValueError) as error:
        raise DamagedError(f"{folder / MANIFEST} is damaged ({error!r}). Restore it from a copy.") from error


def rebuild_tasks(manifest: Mapping[str, Any], tokenizer: Tokenizer) -> dict[str, Task]:
    tasks, version = {}, manifest["format_version"]
    for name, entry in manifest["tasks"].items():
        saved, head = entry["schema"], entry["head"]
        schema = Schema(tuple(saved["labels"]), tuple(saved["counts"]), saved["facts"])
        options = entry["reader"]["options"]
        _check_names_no_file(name, options)
        reader = READERS.saved(entry["reader"], version)(**options)
        decoder = DECODERS.saved(entry["decoder"], version)(schema, head["options"])
        decoder.state = entry["decoder"]["state"]
        bound = reader.bind(tokenizer, schema, entry["max_len"])
        tasks[name] = Task(name, bound, decoder, head["type"], head["of"], entry["auxiliary"])
    return tasks


def _check_names_no_file(task: str, options: Mapping[str, Any]) -> None:
    """A model is saved without its reader's source, and with what a file of labels holds in place of its path."""
    key = "labels" if isinstance(options.get("labels"), str) else "source"
    if options.get(key) is not None:
        raise CheckpointError(
            f"In {MANIFEST}, task {task!r} has {options[key]!r:.200} as its `{key}`, but a saved model may name no "
            "file outside its folder.\nmultihead never writes that. Get the model from a source that you trust."
        )


def new_task(name: str, reader: Any, head: Any, *, head_of: str | None = None, auxiliary: bool = False) -> Task:
    """The task of a bound reader and a head."""
    kind = getattr(head, "decoder", None)
    if kind is None:
        raise ConfigError(
            f"{type(head).__name__} names no decoder. Set the class's `decoder` to one of: {listing(DECODERS.names())}."
        )
    decoder = (DECODERS.get(kind) if isinstance(kind, str) else kind)(reader.schema, head.get_config())
    return Task(name, reader, decoder, HEADS.name_of(type(head)), head_of or name, auxiliary)
