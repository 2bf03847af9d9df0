"""`multihead predict`."""

import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, suppress
from itertools import chain
from pathlib import Path
from typing import Annotated, Any

import typer

from multihead.cli.arguments import Checkpoint, Nproc, Plugins, Run, Tasks, ranks, task_names
from multihead.core.errors import ConfigError, unknown, warn
from multihead.core.files import checked_path

File = Annotated[str, typer.Argument(metavar="FILE", help="The inputs, in any format; - for standard input.")]
Output = Annotated[
    Path | None,
    typer.Option("--output", "-o", help="A .jsonl, .csv, .tsv, .conll or .conllu file. By default JSONL is printed."),
]
Columns = Annotated[
    list[str] | None,
    typer.Option(metavar="KEY=COLUMN", help="The column for any input, as in choices=options; may be repeated."),
]
LabelStudio = Annotated[bool, typer.Option("--label-studio", help="Write Label Studio's tasks, with pre-annotations.")]
LabelingConfig = Annotated[
    Path | None, typer.Option(metavar="XML", help="The Label Studio project's labeling config, to name its controls.")
]
LeastCertainFirst = Annotated[
    bool, typer.Option("--least-certain-first", help="Sort the output, from the least certain answer to the most.")
]


def predict(
    run: Run,
    file: File,
    tasks: Tasks = None,
    output: Output = None,
    top_k: Annotated[int | None, typer.Option(min=1, metavar="K", help="Add the K best answers.")] = None,
    id: Annotated[str | None, typer.Option("--id", metavar="COLUMN", help="A column to carry through as id.")] = None,
    text: Annotated[str | None, typer.Option(metavar="COLUMN", help="The texts: a name, or an index from 0.")] = None,
    text_b: Annotated[str | None, typer.Option(metavar="COLUMN", help="The second texts of pairs.")] = None,
    question: Annotated[str | None, typer.Option(metavar="COLUMN", help="The questions.")] = None,
    context: Annotated[str | None, typer.Option(metavar="COLUMN", help="The questions' contexts.")] = None,
    column: Columns = None,
    header: Annotated[bool | None, typer.Option("--header/--no-header", help="Whether row 1 names columns.")] = None,
    format: Annotated[str | None, typer.Option(help="The input's format, such as lines, csv or jsonl.")] = None,
    encoding: Annotated[str | None, typer.Option(help="The input's encoding, if it is not UTF-8.")] = None,
    delimiter: Annotated[str | None, typer.Option(help="The mark between a table's cells.")] = None,
    quoting: Annotated[bool | None, typer.Option("--quoting/--no-quoting", help="Whether cells are quoted.")] = None,
    batch_size: Annotated[int | None, typer.Option(min=1, metavar="N", help="The most inputs in one pass.")] = None,
    nproc: Nproc = None,
    checkpoint: Checkpoint = None,
    plugins: Plugins = None,
    label_studio: LabelStudio = False,
    labeling_config: LabelingConfig = None,
    least_certain_first: LeastCertainFirst = False,
) -> None:
    """Answer each input of a file, in order, with every task that can use it."""
    from multihead.core.notes import Notes
    from multihead.inference.files import RowReader
    from multihead.inference.label_studio import PreAnnotations, choose_controls, read_controls
    from multihead.inference.loading import load_model
    from multihead.inference.outputs import SortedByCertainty, Writer, open_output
    from multihead.inference.runtime import PREDICT_BATCH_SIZE
    from multihead.readers.formats import describe_source

    named = {"id": id, "text": text, "text_b": text_b, "question": question, "context": context}
    by_key = dict(map(_key_and_column, column or ()))
    columns = {key: _name_or_index(name) for key, name in (named | by_key).items() if name is not None}
    options = {"header": header, "format": format, "encoding": encoding, "delimiter": delimiter, "quoting": quoting}
    if (nproc or 1) > 1 and (path := checked_path(file)).exists() and not (path.is_file() or path.is_dir()):
        raise ConfigError(f"Several processes cannot each read the pipe {file}. Send it to standard input, as -.")
    offered = read_controls(labeling_config) if labeling_config else None
    given = chain([file, *(plugins or ()), *([str(labeling_config)] if labeling_config else ())], _training_files(run))
    with (
        ranks(nproc, share_input=file == "-") as world,
        open_output(output if world.is_main else None, given) as destination,
        ExitStack() as stack,
    ):
        model, notes = load_model(run, checkpoint=checkpoint, plugins=plugins or ()), Notes()
        parsers = {task.name: model.parsers[task.name] for task in model.choose(task_names(tasks))}
        keys = dict.fromkeys([*(c.key for parser in parsers.values() for c in parser.columns), "text", "id"])
        if strays := [key for key in by_key if key not in keys]:
            raise ConfigError(f"--column: {unknown('input', strays[0], keys)}")
        reader = RowReader(parsers, columns, all_needed=tasks is not None)
        if label_studio or labeling_config:
            labels = {name: parser.reader.schema.labels for name, parser in parsers.items()}
            controls = choose_controls({name: model.views[name] for name in parsers}, labels, offered)
            writer: Writer = PreAnnotations(destination.file, controls, checked_path(run).absolute().name)
        else:
            writer = stack.enter_context(closing(destination.writer()))
        writer = SortedByCertainty(writer) if least_certain_first else writer
        if typed := (file == "-" and sys.stdin.isatty()):
            print("Type one input a line, and end with Ctrl-D.", file=sys.stderr)
        with _Progress(on=not typed and (output is not None or not sys.stdout.isatty())) as progress:
            same_words = world.all_gather(writer.same_words)[0]
            batches = reader.batches(file, options, batch_size or PREDICT_BATCH_SIZE, notes)
            # Whoever writes to a pipe may be waiting for the answers so far.
            is_stored = file != "-" and ((path := checked_path(file)).is_file() or path.is_dir())
            found = model.predict_rows(batches, notes, top_k=top_k, same_words=same_words, read_ahead=is_stored)
            for rows, answers in found:
                if world.is_main:
                    writer.write(rows, answers, model.views)
                progress.add(len(rows))
        if world.is_main:
            writer.finish()
    notes.report()
    if not progress.count and not typed:
        warn(f"There are no inputs in {describe_source(file)}.")


