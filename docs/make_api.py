"""Writes api.md from the docstrings of the public names. `make docs` runs it.

Signatures are read from the live objects, because a class's options include those that it passes to its bases.
"""

import inspect
import re
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from types import ModuleType
from typing import Any

import multihead as mh
from multihead.core.options import Configurable, parameters
from tests.test_public_names import BASES, GIVEN, SECTIONS, SHARED_BASES, found, members

PAGE = Path(__file__).with_name("api.md")
INTRODUCTION = """\
# API reference

This page lists every public class and function, after `import multihead as mh`. For examples and the meaning of each
option, see [Training](training.md), [Predicting](predicting.md) and [Parts of your own](plugins.md).

<!-- `make docs` writes this page from the docstrings. Edit those, not this. -->"""


@dataclass(frozen=True)
class Entry:
    """A public class or function. Of most built-in subclasses only the options are public, and no `members`."""

    name: str
    value: Any
    members: tuple[str, ...] = ()

    @property
    def methods(self) -> dict[str, Any]:
        """With the properties."""
        values = {name: getattr(self.value, name, None) for name in self.members}
        return {name: value for name, value in values.items() if inspect.isroutine(value) or is_property(value)}


def is_property(value: Any) -> bool:
    return isinstance(value, property | cached_property)


def entry(name: str, value: Any) -> Entry:
    if not inspect.isclass(value):
        return Entry(name, value)
    if any(base in value.__mro__[1:] for base in found(BASES)):
        return Entry(name, value, SHARED_BASES.get(value.__name__, ()))
    return Entry(name, value, tuple(sorted(re.match(r"\.(\w+)", line)[1] for line in members("", value))))


def modules(name: str, module: ModuleType) -> Iterator[tuple[str, list[Entry]]]:
    exported = {f"{name}.{key}": getattr(module, key) for key in module.__all__}
    yield f"`{name}`", [entry(path, value) for path, value in exported.items() if not inspect.ismodule(value)]
    for path, value in exported.items():
        if inspect.ismodule(value):
            yield from modules(path, value)


def sections() -> dict[str, list[Entry]]:
    return dict(modules("mh", mh)) | {
        "Options that you give as a dict": [Entry(cls.__name__, cls) for cls in found(SECTIONS)],
        "Objects that the library gives you": [entry(cls.__name__, cls) for cls in found(GIVEN)],
    }


def docstring(value: Any) -> str:
    """A method may inherit its docstring. A class may not, and the one that `dataclass` makes up does not count."""
    if not inspect.isclass(value):
        return inspect.getdoc(value) or ""
    text = inspect.cleandoc(value.__doc__ or "")
    return "" if text.startswith(f"{value.__name__}(") else text


def undocumented() -> list[str]:
    values = {}
    for entries in sections().values():
        for item in entries:
            values |= {item.name: item.value} | {f"{item.name}.{name}": value for name, value in item.methods.items()}
    return [name for name, value in values.items() if not docstring(value)]


def signature(value: Any) -> str:
    """The arguments and their defaults, without annotations."""
    arguments = inspect.signature(value).parameters
    if inspect.isclass(value) and issubclass(value, Configurable):
        by_position = {name: arg for name, arg in arguments.items() if arg.kind is arg.POSITIONAL_OR_KEYWORD}
        by_name = {name: arg.replace(kind=arg.KEYWORD_ONLY) for name, arg in parameters(value).items()}
        arguments = by_position | {name: arg for name, arg in by_name.items() if name not in by_position}
    bare = [arg.replace(annotation=arg.empty) for name, arg in arguments.items() if name != "self"]
    return str(inspect.Signature(bare))


def describe(item: Entry) -> Iterator[str]:
    yield f"### `{item.name}`"
    is_error = inspect.isclass(item.value) and issubclass(item.value, Exception)
    if not is_error and item.value not in found(GIVEN):
        yield f"```py\n{textwrap.fill(item.name + signature(item.value), 100, subsequent_indent='    ')}\n```"
    yield docstring(item.value)
    if attributes := [f"`{name}`" for name in item.members if name not in item.methods]:
        yield textwrap.fill(f"Attributes: {', '.join(attributes)}.", 120)
    for name, method in item.methods.items():
        call = name if is_property(method) else name + signature(method)
        yield f"- **`{call}`**\n\n{textwrap.indent(docstring(method), '  ')}"


def link(name: str) -> str:
    return f"[{name.rpartition('.')[2]}](#{name.lower().replace('.', '')})"


def page() -> str:
    contents, paragraphs, first_names = ["| section | names |", "|---|---|"], [], {}
    for title, entries in sections().items():
        contents.append(f"| {title} | {', '.join(link(item.name) for item in entries)} |")
        paragraphs.append(f"## {title}")
        for item in entries:
            first_name = first_names.setdefault(item.value, item.name)
            alias = [f"### `{item.name}`", f"The same as `{first_name}`."]
            paragraphs += describe(item) if first_name == item.name else alias
    return "\n\n".join([INTRODUCTION, "\n".join(contents), *paragraphs]) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
