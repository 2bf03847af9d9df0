"""SQuAD's articles and paragraphs become one record for each question."""

from collections.abc import Iterator
from typing import Any

from multihead.core.errors import DataError
from multihead.core.records import Record
from multihead.readers.formats.memory import to_record


def is_squad(item: Any) -> bool:
    """Whether this is an article or a paragraph."""
    return isinstance(item, dict) and ("qas" in item or (isinstance(item.get("paragraphs"), list) and _has_qas(item)))


def _has_qas(article: dict[str, Any]) -> bool:
    return all(isinstance(one, dict) and ("qas" in one or "context" in one) for one in article["paragraphs"])


def read_questions(item: Any, where: str) -> Iterator[Record]:
    """`answers` is empty for a question that has no answer, and absent for one that is not labelled."""
    if isinstance(item, dict) and "qas" in item:
        yield from _questions(item, where)
        return
    for number, paragraph in enumerate(_field(item, "paragraphs", list, where), 1):
        yield from _questions(paragraph, f"{where}, paragraph {number}")


def _questions(paragraph: Any, where: str) -> Iterator[Record]:
    context = _field(paragraph, "context", str, where)
    for number, entry in enumerate(_field(paragraph, "qas", list, where), 1):
        place = f"{where}, question {number}"
        question = _field(entry, "question", str, place)
        values = {"id": entry.get("id", entry.get("qid")), "question": question, "context": context}
        if entry.get("is_impossible") is True:
            values["answers"] = []
        elif "answers" in entry:
            values["answers"] = entry["answers"]
        yield to_record(values, place)


def _field(holder: Any, key: str, kind: type, where: str) -> Any:
    if not isinstance(holder, dict) or not isinstance(holder.get(key), kind):
        raise DataError(
            f"{where}: SQuAD's layout needs {'a list' if kind is list else 'a string'} {key!r} here. Add it."
        )
    return holder[key]
