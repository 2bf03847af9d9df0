"""A config with its readers bound as in training, which the summary and the batches need."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import islice

from rich.console import RenderableType
from rich.text import Text

from multihead.cli.inspection.batches import Shown, scoring_batches, training_batches
from multihead.cli.inspection.examples import no_such_split, read_split
from multihead.cli.inspection.layout import visible
from multihead.cli.inspection.summary import show_example, show_labels, show_sizes
from multihead.config.file import SPLITS, ConfigFile
from multihead.core.batch import Mode
from multihead.core.errors import ConfigError
from multihead.core.notes import Notes
from multihead.core.records import Example
from multihead.core.registry import READERS
from multihead.inference.evaluation import LabelledSet
from multihead.training.data.sampling import BatchSampler
from multihead.training.from_config import plan_config
from multihead.training.validation import dev_sets

_USUAL_SPLITS = {"train": ("train",), "eval": ("dev", "test", "train"), "predict": ("test", "dev", "train")}


class Inspector:
    def __init__(self, config_file: ConfigFile, tasks: list[str], epoch: int) -> None:
        self._config_file, self._run, self._epoch = config_file, plan_config(config_file), epoch
        self._tasks = {name: self._run.tasks[name] for name in tasks}
        if epoch >= (epochs := len(self._run.plan.epoch_ends)):
            raise ConfigError(f"--epoch is {epoch}, but epochs count from 0 and the run's last is {epochs - 1}.")

    def summary(self, split: str, examples: int, width: int) -> Iterator[RenderableType]:
        """Each task's sets side by side, and then some examples of one split."""
        found = {name: {one: self._sets(name, one, None) for one in SPLITS} for name in self._tasks}
        if not any(splits[split] for splits in found.values()):
            raise no_such_split(list(self._tasks), split)
        for name, splits in found.items():
            reader, notes = self._tasks[name].data.at(self._epoch).reader, Notes()
            sets = {key: own for one in splits.values() for key, own in one.items()}
            for key in list(sets)[1:]:
                reader.check(sets[key], notes)
            notes.report()
            yield Text(f"{visible(name)} ({READERS.name_of(type(reader))})", "bold")
            yield show_sizes(reader, sets)
            yield from show_labels(reader, sets)
            for own in splits[split].values():
                yield from (show_example(reader, example, width) for example in _spread(own, examples))

    def batches(self, count: int, mode: Mode, split: str | None) -> Iterator[Shown]:
        """The first `count` of the epoch in training, and otherwise the first `count` of each set."""
        if mode == "train":
            if split not in (None, "train"):
                raise ConfigError(f"Nothing trains on the {split} split. Choose --mode eval or --mode predict.")
            sampler = BatchSampler(self._run.tasks, self._run.settings.seed)
            streams = [training_batches(sampler, self._run.plan, self._tasks, self._epoch)]
        else:
            streams = [one for name in self._tasks for one in self._scoring(name, mode, split)]
        if not streams:
            raise no_such_split(list(self._tasks), str(split))
        return (part for stream in streams for parts in islice(stream, count) for part in parts)

    def _scoring(self, name: str, mode: Mode, split: str | None) -> list[Iterator[list[Shown]]]:
        task = self._tasks[name]
        for one in [split] if split else _USUAL_SPLITS[mode]:
            if sets := self._scored(name) if (one, mode) == ("dev", "eval") else self._sets(name, one, mode):
                return [scoring_batches(task, key, own, mode) for key, own in sets.items()]
        return []

    def _scored(self, name: str) -> dict[str, Sequence[Example]]:
        """A task's dev sets as training scores them, which `evaluation.max_steps` may make a sample."""
        return {"dev" + one.name.removeprefix(name): one.examples for one in self._dev if one.task.name == name}

    @cached_property
    def _dev(self) -> list[LabelledSet]:
        return dev_sets(self._run.tasks, self._config_file.readers("dev"), self._run.settings)

    def _sets(self, name: str, split: str, mode: Mode | None) -> dict[str, Sequence[Example]]:
        """A split's sets, under `SPLIT` or `SPLIT/SET`."""
        if split == "train" and mode is None:
            return {split: self._tasks[name].data.at(self._epoch).examples}
        sets = read_split(self._config_file, name, split, self._epoch, mode)
        return {split + key.removeprefix(name): own for key, own in sets.items()}


def _spread(examples: Sequence[Example], count: int) -> Sequence[Example]:
    """Evenly through the file, whose first rows may all have one label."""
    count = min(count, len(examples))
    return [examples[index * len(examples) // count] for index in range(count)]
