"""Drafts a config from data files. Each kind of reader says what it could read; this chooses, and gives its reasons."""

import json
import os
import re
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean
from typing import Any

from multihead.config.datasets import DataSet, find_data_sets
from multihead.config.file import SPLITS, ConfigFile
from multihead.config.yaml_text import dump_yaml
from multihead.core.errors import DataError, MultiheadError, listing
from multihead.core.registry import READERS
from multihead.readers.base import suggestions_of
from multihead.readers.formats.sample import MAIN_LABEL_NAMES, Sample, Suggestion
from multihead.text.language import is_plainly_not_english

_ENGLISH = "sentence-transformers/all-MiniLM-L6-v2"
_MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
_LEAST_TO_SPLIT, _FEW_ROWS, _MOST_DEV_ROWS = 20, 300, 5000
_LONG_TEXT, _BATCH_WORDS = 128, 2048


@dataclass
class _Found:
    """A data set, and the tasks in its training data, each with its type."""

    data: DataSet
    sample: Sample
    tasks: list[tuple[str, Suggestion]]
    remarks: list[str] = field(default_factory=list)


def draft_config(paths: Sequence[Path], place: Path) -> str:
    """A config's text, with paths that work from the file `place`. All its data has been read through it."""
    sets, left_out = find_data_sets(paths)
    found = _look_at(sets, left_out, paths)
    foreign = [each.data.name for each in found if _is_foreign(each)]
    if foreign:
        backbone = _line("backbone", _MULTILINGUAL, f"the text of {listing(foreign)} is not English")
    else:
        backbone = _line("backbone", _ENGLISH, "small and fast, for English")
    lines = [
        "# Drafted by `multihead init`. The number of epochs and the learning rate are chosen when the run starts."
    ]
    if left_out:
        lines.append(_comment(f"Files left out: {listing((_relative(path, place) for path in left_out), 5)}."))
    lines += [backbone, "tasks:"]
    names = iter(_task_names(found))
    for each in found:
        _drop_unusable_test(each)
        lines += [f"  {_comment(remark)}" for remark in (*each.remarks, *_unused_columns(each))]
        for kind, task in each.tasks:
            lines.append(f"  {_inline(next(names))}:")
            lines += [f"    {line}" for line in _task_lines(kind, task, each, place)]
    text = "\n".join(lines) + "\n"
    _read_through(text, place)
    return text


def _look_at(sets: Sequence[DataSet], left_out: list[Path], given: Sequence[Path]) -> list[_Found]:
    """The sets that have a task. The files of the others are added to `left_out`, unless the user named them."""
    seen, faults = [], []
    for data in sets:
        remarks = []
        if "train" not in data.files:
            split = "dev" if "dev" in data.files else "test"
            data.files["train"] = data.files.pop(split)
            remarks.append(f"No training file was found, so the {split} file takes its place.")
        try:
            sample = Sample.of_files(data.files["train"])
        except DataError as error:
            if data.named:
                raise
            faults.append(error)
            left_out += data.files["train"]
        else:
            seen.append(_Found(data, sample, _tasks_in(sample), remarks))
    found = [each for each in seen if each.tasks]
    for each in (each for each in seen if not each.tasks):
        if not _join_another(each, found):
            faults.append(_no_task(each))
            if each.data.named:
                raise faults[-1]
            left_out += each.data.files["train"]
    if not found:
        raise faults[0] if faults else DataError(f"There are no data files in {listing(given)}. Name the files.")
    return found


def _tasks_in(sample: Sample) -> list[tuple[str, Suggestion]]:
    offers = [(kind, task) for kind in READERS.built_in_names() for task in suggestions_of(READERS.get(kind), sample)]
    chosen: list[tuple[str, Suggestion]] = []
    for kind, task in sorted(offers, key=lambda offer: -offer[1].fit):
        if not any(column in other.targets for _, other in chosen for column in task.targets):
            chosen.append((kind, task))
    return [offer for offer in offers if offer in chosen]


def _join_another(lone: _Found, found: Sequence[_Found]) -> bool:
    """Files whose rows all have one label, such as those out of scope, belong to the set that has their columns."""
    alike = [each for each in found if each.sample.columns == lone.sample.columns]
    if len(alike) != 1 or not any(len(column.labels) == 1 for column in lone.sample.targets):
        return False
    [host] = alike
    for split in lone.data.files.keys() & host.data.files.keys():
        host.data.files[split] += lone.data.files[split]
    host.sample = Sample.of_files(host.data.files["train"])
    host.tasks = _tasks_in(host.sample)
    host.remarks.append(f"The files of {lone.data.name} have only one label, so they are read with the others.")
    return True


def _no_task(each: _Found) -> DataError:
    sample, where = each.sample, listing(each.data.files["train"], 3)
    if not sample.size:
        return DataError(f"{where} has no records. Check the path.")
    if len(sample.columns) == 1:
        return DataError(
            f"{where} has one column, and so no labels to learn from.\n"
            "Save it as a table with a column `text` and a column `label`, or as JSON lines with those keys."
        )
    return DataError(
        f"No task was recognised in {where}. Its columns are: {listing(f'{key!s:.40}' for key in sample.columns)}. "
        f"Those that look like text: {listing(f'{column.key!s:.40}' for column in sample.texts)}.\n"
        "A task needs one text or two, and labels that differ and repeat. Name those columns `text`, `text_b` and "
        "`label`, or write the config by hand, as docs/config.md shows."
    )


