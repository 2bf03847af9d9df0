"""Cross-validation: configs that each hold out another part of the training data."""

from multihead.config.file import ConfigFile
from multihead.core.errors import ConfigError
from multihead.core.machine import Launch
from multihead.core.scheduler import as_schedule
from multihead.training.data.sets import Source
from multihead.training.data.stratify import choose_folds


def for_trials(config: ConfigFile, command: str) -> ConfigFile:
    """The config as many short runs need it: quiet, with no hooks, and with no way to reach the test data."""
    if Launch.from_environ().size > 1:
        raise ConfigError(f"{command} runs in one process. Start it without a launcher.")
    return without_test(config.with_content(config.content | {"progress": False, "hooks": ()}))


def without_test(config: ConfigFile) -> ConfigFile:
    tasks = {name: task | {"test": None} for name, task in config.tasks.items()}
    return config.with_content(config.content | {"tasks": tasks})


def fold_configs(config: ConfigFile, count: int) -> list[ConfigFile]:
    """In each, a fold of every task's training data takes the place of its dev set."""
    labelled = [name for name, task in config.tasks.items() if task.get("train")]
    folded = {name: config.tasks[name] | {"dev": None, "dev_fraction": 1 / count} for name in labelled}
    config = config.with_content(config.content | {"tasks": config.tasks | folded})
    sources = {name: Source(as_schedule(config.reader(name, "train")).at(0)) for name in labelled}
    configs = []
    for dev_rows in choose_folds(sources, int(config.content.get("seed", 0)), count):
        if small := [name for name, rows in dev_rows.items() if not rows]:
            raise ConfigError(f"Task {small[0]!r} has too few distinct texts for {count} folds. Lower --folds.")
        configs.append(config.with_content(config.content))
        configs[-1].dev_rows = dev_rows
    return configs
