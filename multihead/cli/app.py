"""The commands. Each imports what it needs when it runs, so that `--help` answers at once."""

from typing import Annotated

import typer

from multihead import __version__
from multihead.cli import compare, demo, doctor, evaluate, export, inspect, predict, serve, train

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)


def _version(asked: bool) -> None:
    if asked:
        print(__version__)
        raise typer.Exit


@app.callback()
def multihead(
    version: Annotated[bool, typer.Option("--version", callback=_version, is_eager=True, help="Print it.")] = False,
) -> None:
    """Train one text encoder for several tasks, and serve them all from one model."""


app.command()(demo.demo)
app.command()(inspect.inspect)
app.command()(train.plan)
app.command()(train.train)
app.command()(compare.compare)
app.command()(evaluate.evaluate)
app.command()(predict.predict)
app.command()(export.export)
app.command()(serve.serve)
app.command()(train.benchmark)
app.command()(doctor.doctor)
