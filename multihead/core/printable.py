"""Labels, names and texts in a form that cannot steer a terminal."""

import json
import re
from typing import Any

# Control characters but the line feed and the tab, separators of lines, marks that reorder text, and lone surrogates.
_STEERING = r"\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff"
_IN_TEXT, _IN_LINE = re.compile(f"[{_STEERING}]"), re.compile(rf"[\t\n{_STEERING}]")
# An id from a Parquet file or a spreadsheet may be a date or a decimal.
_ENCODER = json.JSONEncoder(ensure_ascii=False, default=str)


def printable(text: str) -> str:
    r"""The text with such characters spelled out, as in `\x1b`."""
    return _IN_TEXT.sub(_spelled_out, text)


def printable_line(text: str) -> str:
    """The same, on one line."""
    return _IN_LINE.sub(_spelled_out, text)


def printable_json(value: Any) -> str:
    """One line of JSON, which reads back as the same value. Letters of any script stay as they are."""
    return _IN_TEXT.sub(lambda match: f"\\u{ord(match[0]):04x}", _ENCODER.encode(value))


def _spelled_out(match: re.Match[str]) -> str:
    return ascii(match[0])[1:-1]