def _training_files(run: str) -> Iterator[str]:
    """The files that the tasks in a run's config name, such as their data, if the model is that of a run."""
    from multihead.config.yaml_text import read_config
    from multihead.runs.layout import find_config

    def files(value: Any) -> Iterator[str]:
        if isinstance(value, dict | list):
            for item in value.values() if isinstance(value, dict) else value:
                yield from files(item)
        elif isinstance(value, str) and Path(value).is_absolute() and Path(value).is_file():
            yield value

    with suppress(ConfigError, OSError):
        if config := find_config(checked_path(run)):
            yield from files(read_config(config).get("tasks"))


def _key_and_column(choice: str) -> tuple[str, str]:
    key, _, column = choice.partition("=")
    if not key or not column:
        raise ConfigError(f"--column is {choice!r}. Give an input's key and a column of the file, as in text=body.")
    return key, column


def _name_or_index(column: str) -> str | int:
    return int(column) if column.removeprefix("-").isdecimal() else column


class _Progress:
    """A count on standard error: one line that is rewritten on a terminal, and elsewhere a line now and then."""

    def __init__(self, *, on: bool) -> None:
        self.count = 0
        self._on, self._terminal = on, sys.stderr.isatty()
        self._began = self._shown = time.monotonic()

    def __enter__(self) -> "_Progress":
        return self

    def __exit__(self, *_: object) -> None:
        if self.count:
            self._show("\n")

    def add(self, count: int) -> None:
        self.count += count
        if time.monotonic() - self._shown >= (0.2 if self._terminal else 10):
            self._show("" if self._terminal else "\n")

    def _show(self, end: str) -> None:
        self._shown = time.monotonic()
        seconds = max(self._shown - self._began, 1e-9)
        line = f"Inputs answered: {self.count:,} in {seconds:.1f} s ({self.count / seconds:,.0f} a second)."
        if self._on:
            print(f"\r{line}  " if self._terminal else line, end=end, file=sys.stderr, flush=True)
