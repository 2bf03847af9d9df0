"""Exports a run: checks the place, writes the format that is asked for, and measures what quantizing costs."""

import importlib.util
import json
import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Literal

from multihead.core import files
from multihead.core.batch import Tokens, split_tokens
from multihead.core.errors import ConfigError, MultiheadError, listing, missing_extra, warn
from multihead.core.files import atomic_dir, writing
from multihead.core.options import checked
from multihead.core.records import Example
from multihead.core.saved import GRAPH, MANIFEST, TOKENIZER_FILES, WEIGHTS, has_manifest, model_in
from multihead.core.spec import WINDOW_OFFSETS
from multihead.exporting.hub import provenance
from multihead.exporting.transformers_folder import (
    CONFIG,
    DO_NOT_TRAIN,
    MARK,
    README,
    README_TEXT,
    SENTENCE_FILES,
    write_transformers,
)
from multihead.inference.evaluation import LabelledSet, evaluate
from multihead.inference.loading import load_model
from multihead.inference.runtime import Runtime
from multihead.model.network import Network
from multihead.model.task import Task, warn_of_missing_sources
from multihead.runs.layout import model_path
from multihead.runs.overwriting import check_unclaimed
from multihead.training.data.splits import run_sets

Format = Literal["onnx", "transformers", "sentence-transformers"]
Changes = dict[str, dict[str, tuple[float, float]]]

_NOTABLE_LOSS = 0.005
_SAMPLE_EXAMPLES, _SAMPLE_PASSES, _SAMPLE_PASS_TOKENS = 256, 16, 512


@dataclass(frozen=True)
class Export:
    """What was written.

    `difference` is the largest between the ONNX graph's scores and the Paddle model's, before any quantizing. `dev`
    has each dev set's metrics as (before, after) quantizing.
    """

    path: Path
    tasks: tuple[str, ...]
    difference: float | None = None
    dev: Changes = field(default_factory=dict)


def export(
    run: str | os.PathLike[str],
    output: str | os.PathLike[str],
    *,
    tasks: Sequence[str] | None = None,
    int8: bool = False,
    format: Format = "onnx",
    checkpoint: str | int | None = None,
    plugins: Iterable[str | os.PathLike[str]] = (),
    answers: bool = True,
) -> Export:
    """Writes a model as a folder of its own, whole or not at all. It replaces an earlier export, and nothing else.

    `onnx` is one graph with all the tasks or those chosen, which `mh.load` opens without Paddle. `transformers` is
    the encoder, alone or with one task's head. `sentence-transformers` is the encoder with the pooling of a task that
    gives vectors, which need not be named if it is the only one. Without `answers`, a graph gives only raw scores.
    """
    format, int8 = checked("format", format, Format), checked("int8", int8, bool)
    if int8 and format != "onnx":
        raise ConfigError("Only ONNX can be quantized. Drop --int8, or --format.")
    for package in ("onnx", "onnxruntime", "paddle2onnx") if format == "onnx" else ():
        if importlib.util.find_spec(package) is None:
            if package == "paddle2onnx" and sys.version_info >= (3, 13):
                raise ConfigError(
                    "Exporting to ONNX needs paddle2onnx, which has no build for Python 3.13. Export the run with "
                    "Python 3.11 or 3.12. The export then predicts and serves on this Python too."
                )
            raise missing_extra("Exporting to ONNX", package, "onnx")
    path = files.checked_path(checked("The output's path", output, str | Path))
    source = files.checked_path(checked("The model's path", run, str | Path))
    target = _free(path, source)
    model = load_model(run, checkpoint=checkpoint, plugins=plugins)
    network = model.runtime
    if not isinstance(network, Network):
        raise ConfigError(f"{run} is an export already. Give the run that it came from.")
    chosen = {task.name: task for task in model.choose(list(model.tasks) if tasks is None else tasks)}
    if format == "sentence-transformers":
        return _to_transformers(network, _sentence_encoders(network, chosen), target, path)
    if format == "transformers":
        return _to_transformers(network, None if tasks is None else chosen, target, path)

    from multihead.exporting.onnx_folder import add_to_manifest, write_onnx

    warn_of_missing_sources(chosen)
    place = model_path(source, checkpoint)
    answers = checked("answers", answers, bool)
    sets = _dev_sets(place, chosen) if int8 else []
    with atomic_dir(target) as folder:
        runtime, difference = write_onnx(
            folder, network, chosen, partial(_examples, place), int8=int8, answers=answers, samples=_samples(sets)
        )
        dev = _changes(sets, network, runtime) if sets else {}
        origin = provenance(model_in(place) or place)
        if int8:
            origin["scores"] = {name: {key: pair[1] for key, pair in metrics.items()} for name, metrics in dev.items()}
        add_to_manifest(folder, provenance=origin)
        del runtime  # Windows cannot move a file that is open
    return Export(path, tuple(chosen), difference, dev)


