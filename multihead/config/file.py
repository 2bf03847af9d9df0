"""A YAML config, checked, and turned into the arguments that a user would give in Python."""

import copy
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

from multihead.config.sections import AdamW
from multihead.config.settings import ALONE, Epochs, RunSettings, TaskSettings, finished_teacher
from multihead.config.yaml_text import overridden, parse_yaml, read_config, resolve_path
from multihead.core.errors import ConfigError, unknown
from multihead.core.files import checked_path
from multihead.core.jsonable import to_jsonable
from multihead.core.options import checked, parameters
from multihead.core.plugins import import_plugins
from multihead.core.registry import HEADS, READERS
from multihead.core.saved import model_in, read_trained
from multihead.core.scheduler import Scheduler, as_schedule, is_schedule
from multihead.inference.loading import load_tasks
from multihead.model.manifest import rebuilding
from multihead.model.task import check_name, teaching_task
from multihead.readers.base import Reader, file_readers, keeping_rejected
from multihead.readers.formats.data_file import DataFile
from multihead.runs.folder import is_run_config
from multihead.runs.layout import check_apart, find_start_model

SPLITS = ("train", "dev", "test")
_TOP_KEYS = ("backbone", "output", "plugins", "num_epochs", "sampling_reference", "tasks")
_TASK_KEYS = ("type", "head", *SPLITS)
_BACKBONE_KEYS = ("name", "revision", "dropout", "type", "layers")
# A section may be given as the value of its main option alone.
_MAIN_OPTIONS = {
    "backbone": "name",
    "mixing": "type",
    "lora": "rank",
    "head": "type",
    "teacher": "model",
    "unlabelled": "path",
}


