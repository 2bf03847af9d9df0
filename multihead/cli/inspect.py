"""`multihead inspect`."""

from typing import Annotated, Any

import typer

from multihead.cli.arguments import AsJson, Config, Overrides, Plugins, open_config, print_json
from multihead.core.errors import ConfigError, listing, unknown

_MODES = ("train", "eval", "predict")


def inspect(
    config: Config,
    overrides: Overrides = None,
    task: Annotated[str | None, typer.Option(metavar="NAME", help="Only this task.")] = None,
    split: Annotated[str | None, typer.Option(help="train (the default), dev or test.")] = None,
    examples: Annotated[int, typer.Option(min=0, metavar="N", help="Examples to show of a set or a batch.")] = 3,
    batches: Annotated[int | None, typer.Option(min=1, metavar="N", help="Show the first N batches.")] = None,
    mode: Annotated[str | None, typer.Option(help="Show batches as train, eval or predict would make them.")] = None,
    epoch: Annotated[int, typer.Option(min=0, metavar="E", help="The epoch to show, counted from 0.")] = 0,
    as_json: AsJson = False,
    plugins: Plugins = None,
) -> None:
    """Show the data as it was understood, or the batches that a run would get."""
    from multihead.cli.inspection.examples import described
    from multihead.config.file import SPLITS

    config_file = open_config(config, overrides, plugins)
    for what, given, known in (("task", task, config_file.tasks), ("split", split, SPLITS), ("mode", mode, _MODES)):
        if given is not None and given not in known:
            raise ConfigError(unknown(what, given, known))
    tasks = list(config_file.tasks) if task is None else [task]
    how: Any = mode
    if as_json and not batches:
        if len(tasks) > 1:
            raise ConfigError(f"--json prints the examples of one task. Choose it with --task: {listing(tasks)}.")
        for example in described(config_file, tasks[0], split or "train", epoch, how):
            print_json(example)
        return

    from multihead.cli.inspection.inspector import Inspector, show_batch
    from multihead.report.terminal import console

    inspector, out = Inspector(config_file, tasks, epoch), console()
    if batches or mode:
        found = inspector.batches(batches or 1, how or ("train" if split in (None, "train") else "eval"), split)
        if as_json:
            for shown in found:
                print_json(shown.to_dict())
            return
        blocks = [block for shown in found for block in show_batch(shown, examples)]
    else:
        blocks = list(inspector.summary(split or "train", examples, out.width))
    for index, block in enumerate(blocks):
        out.line(min(index, 1))
        out.print(block)
