"""Tables with a row for each word, and a column that says which sentence it belongs to."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, groupby, islice, pairwise
from operator import itemgetter
from typing import Any

from multihead.core.notes import Notes
from multihead.core.records import Record
from multihead.readers.cells.values import is_empty, is_list
from multihead.readers.columns import HEAD, Picker, find, value_of
from multihead.readers.formats.options import MAX_BYTES, too_large

_NUMBER = r"[\W_]*(id|idx|index|no|nr|num|number)?\W*"
_SENTENCE = re.compile(rf"sent(ence)?{_NUMBER}", re.IGNORECASE)
_DOCUMENT = re.compile(rf"doc(ument)?{_NUMBER}", re.IGNORECASE)
_SEPARATOR = re.compile(r"[\s\x02]|^\[.+\]$")
_WHOLE_TEXTS = ("text", "text_a")


def join_word_rows(
    records: Iterator[Record], picker: Picker, chosen: str | int | None, notes: Notes, *, labelled: bool
) -> Iterator[Record]:
    """If the records plainly are single words, a record for each sentence, with a list in each column but its id.

    `picker` has a column `words`, and `chosen` is the user's choice of the column of ids. Other records pass unchanged.
    """
    head = list(islice(records, 1))
    ids = _id_columns(head[0], chosen) if head else []
    found = picker.locate(_without(head[0], ids)) if ids else {}
    words = found.get("words")
    # With no tags to show it, a text in a script without spaces would pass for a word.
    if words not in (None, *ids) and (labelled or str(words).lower() not in _WHOLE_TEXTS):
        head += islice(records, HEAD)
        keys = [words, *(found[c.key] for c in picker.columns if labelled and c.target and c.key in found)]
        if all(_holds_single_words(head, key) for key in keys) and _has_runs(head, ids):
            return _sentences(chain(head, records), ids, words, notes if labelled else None)
    return chain(head, records)


def _id_columns(record: Record, chosen: str | int | None) -> list[Any]:
    """The sentence's column, and then the document's, since the sentences may be counted anew in each."""
    named = [key for key in record.columns if _SENTENCE.fullmatch(str(key).strip())]
    named.sort(key=lambda key: key.strip().lower() == "sentence")
    if chosen is None or (key := find(record, chosen)) is None:
        key = next(iter(named), None)
    if key is None or is_empty(record.values[key]) or is_list(record.values[key]):
        return []
    others = [*named, *(other for other in record.columns if _DOCUMENT.fullmatch(str(other).strip()))]
    return list(dict.fromkeys([key, *others]))


def _without(record: Record, keys: Sequence[Any]) -> Record:
    return Record({key: value for key, value in record.values.items() if key not in keys}, record.columns, record.where)


def _holds_single_words(head: Sequence[Record], key: Any) -> bool:
    cells = [value_of(record, key) for record in head]
    return sum(is_list(cell) or bool(_SEPARATOR.search(str(cell).strip())) for cell in cells) < len(cells) / 2


def _has_runs(head: Sequence[Record], ids: Sequence[Any]) -> bool:
    places = [place for place, _ in _with_places(head, ids)]
    return sum(before == place for before, place in pairwise(places)) > len(places) / 5


def _with_places(records: Iterable[Record], ids: Sequence[Any]) -> Iterator[tuple[dict[Any, Any], Record]]:
    """Each row with its ids. An empty cell stands for the one above it."""
    place = dict.fromkeys(ids)
    for record in records:
        place = place | {key: cell for key in ids if not is_empty(cell := record.values.get(key))}
        yield place, record


def _sentences(records: Iterator[Record], ids: Sequence[Any], words: Any, notes: Notes | None) -> Iterator[Record]:
    """With no `notes`, nothing is remembered, as inputs to predict may have no end."""
    seen = set()
    for place, rows in groupby(_with_places(records, ids), itemgetter(0)):
        sentence = _joined((record for _, record in rows), place, words)
        if notes is not None:
            if (key := repr(place)) in seen:
                notes.add("Rows with one sentence id lie apart, and were read as several sentences", sentence.where)
            seen.add(key)
        yield sentence


def _joined(rows: Iterator[Record], place: Mapping[Any, Any], words: Any) -> Record:
    first, size = next(rows), 0
    lists: dict[Any, list[Any]] = {key: [] for key in first.columns if key not in place}
    for row in chain([first], rows):
        for key, cells in lists.items():
            cells.append(cell := value_of(row, key))
            size += len(str(cell)) + 1
        if size > MAX_BYTES:
            raise too_large(first.where, "Give each sentence an id of its own.")
    # Spaces around a word come from the table's layout, as in `1, Riga, B-LOC`, unless they are the whole word.
    lists[words] = [word.strip(" ") or word if isinstance(word, str) else word for word in lists[words]]
    return Record(
        {"id": next(iter(place.values())), **place, **lists, "words": lists[words]}, first.columns, first.where
    )
