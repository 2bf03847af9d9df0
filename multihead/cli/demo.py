"""`multihead demo`."""

from importlib import resources
from pathlib import Path
from typing import Annotated

import typer

from multihead.cli.arguments import Overrides
from multihead.cli.train import run_training

_REQUESTS = (
    "Book a table for four in Helsinki on Friday at 7:30",
    "Will it rain in Tallinn tomorrow?",
    "Remind me to collect the tickets at 6pm",
)
_REVIEWS = ("Friendly staff and a wonderful view from the terrace.", "Two hours late, and nobody apologised.")


def demo(
    overrides: Overrides = None,
    output: Annotated[Path, typer.Option("--output", "-o", help="The run's folder.")] = Path("runs/demo"),
) -> None:
    """Train three tasks on the built-in data, then print scores and predictions."""
    from multihead.config.file import ConfigFile
    from multihead.config.yaml_text import parse_overrides
    from multihead.inference.loading import load
    from multihead.report.terminal import console, show_scores

    config = Path(str(resources.files("multihead.demo"))) / "config.yaml"
    config_file = ConfigFile(config, {"output": str(output)} | parse_overrides(overrides or ()))
    # The demo may be run again, but it replaces only a run of its own.
    earlier = config_file.output / "config.yaml"
    mark = str(Path("multihead", "demo", "requests.train.jsonl")).encode()
    run_training(config_file, overwrite=earlier.is_file() and mark in earlier.read_bytes())

    model, out = load(config_file.output), console()
    out.print("\nTest scores. The data is small and model-labelled, so they prove nothing about quality.\n")
    out.print(show_scores(model.evaluate(config_file.readers("test"))))
    out.print()
    for text, answer in zip(_REQUESTS, model.predict(_REQUESTS, tasks=["intent", "slots"]), strict=True):
        slots = ", ".join(f"{span['label']} = {span['text']}" for span in answer["slots"]["spans"])
        out.print(f"{text}\n  intent: {answer['intent']['label']}\n  slots: {slots or 'none'}")
    for text, answer in zip(_REVIEWS, model.predict(_REVIEWS, tasks=["sentiment"]), strict=True):
        out.print(f"{text}\n  sentiment: {answer['sentiment']['label']}")
    out.print(
        f'\nTry your own:  echo "a taxi to the station at 9" | multihead predict {config_file.output} -', soft_wrap=True
    )
    out.print(f"See the run:   {config_file.output / 'report.html'}\nIts config:    {config}", soft_wrap=True)
