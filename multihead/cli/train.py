"""The commands that build a trainer from a config: `plan`, `train` and `benchmark`."""

from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer

from multihead.cli.arguments import AsJson, Config, Nproc, Overrides, Plugins, open_config, print_json, ranks
from multihead.core.machine import Launch

if TYPE_CHECKING:
    from multihead.config.file import ConfigFile
    from multihead.training.loop import Result


def plan(config: Config, overrides: Overrides = None, as_json: AsJson = False, plugins: Plugins = None) -> None:
    """Show each task's steps, and which tasks share a pass. It loads no weights."""
    config_file = open_config(config, overrides, plugins)

    from multihead.report.terminal import console, show_plan
    from multihead.training.from_config import plan_config

    made = plan_config(config_file).plan
    if as_json:
        print_json(made.to_dict())
    else:
        console().print(show_plan(made))


def train(
    config: Config,
    overrides: Overrides = None,
    resume: Annotated[bool, typer.Option("--resume", help="Continue from the newest whole checkpoint.")] = False,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace an earlier run in the output.")] = False,
    nproc: Nproc = None,
    as_json: AsJson = False,
    plugins: Plugins = None,
) -> None:
    """Train a model, and print its dev scores."""
    from multihead.report.terminal import console, show_scores

    config_file = open_config(config, overrides, plugins)
    with ranks(nproc, _devices(config_file)) as world:
        result = run_training(config_file, resume=resume, overwrite=overwrite)
    if not world.is_main:
        return
    if as_json:
        print_json(result.scores)
    elif result.scores:
        console().print(show_scores(result.scores))


def run_training(config_file: "ConfigFile", *, resume: bool = False, overwrite: bool = False) -> "Result":
    from multihead.runs.folder import RunFolder

    if Launch.from_environ().rank == 0:
        RunFolder(config_file.output).check_early(resume=resume, overwrite=overwrite)

    from multihead.training.from_config import train_config

    return train_config(config_file, resume=resume, overwrite=overwrite)


def benchmark(
    config: Config,
    overrides: Overrides = None,
    steps: Annotated[int, typer.Option(help="How many steps to time, after a warm-up.")] = 30,
    nproc: Nproc = None,
    as_json: AsJson = False,
    plugins: Plugins = None,
) -> None:
    """Time training and its data pipeline, and say which is the bottleneck."""
    config_file = open_config(config, overrides, plugins)
    with ranks(nproc, _devices(config_file)) as world:
        from multihead.training import benchmark as timing
        from multihead.training.from_config import start_config, teach_config

        session = start_config(config_file)
        teach_config(config_file, session)
        result = timing.benchmark(session, steps)
    if not world.is_main:
        return
    if as_json:
        print_json(asdict(result))
        return
    remedy = " More num_workers, or cheaper ops, would help." if result.bottleneck == "data" else ""
    where = f"{result.path} path ({result.processes} x {result.device}, {result.precision})"
    print(f"training:       {result.examples_per_second:,.1f} examples/s on the {where}")
    print(f"data pipeline:  {result.pipeline_examples_per_second:,.1f} examples/s on its own")
    print(f"peak memory:    {result.peak_memory_mb:,.0f} MB")
    if result.peak_gpu_memory_mb:
        print(f"on the GPU:     {result.peak_gpu_memory_mb:,.0f} MB")
    waited = f"{result.data_wait_share:.0%} of the time went on waiting for data"
    print(f"The {result.bottleneck} is the bottleneck: {waited}.{remedy}")


def _devices(config_file: "ConfigFile") -> str | list[int]:
    from multihead.config.settings import checked_devices

    return checked_devices(config_file.content.get("devices"))
