"""Python's regular expressions, with a limit on their time and on the text that they make.

A pattern may come from a stranger's model, and `re` cannot be interrupted. The package `regex` can, but it reads some
patterns otherwise: its `\\w` takes in combining marks, for one. So `re` parses the pattern, and `regex` gets it in a
spelling that has one meaning.
"""

import re
from re import _parser  # type: ignore[attr-defined]
from typing import Any

import regex

_SECONDS, _SECONDS_PER_CHARACTER = 2.0, 2e-5
_MOST_CHARACTERS = 10_000_000
# `regex` unrolls a repeat up to its least count.
_MOST_COPIES = 10_000

_CLASSES = {"DIGIT": r"\p{Nd}", "SPACE": r"\p{White_Space}\x1c-\x1f", "WORD": r"\p{L}\p{N}_"}
_ASCII_CLASSES = {"DIGIT": "0-9", "SPACE": r"\t-\r\x20", "WORD": "0-9A-Za-z_"}
_GREED = {"MAX_REPEAT": "", "MIN_REPEAT": "?", "POSSESSIVE_REPEAT": "+"}


class Substitution:
    """`re.sub` with a pattern and a replacement. Raises what `re` does if they are malformed."""

    def __init__(self, pattern: str, replacement: str) -> None:
        _parser.parse_template(replacement, re.compile(pattern))
        tree = _parser.parse(pattern)
        self._names = {number: name for name, number in tree.state.groupdict.items()}
        self._copies = 0
        self._pattern = regex.compile(self._scoped(tree, tree.state.flags, 1), regex.V1)
        self._replacement = replacement

    def __call__(self, text: str) -> str:
        size, seconds = len(text), _SECONDS + _SECONDS_PER_CHARACTER * len(text)

        def replaced(match: regex.Match[str]) -> str:
            nonlocal size
            new = match.expand(self._replacement) if "\\" in self._replacement else self._replacement
            size += len(new) - len(match[0])
            if size > max(_MOST_CHARACTERS, len(text)):
                raise ValueError(f"its result would have over {_MOST_CHARACTERS:,} characters")
            return new

        try:
            return self._pattern.sub(replaced, text, timeout=seconds)
        except TimeoutError:
            raise TimeoutError(f"its pattern backtracks too much, and was stopped after {seconds:.0f} s") from None

    def _scoped(self, items: Any, flags: int, copies: int) -> str:
        return f"(?{'i-f' if flags & re.IGNORECASE else '-i'}:{self._spelled(items, flags, copies)})"

    def _spelled(self, items: Any, flags: int, copies: int) -> str:
        """`copies` is how often the repeats around these items unroll them."""
        self._copies += (copies - 1) * max(len(items), 1)
        if self._copies > _MOST_COPIES:
            raise re.error(f"its counted repeats come to more than {_MOST_COPIES:,}")
        return "".join(self._item(kind.name, value, flags, copies) for kind, value in items)

    def _item(self, kind: str, value: Any, flags: int, copies: int) -> str:
        def inner(items: Any, times: int = 1) -> str:
            return self._spelled(items or (), flags, copies * times)

        match kind:
            case "LITERAL":
                return rf"\U{value:08x}"
            case "NOT_LITERAL":
                return rf"[^\U{value:08x}]"
            case "RANGE":
                return r"\U{:08x}-\U{:08x}".format(*value)
            case "NEGATE":
                return "^"
            case "CATEGORY":
                return _category(value.name, flags)
            case "IN":
                return f"[{inner(value)}]"
            case "ANY":
                return "(?s:.)" if flags & re.DOTALL else r"[^\n]"
            case "AT":
                return _anchor(value.name, flags)
            case "BRANCH":
                return f"(?:{'|'.join(map(inner, value[1]))})"
            case "SUBPATTERN":
                group, on, off, items = value
                opening = "?:" if group is None else f"?P<{self._names[group]}>" if group in self._names else ""
                return f"({opening}{self._scoped(items, (flags | on) & ~off, copies)})"
            case "ATOMIC_GROUP":
                return f"(?>{inner(value)})"
            case "ASSERT" | "ASSERT_NOT":
                return f"(?{'<' * (value[0] < 0)}{'=' if kind == 'ASSERT' else '!'}{inner(value[1])})"
            case "FAILURE":
                return "(?!)"
            case "GROUPREF":
                return rf"\g<{value}>"
            case "GROUPREF_EXISTS":
                return f"(?({value[0]}){inner(value[1])}|{inner(value[2])})"
        least, most, items = value
        return f"(?:{inner(items, max(least, 1))}){{{least},{'' if most == _parser.MAXREPEAT else most}}}{_GREED[kind]}"


def _category(name: str, flags: int) -> str:
    members = (_ASCII_CLASSES if flags & re.ASCII else _CLASSES)[name.rpartition("_")[2]]
    return f"[{'^' * ('_NOT_' in name)}{members}]"


def _anchor(name: str, flags: int) -> str:
    word, lines = _category("WORD", flags), flags & re.MULTILINE
    edge = f"(?<={word})(?!{word})|(?<!{word})(?={word})"
    return {
        "AT_BEGINNING": r"(?<![^\n])" if lines else r"\A",
        "AT_END": r"(?![^\n])" if lines else r"(?=\n?\Z)",
        "AT_BEGINNING_STRING": r"\A",
        "AT_END_STRING": r"\Z",
        "AT_BOUNDARY": f"(?-i:{edge})",
        "AT_NON_BOUNDARY": f"(?-i:(?!{edge}))",
    }[name]
