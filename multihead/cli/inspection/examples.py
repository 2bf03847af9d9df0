"""A split's examples as they were understood. This needs neither Paddle nor the backbone."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from multihead.config.file import ConfigFile
from multihead.core.batch import Mode
from multihead.core.errors import ConfigError, DataError, warn
from multihead.core.records import Example
from multihead.core.scheduler import as_schedule
from multihead.inference.evaluation import named_sets
from multihead.readers.base import Reader
from multihead.training.data.sets import Source, TrainingSet
from multihead.training.data.splits import dev_rows_of


def read_split(
    config_file: ConfigFile, task: str, split: str, epoch: int, mode: Mode | None
) -> dict[str, list[Example]]:
    """The split's sets, under `TASK` or `TASK/SET`. Train is the whole file, with what `dev_fraction` holds out."""
    trains = as_schedule(config_file.reader(task, "train"))
    if split == "train":
        return {task: trains.at(epoch).read(mode or "train")} if config_file.tasks[task].get("train") else {}
    first: Reader = trains.at(0)
    if given := config_file.reader(task, split):
        return {name: _read(reader, first, mode) for name, reader in named_sets(task, given).items()}
    if split == "dev" and first.dev_fraction:
        return {task: list(TrainingSet.read(task, Source(first), dev_rows_of(config_file, task)).held_out)}
    return {}


def described(
    config_file: ConfigFile, task: str, split: str, epoch: int, mode: Mode | None
) -> Iterator[dict[str, Any]]:
    """Each example in file order. One of a named set has that name as `set`."""
    sets = read_split(config_file, task, split, epoch, mode)
    if not sets:
        raise no_such_split([task], split)
    reader: Reader = as_schedule(config_file.reader(task, "train")).at(epoch)
    for name, examples in sets.items():
        mark = {} if name == task else {"set": name.partition("/")[2]}
        yield from (reader.describe(example) | mark for example in examples)


def no_such_split(tasks: list[str], split: str) -> ConfigError:
    return ConfigError(
        f"There is no {split} data for {', '.join(tasks)}. Name a file, as tasks.{tasks[0]}.{split}=FILE."
    )


def _read(reader: Reader, like: Reader, mode: Mode | None) -> list[Example]:
    """Test sets are often published without their labels, and are still worth a look."""
    try:
        return reader.read(mode or "eval", like=like)
    except DataError as error:
        with suppress(DataError):
            examples = [] if mode else reader.read("predict", like=like)
            if examples and all(example.target is None for example in examples):
                warn(f"The examples are shown without labels, and cannot be scored. {error}")
                return examples
        raise