class ConfigFile:
    """Paths in the file are relative to it; those in `overrides`, to the working folder.

    `text` stands in for a file that is not written yet.
    """

    def __init__(
        self, path: Path, overrides: Mapping[str, Any] | None = None, *, plugins: bool = True, text: str | None = None
    ) -> None:
        self.path = path
        self.content: dict[str, Any] = read_config(path) if text is None else parse_yaml(text, str(path))
        if "defaults" not in self.content and is_run_config(path):
            self.content["defaults"] = 1  # the first release wrote it, before there was a choice
        # By task, the records that `dev_fraction` must hold out, where another run has settled that.
        self.dev_rows: Mapping[str, Sequence[int]] = {}
        # By task with no `train`, the options that its head takes from its teacher's.
        self._teachers_heads: dict[str, dict[str, Any]] = {}
        self._overridden = list(overrides or ())
        for key, value in (overrides or {}).items():
            keys = key.split(".")
            self.content = overridden(_spelled_out(self.content, keys), keys, value)
        if self.content.get("start_from") and "start_from" in self._overridden:
            self._unname_backbone()
        if plugins:
            self._import_plugins()
            self._check()

    @property
    def tasks(self) -> dict[str, dict[str, Any]]:
        return dict(self.content["tasks"])

    @property
    def output(self) -> Path:
        """By default a folder under `runs` that is named after the config."""
        given = self.content.get("output")
        return Path("runs", self.path.stem) if given is None else checked_path(self._resolve("output", given))

    def folder_for(self, command: str, given: str | os.PathLike[str] | None) -> Path:
        """Where a command that makes many runs keeps them: by default beside `output`, and never in its place."""
        own = self.output.resolve()
        folder = own.parent / f"{own.name}-{command}" if given is None else checked_path(given).resolve()
        if folder == own:
            raise ConfigError(
                f"{folder} is the config's own output, which is kept for `train`. Choose another with -o."
            )
        return folder

    @property
    def start_from(self) -> Path | None:
        given = self.content.get("start_from")
        return None if given is None else checked_path(self._resolve("start_from", given))

    def reader(self, task: str, split: str) -> Any:
        """For train, a reader or a `Scheduler` of them; for dev and test, a reader, a dict by name, or None.

        A task that learns from its teacher alone has a training reader with no source.
        """
        if task not in self.tasks:
            raise ConfigError(unknown("task", task, self.tasks))
        config, key = self.tasks[task], f"tasks.{task}.{split}"
        given, ops = config.get(split), config.get("ops")
        if split == "train" and given is None:
            cls = READERS.get(config["type"])
            return cls(None, **self._reader_options(task, key, ops, {}))
        if split == "train":
            files, chains = as_schedule(given), as_schedule(ops)
            epochs = sorted({*files.values, *chains.values})
            keys = {epoch: f"{key}.{epoch}" if is_schedule(given) else key for epoch in files.values}
            readers = {
                epoch: self._reader(task, Scheduler(keys).at(epoch), files.at(epoch), chains.at(epoch))
                for epoch in epochs
            }
            return Scheduler(readers) if len(readers) > 1 else readers[0]
        ops = as_schedule(ops).at(0)
        if isinstance(given, Mapping) and "path" not in given:
            return {str(name): self._reader(task, f"{key}.{name}", data, ops) for name, data in given.items() if data}
        return None if given is None else self._reader(task, key, given, ops)

    def readers(self, split: str) -> dict[str, Any]:
        """The readers of every task that has this split."""
        return {task: reader for task in self.tasks if (reader := self.reader(task, split))}

    @property
    def run_options(self) -> dict[str, Any]:
        """The keyword arguments of a `MultiHeadTrainer`."""
        named = {key: self.content[key] for key in ("num_epochs", "sampling_reference") if key in self.content}
        located = {"start_from": self.start_from, "unlabelled": self._unlabelled("", self.content)}
        return _options_for(RunSettings, self.content) | named | located

    def task_options(self, task: str) -> dict[str, Any]:
        """The keyword arguments of a task's `Trainer`."""
        config, key = self.tasks[task], f"tasks.{task}."
        options = _options_for(TaskSettings, config)
        if isinstance(kind := config.get("type"), str) and kind in READERS:
            # A user's reader may have had an option of one of these names before a task could have a teacher.
            taken = {"teacher", "unlabelled"} & parameters(READERS.get(kind)).keys()
            options = {name: value for name, value in options.items() if name not in taken}
        return options | {
            "teacher": self._teacher(key, options.get("teacher")),
            "unlabelled": self._unlabelled(key, options),
        }

    def backbone_options(self) -> dict[str, Any]:
        """The arguments of `backbones.load`."""
        options = backbone_arguments(self.content.get("backbone"))
        if self.content.get("start_from") is None:
            return options | {"name": self._folder_or_hub_name("backbone.name", options.get("name"))}
        if options.get("name") is not None:
            raise ConfigError("start_from brings that run's own backbone. Name one or the other.")
        return options | {"name": self.start_from}

    def heads(self) -> dict[str, Any]:
        """Each task's new head, or None where it takes another task's or a saved one. This alone needs Paddle."""
        saved = _saved_heads(self.start_from) if self.start_from else {}
        return {name: self._head(name, saved.get(name)) for name in self.tasks}

    def with_content(self, content: Mapping[str, Any]) -> Self:
        """Another config, whose paths are found as this one's are."""
        other = copy.copy(self)
        other.content = dict(content)
        return other

    def _check(self) -> None:
        """Reports all the faults that can be seen without the data, each with its place."""
        problems: list[str] = []
        config, tasks = self.content, self.content.get("tasks")
        known = [*_TOP_KEYS, *parameters(RunSettings)]
        astray = [key for key in config if key in parameters(TaskSettings) and key not in known]
        problems += [f"{key} is set for each task. Move it to tasks.NAME.{key}." for key in astray]
        rates = [key for key in config if key in parameters(AdamW) and key not in known]
        problems += [f"{key} is an option of the optimizer. Move it to optimizer.{key}." for key in rates]
        problems += _unknown_keys([key for key in config if key not in (*astray, *rates)], known, "")
        for key, value in _options_for(RunSettings, config).items():
            with _collecting(problems, ""):
                RunSettings(**{key: value})
        with _collecting(problems, ""):
            checked("num_epochs", config.get("num_epochs", "auto"), Epochs)
        with _collecting(problems, "backbone"):
            self.backbone_options()
        with _collecting(problems, ""):
            self._unlabelled("", config)
        with _collecting(problems, "output"):
            if isinstance(config.get("start_from"), str) and self.start_from:
                check_apart(self.output, model_in(self.start_from))
        if not isinstance(tasks, dict) or not tasks:
            problems.append("tasks: there are none. Add a mapping from each task's name to its `type` and `train`.")
        else:
            for name, task in tasks.items():
                with _collecting(problems, f"tasks.{name}"):
                    problems += self._check_task(name, task)
            if (reference := config.get("sampling_reference")) is not None and reference not in list(tasks):
                problems.append(unknown("sampling_reference", reference, tasks))
        if problems:
            raise self._refusal(problems)

    def _refusal(self, problems: list[str]) -> ConfigError:
        return ConfigError(f"{self.path}:" + "".join(f"\n  {problem}" for problem in problems))

    def _check_task(self, name: str, task: Any) -> list[str]:
        check_name(name)
        is_mapping = isinstance(task, dict)
        if teacher := is_mapping and finished_teacher(TaskSettings(teacher=self.task_options(name)["teacher"])):
            taught_by = teaching_task(load_tasks(teacher.model), teacher.task, name)
            inherited = {"type": READERS.name_of(type(taught_by.reader))}
            if task.get("train") is None and task.get("type") in (None, inherited["type"]):
                inherited |= to_jsonable(taught_by.reader_options_for_student(self.content.get("max_len")))
                self._teachers_heads[name] = {"type": taught_by.head_type, **taught_by.head_options_for_student()}
            task = self.content["tasks"][name] = inherited | task | {"type": task.get("type") or inherited["type"]}
        if not isinstance(task, dict) or task.get("type") is None:
            raise ConfigError(f"Give the task a `type`, one of: {', '.join(READERS.names())}.")
        known = [*_TASK_KEYS, *parameters(TaskSettings), *list(parameters(READERS.get(task["type"])))[1:]]
        problems = _unknown_keys(task, known, f"tasks.{name}: ")
        with _collecting(problems, f"tasks.{name}"):
            TaskSettings(**self.task_options(name))
            if task.get("train") is None and not teacher:
                raise ConfigError("Give the task its training data, as `train`.")
            for split in SPLITS:
                self.reader(name, split)
        return problems

    def _reader(self, task: str, key: str, given: Any, ops: Any) -> Reader:
        """`given` is a path, a mapping with a `path` and reader options for that alone, or a list of either."""
        cls = READERS.get(self.tasks[task]["type"])
        entry = {str(k): v for k, v in given.items()} if isinstance(given, Mapping) else {"path": given}
        paths, paths_key = entry.pop("path", None), f"{key}.path" if isinstance(given, Mapping) else key
        options = self._reader_options(task, key, ops, entry)
        if isinstance(paths, list):
            reader = cls([self._file(f"{paths_key}.{index}", file) for index, file in enumerate(paths)], **options)
            file_readers(reader)
        else:
            reader = cls(self._resolve(paths_key, paths), **options)
        return keeping_rejected(reader) if self.content.get("defaults") == 1 else reader

    def _reader_options(self, task: str, key: str, ops: Any, entry: Mapping[str, Any]) -> dict[str, Any]:
        config = self.tasks[task]
        options = _options_for(READERS.get(config["type"]), config) | ({"ops": ops or ()} if "ops" in config else {})
        options |= entry
        if isinstance(options.get("labels"), str):
            options["labels"] = self._resolve(
                f"{key}.labels" if "labels" in entry else f"tasks.{task}.labels", options["labels"]
            )
        return options

    def _teacher(self, prefix: str, given: Any) -> Any:
        """The option, with the folders that it names made absolute."""
        key = f"{prefix}teacher"
        if isinstance(given, str) and given != ALONE:
            return self._folder_or_hub_name(key, given)
        if not isinstance(given, Mapping):
            return given
        teacher = dict(given)
        if isinstance(teacher.get("model"), str):
            teacher["model"] = self._folder_or_hub_name(f"{key}.model", teacher["model"])
        if teacher.get("backbone") is not None:
            options = backbone_arguments(teacher["backbone"])
            teacher["backbone"] = options | {"name": self._folder_or_hub_name(f"{key}.backbone", options.get("name"))}
        return teacher

    def _unlabelled(self, prefix: str, config: Mapping[str, Any]) -> Any:
        """A path, a mapping with a `path` and its options, or a list of either."""

        def located(key: str, given: Any) -> Any:
            if isinstance(given, list):
                return [located(f"{key}.{index}", file) for index, file in enumerate(given)]
            if isinstance(given, Mapping):
                return {**given, "path": self._resolve(f"{key}.path", given.get("path"))}
            return Path(self._resolve(key, given))

        given = config.get("unlabelled")
        return given if given is None or given is False else located(f"{prefix}unlabelled", given)

    def _folder_or_hub_name(self, key: str, name: Any) -> str:
        if not isinstance(name, str):
            raise ConfigError("Name a Hugging Face model or a folder, such as sentence-transformers/all-MiniLM-L6-v2.")
        folder = self._resolve(key, name)
        return folder if checked_path(folder).is_dir() or name.startswith((".", "~", "$")) else name

    def _file(self, key: str, given: Any) -> str | DataFile:
        if not isinstance(given, Mapping):
            return self._resolve(key, given)
        options = {str(name): value for name, value in given.items() if name != "path"}
        if isinstance(options.get("labels"), str):
            options["labels"] = self._resolve(f"{key}.labels", options["labels"])
        return DataFile(self._resolve(f"{key}.path", given.get("path")), **options)

    def _head(self, name: str, saved: Mapping[str, Any] | None) -> Any:
        """`saved` is the head of the task that this one goes on from, whose options are the defaults."""
        task, problems = self.tasks[name], list[str]()
        options = {"type": task["head"]} if isinstance(task.get("head"), str) else task.get("head") or {}
        if (task.get("reuse_head_with") or saved) and not options:
            return None
        saved = saved or self._teachers_heads.get(name)
        with _collecting(problems, f"tasks.{name}.head"):
            options = dict(checked("head", options, dict[str, Any]))
            if saved and options.setdefault("type", saved["type"]) == saved["type"]:
                options = {**saved, **options}
            return HEADS.get(options.pop("type", task["type"]))(**options)
        raise self._refusal(problems)

    def _unname_backbone(self) -> None:
        """An override's `start_from` takes the place of the file's backbone, all but its dropout."""
        if not any(key in ("backbone", "backbone.name") for key in self._overridden):
            given = self.content.get("backbone")
            self.content["backbone"] = {"dropout": given.get("dropout")} if isinstance(given, Mapping) else None

    def _import_plugins(self) -> None:
        given = self.content.get("plugins") or []
        for name in checked("plugins", [given] if isinstance(given, str) else given, list[str]):
            file = self._resolve("plugins", name if name.endswith(".py") else f"{name}.py")
            import_plugins([file if name.endswith(".py") or Path(file).is_file() else name])

    def _resolve(self, key: str, path: Any) -> str:
        if not isinstance(path, str) or not path:
            raise ConfigError(f"{key} is {path!r:.60}. Give a path.")
        typed = any(f"{key}.".startswith(f"{other}.") or other.startswith(f"{key}.") for other in self._overridden)
        beside = resolve_path(path, self.path.parent)
        if not typed:
            return beside
        here = resolve_path(path, Path())
        return beside if key != "output" and not checked_path(here).exists() and Path(beside).exists() else here