def _is_foreign(each: _Found) -> bool:
    columns = {column for _, task in each.tasks for column in task.texts}
    return is_plainly_not_english(" ".join(words[:200]) for column in columns for words in column.items)


def _drop_unusable_test(each: _Found) -> None:
    """Many public test sets come without their labels."""
    if "test" not in each.data.files:
        return
    try:
        with warnings.catch_warnings(action="ignore"):
            for kind, task in each.tasks:
                train, test = (READERS.get(kind)(each.data.files[split], **task.options) for split in ("train", "test"))
                if all(example.target is None for example in test.read("eval", like=train)):
                    raise DataError("it has no labels.")
    except DataError as error:
        fault = str(error).splitlines()[0].replace(f"{each.data.files.pop('test')[0].parent}{os.sep}", "")
        each.remarks.append(f"The test file is left out: {fault}")


def _unused_columns(each: _Found) -> Iterator[str]:
    used = [column for _, task in each.tasks for column in (*task.texts, *task.targets)]
    others = [column for column in each.sample.fields if column.key in each.sample.columns and column.name != "id"]
    others = [column for column in others if any(value != [] for value in column.filled)]
    if unused := [f"{c.key!s:.40}" for c in others if not any(c.items == column.items for column in used)]:
        yield f"Columns of {each.data.name} that no task reads: {listing(unused, 10)}."


def _task_names(found: Sequence[_Found]) -> list[str]:
    """A task is named after its column. Where that says nothing or is not unique, its data set's name comes in."""
    counts, names = Counter(task.name for each in found for _, task in each.tasks), list[str]()
    for each in found:
        for _, task in each.tasks:
            name = task.name
            if name in ("", "tags", "score", *MAIN_LABEL_NAMES) or counts[name] > 1:
                name = each.data.name if len(each.tasks) == 1 else f"{each.data.name}_{name or task.targets[0].key}"
            name = base = re.sub(r"\W+", "_", name).strip("_") or "task"
            while name in (*names, "id"):
                name = f"{base}_{int(name[len(base) + 1 :] or 1) + 1}"
            names.append(name)
    return names


def _task_lines(kind: str, task: Suggestion, each: _Found, place: Path) -> Iterator[str]:
    files, size = each.data.files, each.sample.size
    yield _line("type", kind, task.about)
    for split in (split for split in SPLITS if split in files):
        paths = [_relative(path, place) for path in files[split]]
        yield _line(split, paths if len(paths) > 1 else paths[0], f"{size:,} records" if split == "train" else "")
    if "dev" not in files and size < _LEAST_TO_SPLIT:
        yield _comment("There are too few records to hold any out. Add more, and then `dev_fraction: 0.2`.")
    elif "dev" not in files:
        share = 0.2 if size < _FEW_ROWS else min(0.1, float(f"{_MOST_DEV_ROWS / size:.1g}"))
        yield _line("dev_fraction", share, f"there is no dev file, so {round(share * size):,} records are held out")
    if any(column in each.sample.spans for column in task.targets):
        words = round(fmean(task.texts[0].lengths))
        if words > _LONG_TEXT:
            yield _line("batch_size", max(1, _BATCH_WORDS // words), f"a text has about {words:,} words")
    for key, value in task.options.items():
        yield _line(key, _relative(value, place) if isinstance(value, Path) else value, task.reasons.get(key, ""))


def _relative(path: Path, place: Path) -> str:
    """The path as seen from the config, or in full if they have no folder in common but the root."""
    whole, home = (Path(os.path.normpath(each.absolute())) for each in (path, place.parent))
    # From a folder that is reached through a link, ".." leads to two places.
    if whole.parts[:2] != home.parts[:2] or (home.resolve() != home and not whole.is_relative_to(home)):
        return whole.as_posix()
    relative = Path(os.path.relpath(whole, home)).as_posix()
    return f"./{relative}" if relative.startswith("~") else relative


def _inline(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_inline, value))}]"
    written = dump_yaml([value]).strip()[1:-1]
    return json.dumps(value) if "\n" in written else written


def _line(key: str, value: Any, reason: str) -> str:
    setting = f"{key}: {_inline(value)}"
    return f"{setting:<24}  {_comment(reason)}" if reason else setting


def _comment(text: str) -> str:
    """Labels and names come from the data, so they may hold anything."""
    return "# " + "".join(character if character.isprintable() else " " for character in text)


def _read_through(text: str, place: Path) -> None:
    """Reads every set as training would, so that its warnings and errors come now."""
    config = ConfigFile(place, text=text)
    for name, task in config.tasks.items():
        try:
            _read_task(config, name)
        except MultiheadError as error:
            raise DataError(
                f"The data looked like a task of type {task['type']}, but does not read as one.\n{error}"
            ) from None


def _read_task(config: ConfigFile, name: str) -> None:
    readers = {split: config.reader(name, split) for split in SPLITS}
    readers["train"].learn(readers["train"].read("train"))
    for reader in filter(None, (readers["dev"], readers["test"])):
        if all(example.target is None for example in reader.read("eval", like=readers["train"])):
            raise DataError(f"{listing(reader.paths)} has no labels. Leave it out.")
