"""The commands. Each imports what it needs when it runs, so that `--help` answers at once."""

from typing import Annotated

import typer

from multihead import __version__
from multihead.cli import compare, demo, diff, doctor, evaluate, export, improve, init, inspect, predict, serve, train

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)


def _version(asked: bool) -> None:
    if asked:
        print(__version__)
        raise typer.Exit


@app.callback()
def multihead(
    version: Annotated[
        bool, typer.Option("--version", callback=_version, is_eager=True, help="Print the version and exit.")
    ] = False,
) -> None:
    """Train one text encoder for several tasks, and serve them all from one model."""


# The list of commands cuts a description that is longer than its line, so those have a short one too.
app.command(short_help="Train and try three tasks on the built-in data.")(demo.demo)
app.command(short_help="Draft a config from data files.")(init.init)
app.command(short_help="Show the data as it was understood, or its batches.")(inspect.inspect)
app.command(short_help="Show each task's steps, and which tasks share a pass.")(train.plan)
app.command()(train.train)
app.command(short_help="Find out whether the tasks should share a model.")(compare.compare)
app.command(short_help="Find the training labels that are likely wrong.")(improve.audit)
app.command(short_help="Search for better settings on dev.")(improve.tune)
app.command()(evaluate.evaluate)
app.command(short_help="Show what changed between two models.")(diff.diff)
app.command(short_help="Answer each input of a file.")(predict.predict)
app.command(short_help="Write a model for ONNX or for transformers.")(export.export)
app.command(short_help="Upload a model to the Hugging Face hub.")(export.push)
app.command()(serve.serve)
app.command(short_help="Time training and its data pipeline.")(train.benchmark)
app.command(short_help="Check the installation, the device and the fast path.")(doctor.doctor)