def backbone_arguments(given: Any) -> dict[str, Any]:
    """Those of `backbones.load`, out of a name or a mapping."""
    options = dict(given) if isinstance(given, Mapping) else {"name": given}
    if problems := _unknown_keys(options, _BACKBONE_KEYS, ""):
        raise ConfigError("\n".join(problems))
    return options


def _saved_heads(run: Path) -> dict[str, dict[str, Any]]:
    """By task, as a config gives them."""
    folder = find_start_model(run)
    manifest = read_trained(folder)
    with rebuilding(folder, manifest):
        return {name: {"type": t["head"]["type"], **t["head"]["options"]} for name, t in manifest["tasks"].items()}


def _spelled_out(config: dict[str, Any], keys: list[str]) -> Any:
    """The config with the sections that the keys lead into as mappings, so that each keeps its main option."""
    given: Any = config
    for depth, key in enumerate(keys[:-1]):
        given = given.get(key) if isinstance(given, dict) else None
        is_task = depth == 1 and keys[0] == "tasks"
        if key in _MAIN_OPTIONS and not is_task and type(given) in (str, int):
            spelled = {} if (key, given) == ("teacher", ALONE) else {_MAIN_OPTIONS[key]: given}
            return overridden(config, keys[: depth + 1], spelled)
    return config


def _options_for(cls: type, config: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in config.items() if key in parameters(cls) and key != "source"}


def _unknown_keys(keys: Iterable[Any], known: Any, place: str) -> list[str]:
    return [place + unknown("key", key, known) for key in keys if key not in known]


@contextmanager
def _collecting(problems: list[str], place: str) -> Iterator[None]:
    try:
        yield
    except ConfigError as error:
        lines = str(error).replace("RunSettings's ", "").replace("TaskSettings's ", "").splitlines()
        problems += [f"{place}: {line}" if place else line for line in lines]
