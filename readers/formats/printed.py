"""The lists and mappings that a table's cell spells, as JSON, Python, NumPy or pandas prints them.

`ast.literal_eval` does not serve here: NumPy prints no commas, and Python joins strings that have none between them.
"""

import ast
import json
import re
from typing import Any

from multihead.core.errors import DataError
from multihead.readers.formats.options import MAX_DEPTH

_STRING = r"""[bu]?(?:'(?:[^'\\]++|\\.)*+'|"(?:[^"\\]++|\\.)*+")"""
_CALL = r"(?:np\.|numpy\.)?(?:array|Index|tensor|list|set|frozenset|str_|bool_?|u?int\d+|float\d+)\("
_START = re.compile(rf"[\[{{(]|{_CALL}|<\w+Array>")
# What pandas prints around the items of one of its own arrays.
_FRAME = re.compile(r"\A<\w+Array>|(?<=\])(?:\r?\n|, )(?:Length: \d+|Categories \(\d+).*\Z", re.DOTALL)
_CONSTANTS = {
    **dict.fromkeys(("None", "null", "nan", "NaN", "<NA>")),
    **dict.fromkeys(("True", "true", "np.True_"), True),
    **dict.fromkeys(("False", "false", "np.False_"), False),
    "...": ...,
}
_TOKEN = re.compile(
    rf"""\s*+(?:
        (?P<open>[\[{{(]|{_CALL})
        | (?P<close>[\]}})])
        | (?P<mark>[,:])
        | (?P<keyword>(?:dtype|shape|length|name)=(?:{_STRING}|\([\d, ]*+\)|[\w.]++))
        | (?:
            (?P<string>{_STRING})
            | (?P<constant>{"|".join(map(re.escape, _CONSTANTS))})
            | (?P<number>[-+]?(?:\d++\.?\d*+|\.\d++)(?:[eE][-+]?\d++)?)
        )(?=[\s,:\]}})])
    )""",
    re.VERBOSE | re.DOTALL,
)
_CLOSING = {"[": "]", "{": "}", "(": ")"}
_UNQUOTED = re.compile(r"\[(?!['\"\s])(.+)\]", re.DOTALL)
# A sentence that opens with a bracket as a word of its own, as in `[ 1 ]`.
_BRACKET_AS_WORD = re.compile(r"""[\[({] (?!['"]\S)""")
_UNQUOTED_WORDS = re.compile(r"\[((?:\S++(?<=,) )++\S+)\]")
_QUOTED_START = re.compile(rf"(?:{_CALL})?[\[{{(]\s*+(?:{_CALL})?{_STRING}(?:[,'\"]|\s++['\"]|\Z)")


def parse_literal(value: Any, where: str = "A cell", *, maybe_text: bool = True) -> Any:
    """The list, set or mapping that a cell spells. Any other value stays as it is.

    Where the cell may be running text, numbers in parentheses, such as `(0, 1)`, are that text.
    """
    if not isinstance(value, str) or not _START.match(text := value.strip()):
        return value
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        pass
    try:
        found, shortened = _parse(_FRAME.sub("", text).strip())
    except (ValueError, TypeError, SyntaxError):
        return value
    if not isinstance(found, list | set | dict) or found in ([...], {...}):
        return value
    # Python puts a space after each comma, and so `(1,200)` is an amount.
    if text[0] == "(" and not re.search("['\"]", text) and (maybe_text or re.search(r",\d", text)):
        return value
    if shortened:
        raise _shortened(text, where)
    return found


def parse_texts(value: Any, where: str) -> Any:
    """The list of strings that a cell spells. Any other value stays as it is."""
    found = parse_literal(value, where)
    return found if isinstance(found, list) and all(isinstance(item, str) for item in found) else value


def parse_words(value: Any, where: str) -> Any:
    """The list of words that a cell spells. A sentence, or any other value, stays as it is."""
    if not isinstance(value, str) or _BRACKET_AS_WORD.match(value):
        return value
    found = parse_literal(value, where)
    if found is value and (listed := _UNQUOTED_WORDS.fullmatch(value)):
        return listed[1].split(", ")
    return found if isinstance(found, list) else value


def parse_labels(text: str, where: str) -> Any:
    """As `parse_literal`, for a cell that cannot be running text. It may be a list without quotes, as `[joy, love]`."""
    found = parse_literal(text, where, maybe_text=False)
    if found is not text:
        return found
    if _QUOTED_START.match(text := text.strip()) or (text.startswith("[") and text.endswith("...")):
        raise DataError(
            f"{where}: {text!r:.60} starts as a list, but is not a whole one.\n"
            "Close its quotes and brackets, or save the data as JSONL or Parquet."
        )
    if (listed := _UNQUOTED.fullmatch(text)) and not re.search(r"\].*\[", listed[1]):
        items = [item.strip() for item in re.split(", " if ", " in text else ",", listed[1])]
        if "..." in items:
            raise _shortened(text, where)
        return items
    return found


def _shortened(text: str, where: str) -> DataError:
    return DataError(
        f"{where}: the list {text!r:.60} has `...` in place of some items, which were lost when it was printed.\n"
        "Save the data again as JSONL or Parquet, or turn each array into a list before you write the table."
    )


def _parse(text: str) -> tuple[Any, bool]:
    """The value, and whether `...` stands for some of its items. Raises ValueError if the text is not one value."""
    opened: list[tuple[str, list[Any], set[str]]] = [("", [], set())]
    at, shortened = 0, False
    while at < len(text):
        token = _TOKEN.match(text, at)
        if token is None or (at and len(opened) == 1) or len(opened) > MAX_DEPTH:
            raise ValueError
        kind, at = token.lastgroup or "", token.end()
        word, (opening, items, marks) = token[kind], opened[-1]
        if kind == "open":
            opened.append((word, [], set()))
        elif kind == "close":
            if word != _CLOSING.get(opening[-1:]):
                raise ValueError
            opened.pop()
            opened[-1][1].append(_gathered(opening, items, marks))
        elif kind == "mark":
            marks.add(word)
        elif kind == "string":
            items.append(_unquoted(word))
        elif kind == "number":
            items.append(int(word) if word.lstrip("+-").isdecimal() else float(word))
        elif kind == "constant":
            items.append(_CONSTANTS[word])
            shortened |= word == "..."
    [(_, [value], _)] = opened
    return value, shortened


def _gathered(opening: str, items: list[Any], marks: set[str]) -> Any:
    """What a pair of brackets makes of the items between them."""
    if opening == "{" and (":" in marks or not items):
        return dict(zip(items[::2], items[1::2], strict=True))
    if ":" in marks:
        raise ValueError
    if opening == "{":
        return set(items)
    if opening == "[" or not items or (opening == "(" and "," in marks):
        return items
    [only] = items
    return only


def _unquoted(string: str) -> str:
    if "\\" not in string:
        return string.lstrip("bu")[1:-1]
    found = ast.literal_eval(string)
    return found.decode() if isinstance(found, bytes) else str(found)