def _sentence_encoders(network: Network, tasks: Mapping[str, Task]) -> dict[str, Task]:
    if not (
        found := {name: task for name, task in tasks.items() if hasattr(network.heads[name], "as_sentence_encoder")}
    ):
        raise ConfigError(
            f"None of the tasks {listing(tasks)} gives vectors for search. Train one of the type embedding, or export "
            "the encoder alone with --format transformers."
        )
    return found


def _to_transformers(network: Network, chosen: Mapping[str, Task] | None, target: Path, path: Path) -> Export:
    if chosen and len(chosen) > 1:
        raise ConfigError(f"A transformers model has one head, but the tasks are {listing(chosen)}. Choose one.")
    task = next(iter(chosen.values())) if chosen else None
    if task and (ops := [op.name for op in task.reader.ops if "predict" in op.modes]):
        warn(f"Task {task.name!r} prepares its texts with {listing(ops)}, which transformers will not do for you.")
    if task and WINDOW_OFFSETS in task.reader.outputs_attr:
        warn(
            f"Task {task.name!r} reads long texts in windows, but in transformers it reads only their start, up to "
            f"{task.reader.max_len} tokens. To keep the windows, export to ONNX."
        )
    if task and (loss := task.decoder._warning_with_raw_scores()):
        warn(f"In transformers, task {task.name!r} gives raw logits: {loss}. To keep that, export to ONNX.")
    if task is None and (unread := network.unread_layers):
        warn(
            f"No task reads the shared layers above {unread.start - 1}, so the encoder alone ends in layers that were "
            "not trained with the tasks. To export a task's own layers, name it with --tasks."
        )
    with atomic_dir(target) as folder:
        limit = task.reader.max_len if task else network.backbone.info.max_len
        trainable = write_transformers(folder, network, task.name if task else None, limit)
    if not trainable:
        warn(f"{path} is for prediction only, and must not be trained further. {DO_NOT_TRAIN}")
    return Export(path, tuple(chosen or ()))


def _free(path: Path, run: Path) -> Path:
    """The folder to replace, if nothing of the user's would be lost with it."""
    with writing(path):
        target = path.resolve()
        if target.exists() and not (target.is_dir() and _is_replaceable(target)):
            raise ConfigError(f"{path} is there already, and is not just an earlier export. Choose another output.")
        if target == run.resolve():
            raise ConfigError(f"The output {path} is the model that is being exported. Choose another output.")
        check_unclaimed(target)
        if target == Path.cwd():
            raise ConfigError(f"The output {path} is the working folder, which cannot be replaced. Name one inside it.")
    return target


def _is_replaceable(folder: Path) -> bool:
    names = {file.name for file in folder.iterdir()} - {".DS_Store"}
    if (folder / README).is_file() and (folder / README).read_bytes() == README_TEXT.encode():
        names.remove(README)
    if names >= set(SENTENCE_FILES) and [file.name for file in (folder / SENTENCE_FILES[-1]).glob("*")] == [CONFIG]:
        names -= set(SENTENCE_FILES)
    if names == {CONFIG, WEIGHTS, *TOKENIZER_FILES}:
        try:
            config = json.loads((folder / CONFIG).read_bytes())
            # transformers keeps our mark when it saves a model that it has trained further, and adds its own.
            return config[MARK] == "multihead" and "transformers_version" not in config
        except (ValueError, TypeError, KeyError):
            return False
    return not names or (names == {GRAPH, MANIFEST, *TOKENIZER_FILES} and has_manifest(folder, "onnx"))


def _examples(run: Path, task: Task) -> Sequence[Example]:
    try:
        return run_sets(run, {task.name: task}, "train")[1][0].examples
    except MultiheadError:
        return []


def _dev_sets(run: Path, tasks: Mapping[str, Task]) -> list[LabelledSet]:
    try:
        return run_sets(run, tasks, "dev")[1]
    except MultiheadError as error:
        cause = str(error).splitlines()[0].partition(". ")[0].removesuffix(".")
        warn(f"What int8 costs was not measured ({cause}). Compare the run and the export with `multihead evaluate`.")
        return []


def _samples(sets: Sequence[LabelledSet]) -> list[Tokens]:
    """Some examples from all over each set, in small passes."""
    samples: list[Tokens] = []
    for data in sets:
        examples = data.examples[:: len(data.examples) // _SAMPLE_EXAMPLES + 1]
        passes = split_tokens(data.task.collate(examples, "eval", range(len(examples))).tokens, _SAMPLE_PASS_TOKENS)
        samples += islice(passes, _SAMPLE_PASSES)
    return samples


def _changes(sets: Sequence[LabelledSet], network: Runtime, quantized: Runtime) -> Changes:
    before, after = evaluate(network, sets), evaluate(quantized, sets)
    for name, result in before.items():
        merit = result.task.decoder.merit
        if (loss := merit(result.metrics) - merit(after[name].metrics)) >= _NOTABLE_LOSS:
            warn(f"int8 costs {name!r} {100 * loss:.1f} points on {len(result.judged):,} dev examples.")
    return {
        name: {metric: (value, after[name].metrics[metric]) for metric, value in result.metrics.items()}
        for name, result in before.items()
    }
