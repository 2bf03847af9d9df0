"""`multihead compare`."""

from pathlib import Path
from typing import Annotated

import typer

from multihead.cli.arguments import AsJson, Config, Overrides, Plugins, open_config, print_json


def compare(
    config: Config,
    overrides: Overrides = None,
    seeds: Annotated[int, typer.Option(min=1, metavar="N", help="How many seeds, from the config's on.")] = 3,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", help="The folder to write. By default the config's output, plus -compare."),
    ] = None,
    # An interrupted run says to add this flag.
    resume: Annotated[bool, typer.Option("--resume", help="Changes nothing: a comparison always resumes.")] = False,
    as_json: AsJson = False,
    plugins: Plugins = None,
) -> None:
    """Train each task alone and all together, and say whether they should share a model."""
    config_file = open_config(config, overrides, plugins)

    from multihead.comparing import report
    from multihead.comparing.run import run_comparison
    from multihead.report.terminal import console, table
    from multihead.runs.layout import REPORT

    comparison = run_comparison(config_file, seeds, output)
    if as_json:
        print_json(comparison.to_dict())
        return
    screen = console()
    for head, rows, note in (
        (report.SCORE_HEAD, report.score_rows(comparison), report.score_note(comparison)),
        (report.COST_HEAD, report.cost_rows(comparison), report.cost_note(comparison)),
    ):
        shown = table(*head)
        for row in rows:
            shown.add_row(*row)
        screen.print(shown)
        screen.print(f"{note}\n", soft_wrap=True)
    for line in [*report.advice(comparison), f"How the tasks' gradients agree: {comparison.folder / REPORT}"]:
        screen.print(line, soft_wrap=True)
