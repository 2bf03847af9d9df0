"""The answers to a question, in the forms that data sets give them, and their true places in the context."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any

from multihead.core.errors import DataError
from multihead.readers.formats.printed import parse_literal
from multihead.readers.values import as_number, as_text, is_empty, is_list


@dataclass(frozen=True, slots=True)
class Answer:
    """`start` counts characters of the context, and is None if the data does not say."""

    text: str
    start: int | None


def answers_of(value: Any, where: str) -> list[Answer] | None:
    """None for a question that is not labelled, and an empty list for one that has no answer."""
    if is_empty(value):
        return None
    value = parse_literal(value, where)
    if isinstance(value, Mapping) and is_list(value.get("text")):
        starts = value.get("answer_start")
        columns = zip_longest(value["text"], starts if is_list(starts) else [starts])  # type: ignore[arg-type]
        value = [{"text": text, "answer_start": start} for text, start in columns]
    answers = [_answer(item, where) for item in (value if is_list(value) else [value])]
    return [answer for answer in answers if answer.text.strip()]


def _answer(item: Any, where: str) -> Answer:
    if not isinstance(item, Mapping):
        return Answer(as_text(item, where), None)
    if "text" not in item:
        raise DataError(f"{where}: an answer is {item!r:.60}. Give it the keys `text` and `answer_start`.")
    start = as_number(item.get("answer_start"))
    return Answer(as_text(item["text"], where), None if start is None else int(start))


def locate(answer: Answer, context: str) -> Answer | None:
    """The answer as the context has it, with no blanks at its ends, nearest to where it was said to be.

    A match that differs in blanks is as good as an exact one; one that differs in case is the last resort.
    """
    text = answer.text.strip()
    said = None if answer.start is None else answer.start + answer.text.index(text)
    if said is not None and said >= 0 and context.startswith(text, said):
        return Answer(text, said)

    def distance(match: re.Match[str]) -> tuple[bool, int]:
        start, end = match.span(1)
        inside_word = context[start - 1 : start].isalnum() or context[end : end + 1].isalnum()
        return said is None and inside_word, abs(start - (said or 0))

    pattern = "(?=(" + r"\s+".join(map(re.escape, text.split())) + "))"
    for flags in (re.NOFLAG, re.IGNORECASE):
        if nearest := min(re.finditer(pattern, context, flags), key=distance, default=None):
            return Answer(nearest[1], nearest.start())
    return None
