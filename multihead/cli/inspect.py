"""`multihead inspect`."""

from typing import Annotated, Any

import typer

from multihead.cli.arguments import AsJson, Config, Overrides, Plugins, open_recipe, print_json
from multihead.core.errors import ConfigError, listing, unknown

_MODES = ("train", "eval", "predict")


def inspect(
    config: Config,
    overrides: Overrides = None,
    task: Annotated[str | None, typer.Option(metavar="NAME", help="Only this task.")] = None,
    split: Annotated[str | None, typer.Option(help="train, dev or test.")] = None,
    mode: Annotated[str | None, typer.Option(help="Read the data as train, eval or predict does.")] = None,
    epoch: Annotated[int, typer.Option(min=0, help="The epoch, from 0, whose data and batches to show.")] = 0,
    as_json: AsJson = False,
    plugins: Plugins = None,
) -> None:
    """Show the data as it was understood, or the batches that a run would get."""
    from multihead.cli.inspection.examples import described
    from multihead.training.recipe import SPLITS

    recipe = open_recipe(config, overrides, plugins)
    for what, given, known in (("task", task, recipe.tasks), ("split", split, SPLITS), ("mode", mode, _MODES)):
        if given is not None and given not in known:
            raise ConfigError(unknown(what, given, known))
    tasks = list(recipe.tasks) if task is None else [task]
    how: Any = mode
    if len(tasks) > 1:
        raise ConfigError(f"--json prints the examples of one task. Choose it with --task: {listing(tasks)}.")
    for example in described(recipe, tasks[0], split or "train", epoch, how):
        print_json(example)
