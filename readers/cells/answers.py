"""The answers to a question, in the forms that data sets give them, and their true places in the context."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import chain, repeat, zip_longest
from typing import Any

from multihead.core.errors import DataError
from multihead.core.notes import Notes
from multihead.readers.cells.values import as_number, as_text, is_empty, is_list
from multihead.readers.formats.printed import parse_literal

START_NAMES = (
    *("answer_start", "answer start", "answer_starts", "answers.answer_start", "answer_start_index", "answer_offset"),
    *("start_char", "char_start", "start_index", "start_idx", "start_offset", "start_position", "start", "offset"),
)


@dataclass(frozen=True, slots=True)
class Answer:
    """`start` counts characters of the context, and is None if the data does not say."""

    text: str
    start: int | None


def answers_of(value: Any, starts: Any, context: str, where: str, notes: Notes) -> list[Answer] | None:
    """None for a question that is not labelled, and an empty list for one that has no answer.

    `starts` is the cell of a column of offsets, and serves the answers that have none of their own.
    """
    starts = _listed(parse_literal(starts, where, maybe_text=False))
    if is_empty(value):
        return [] if list(map(as_number, starts)) == [-1] else None
    value = parse_literal(value, where)
    if isinstance(value, Mapping) and is_list(value.get("text")):
        keys = [key for key in ("text", "char_spans", *START_NAMES) if key in value]
        value = [dict(zip(keys, row, strict=True)) for row in zip_longest(*(_listed(value[key]) for key in keys))]
    items = zip(_listed(value), chain(starts, repeat(None)), strict=False)
    answers = [_answer(item, start, context, where, notes) for item, start in items]
    return [answer for answer in answers if answer.text.strip()]


def _listed(value: Any) -> list[Any]:
    return list(value) if is_list(value) else [value]


def _answer(item: Any, start: Any, context: str, where: str, notes: Notes) -> Answer:
    fields = item if isinstance(item, Mapping) else {"text": item}
    if "text" not in fields:
        raise DataError(f"{where}: an answer is {item!r:.60}. Give it the keys `text` and `answer_start`.")
    text, spans = as_text(fields["text"], where), fields.get("char_spans")
    if spans is None:
        start = next((fields[key] for key in START_NAMES if not is_empty(fields.get(key))), start)
        return Answer(text, _offset(start, where, notes))
    span = _first(spans)
    bounds = [span.get("start"), span.get("end")] if isinstance(span, Mapping) else [*_listed(span), None, None]
    first, last = (_offset(bound, where, notes) for bound in bounds[:2])
    if first is None or last is None or context.startswith(text, first):
        return Answer(text, first)
    # MRQA's spans include their last character, and were matched with no regard to case and punctuation.
    spelt = context[first : last + 1]
    return Answer(spelt if _letters(spelt) == _letters(text) != "" else text, first)


def _first(value: Any) -> Any:
    return next(iter(_listed(value)), None)


def _offset(value: Any, where: str, notes: Notes) -> int | None:
    """Of several places that one answer has, the first."""
    if is_empty(value := _first(value)):
        return None
    if (number := as_number(value)) is None or number % 1:
        notes.add("An answer's offset is not a whole number, and was not used. Check `answer_start`", where)
        return None
    return int(number)


def _letters(text: str) -> str:
    return "".join(filter(str.isalnum, text.casefold()))


def locate(answer: Answer, context: str) -> list[Answer]:
    """The answer as the context has it, with no blanks at its ends, in each of the places that fit it best.

    That is where it was said to be, or else nearest to there, or else wherever it is a whole word. A match that differs
    in blanks is as good as an exact one; one that differs in case is the last resort, unless the offset points at it.
    """
    text = answer.text.strip()
    said = None if answer.start is None else answer.start + answer.text.index(text)
    if said is not None and said >= 0 and (there := context[said : said + len(text)]).lower() == text.lower():
        return [Answer(there, said)]

    def distance(match: re.Match[str]) -> int:
        start, end = match.span(1)
        if said is None:
            return context[start - 1 : start].isalnum() or context[end : end + 1].isalnum()
        return abs(start - said)

    pattern = "(?=(" + r"\s+".join(map(re.escape, text.split())) + "))"
    for flags in (re.NOFLAG, re.IGNORECASE):
        if matches := list(re.finditer(pattern, context, flags)):
            least = min(map(distance, matches))
            return [Answer(match[1], match.start()) for match in matches if distance(match) == least]
    return []
