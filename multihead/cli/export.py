"""`multihead export` and `multihead push`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer

from multihead.cli.arguments import AsJson, Checkpoint, Plugins, Tasks, print_json, task_names
from multihead.core.files import checked_path
from multihead.core.printable import printable_line


def export(
    run: Annotated[str, typer.Argument(metavar="RUN", help="A run's folder, or a fine-tuned hub model.")],
    output: Annotated[Path, typer.Option("--output", "-o", metavar="DIR", help="The folder to write.")],
    tasks: Tasks = None,
    int8: Annotated[bool, typer.Option("--int8", help="Quantize, and report the change in each dev score.")] = False,
    format: Annotated[str, typer.Option(help="onnx, transformers or sentence-transformers.")] = "onnx",
    checkpoint: Checkpoint = None,
    as_json: AsJson = False,
    plugins: Plugins = None,
    answers: Annotated[bool, typer.Option(help="Whether the graph also decodes labels, tags and spans.")] = True,
) -> None:
    """Write one ONNX file with every head, or a folder that transformers loads."""
    from multihead.exporting import run as exporting
    from multihead.report.terminal import console, table

    options: dict[str, Any] = {"tasks": task_names(tasks), "int8": int8, "format": format, "checkpoint": checkpoint}
    done = exporting.export(run, output, **options, plugins=plugins or (), answers=answers)
    if as_json:
        print_json(asdict(done) | {"path": str(done.path)})
        return
    megabytes = sum(file.stat().st_size for file in done.path.iterdir()) / 1e6
    print(printable_line(f"Wrote {done.path} ({megabytes:,.1f} MB): {', '.join(done.tasks) or 'the encoder alone'}."))
    if done.difference is not None:
        stage = "Before quantizing, its" if int8 else "Its"
        print(f"{stage} scores were within {done.difference:.1e} of the Paddle model's.")
    if done.dev:
        rows = table("dev score", "float32", "int8", "change")
        for name, metrics in done.dev.items():
            for metric, (before, after) in metrics.items():
                rows.add_row(f"{name} {metric}", f"{before:.4f}", f"{after:.4f}", f"{after - before:+.4f}")
        console().print("", rows)


def push(
    run: Annotated[Path, typer.Argument(metavar="RUN", help="A run's folder, or an ONNX export.")],
    repo: Annotated[str, typer.Argument(metavar="REPO", help="The repository on the hub, as in org/name.")],
    public: Annotated[bool, typer.Option("--public", help="Make a new repository public, and not private.")] = False,
    checkpoint: Checkpoint = None,
) -> None:
    """Upload a model to the Hugging Face hub, with a model card of its tasks and scores."""
    from multihead.exporting import hub

    print(printable_line(f"Uploaded to {hub.push(checked_path(run), repo, checkpoint=checkpoint, public=public)}"))
