"""Rasa's NLU training data in YAML: examples by intent, with their entities marked in the text."""

import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import yaml

from multihead.core.errors import DataError
from multihead.core.records import Record
from multihead.readers.formats.options import ReadOptions

SUFFIXES = (".yml", ".yaml")
# As in [Riga](city), [Rīga](city:Riga), [Riga]{"entity": "city"} and [Riga][{"entity": "city"}, {"entity": "port"}].
_ENTITY = re.compile(r"\[(?P<text>[^\[\]]+)\](?:\((?P<name>[^:)]+)(?::[^)]+)?\)|(?P<json>\{[^}]+\}|\[\s*\{.*?\}\s*\]))")
_COLUMNS = ("text", "intent", "entities")


def has_nlu(path: Path) -> bool:
    """Whether this is a YAML file with the key of Rasa's examples at its top."""
    content = path.read_text("utf-8-sig", "replace") if path.suffix in SUFFIXES and path.is_file() else ""
    return bool(re.search(r"^nlu\s*:", content, re.MULTILINE))


def read_nlu(lines: Iterable[str], name: str, options: ReadOptions) -> Iterator[Record]:
    """The file is walked as nodes, which know their lines, and which leave an intent named `yes` a string."""
    try:
        blocks = _fields(yaml.compose("".join(lines), yaml.BaseLoader), name).get("nlu")
    except (yaml.YAMLError, RecursionError) as error:
        raise DataError(f"{name} is not valid YAML. Mend it: {error}") from None
    if blocks is None:
        raise DataError(f"{name} has no key `nlu`, under which Rasa keeps its examples. Name the file that has it.")
    for block in _items(blocks):
        fields, where = _fields(block, name), f"{name}, line {block.start_mark.line + 1}"
        if not isinstance(intent := fields.get("intent"), yaml.ScalarNode):
            options.notes.add("Rasa's synonyms, regexes and lookup tables are not examples, and were not read", where)
            continue
        examples = fields.get("examples")
        if examples is None or getattr(examples, "style", None) == ">":
            raise DataError(f"{where}: the intent {intent.value!r} needs `examples: |`, and then a line for each.")
        for example, line in _examples(examples, name, options):
            text, spans = _without_marks(example, where := f"{name}, line {line}")
            values = {"text": text, "intent": intent.value, "entities": spans, "label": intent.value, "spans": spans}
            yield Record(values, _COLUMNS, where)


def _fields(node: yaml.Node | None, name: str) -> dict[str, yaml.Node]:
    fields: dict[str, yaml.Node] = {}
    for key, value in node.value if isinstance(node, yaml.MappingNode) else ():
        if key.value in list(fields):
            raise DataError(
                f"{name}, line {key.start_mark.line + 1}: the key {key.value!r} comes twice, so what it first held "
                "would be lost. Remove one, or start a new item with a dash."
            )
        fields[str(key.value)] = value
    return fields


def _items(node: yaml.Node | None) -> list[yaml.Node]:
    return node.value if isinstance(node, yaml.SequenceNode) else []


def _examples(node: yaml.Node | None, name: str, options: ReadOptions) -> Iterator[tuple[str, int]]:
    """Each with its line. They are a block of lines that start with a dash, or a list of mappings with a `text`."""
    if isinstance(node, yaml.ScalarNode):
        for number, line in enumerate(node.value.split("\n"), node.start_mark.line + 1 + (node.style == "|")):
            if line.lstrip().startswith("-"):
                yield line.lstrip()[1:].strip(), number
            elif line.strip():
                options.notes.add("Rasa's examples that have no dash were skipped", f"{name}, line {number}")
    for item in _items(node):
        text, number = _fields(item, name).get("text", item), item.start_mark.line + 1
        if not isinstance(text, yaml.ScalarNode):
            raise DataError(f"{name}, line {number}: this example has no `text`. Give it one.")
        yield text.value.strip(), number


def _without_marks(example: str, where: str) -> tuple[str, list[dict[str, Any]]]:
    text, spans, done = "", [], 0
    for mark in _ENTITY.finditer(example):
        text += example[done : mark.start()]
        labels = [mark["name"]] if mark["name"] else _labels(mark["json"], where)
        spans += [{"start": len(text), "end": len(text) + len(mark["text"]), "label": label} for label in labels]
        text, done = text + mark["text"], mark.end()
    return text + example[done:], spans


def _labels(described: str, where: str) -> list[str]:
    """An entity's role is part of its label, as in `city.departure`."""
    try:
        found = json.loads(described)
        entities = found if isinstance(found, list) else [found]
        return [".".join(filter(None, (entity["entity"], entity.get("role")))) for entity in entities]
    except (ValueError, KeyError, TypeError, RecursionError):
        raise DataError(
            f'{where}: {described:.60} does not describe an entity. Write it as JSON, as in [Riga]{{"entity": "city"}}.'
        ) from None
