"""Signs that a task with one answer for a text is reading the wrong columns or rows. Each becomes a warning."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Sequence
from statistics import fmean
from typing import Any

from multihead.core.errors import listing
from multihead.core.notes import Notes
from multihead.core.records import Example, Record
from multihead.readers.cells.values import as_number
from multihead.readers.formats.sample import Sample, SampledColumn

_MOST_COMPARED = 50_000
_ID = re.compile(r"[\w.:/#+-]*\d[\w.:/#+-]*", re.ASCII)
_SUM = r"(grand |sub)?total[se]?|sum(me|a)?|gesamt(summe)?|totaal|итого|всего|[合总總]计|[合總]計"
_MEAN = r"average|avg|mean|mittelwert|durchschnitt|moyenne|promedio|m[eé]dia|平均[值値分]?"
_SUM_ROW, _MEAN_ROW = (re.compile(rf"\W*({words})( score)?\W*", re.IGNORECASE) for words in (_SUM, _MEAN))


def note_unread_texts(head: Sequence[Record], text: Any, used: Collection[Any], notes: Notes) -> None:
    """`text` is the column that was taken for its usual name. `used` has all that the reader and its ops look at."""
    if all(key in used for record in head for key in record.columns):
        return
    sample = Sample(head)
    taken = [column for column in sample.fields if column.key in used]
    others = [c for c in sample.running_texts if c.key in sample.columns and c.key not in used and not _has_names(c)]
    if unread := [column.key for column in others if not any(_restates(column, other, text) for other in taken)]:
        notes.add(
            f"Only {text!r} is read as text, and not {listing(map(repr, unread), 5)}. "
            f"To read a pair, set `text: [{text}, {unread[0]}]`; to read one, name it as `text`",
            head[0].where,
        )


def _has_names(column: SampledColumn) -> bool:
    """Whether most cells are a few words with capitals, as the names of people and places are."""
    cells = [words for words in column.items if words]
    return sum(len(words) < 4 and all(word[:1].isupper() for word in words) for words in cells) > len(cells) / 2


def _restates(column: SampledColumn, taken: SampledColumn, text: Any) -> bool:
    """Whether the column is another form of the text, or else a description of each label."""
    if taken.key != text:
        pairs = set(zip(map(str, column.values), map(str, taken.values), strict=True))
        return len(pairs) == len(taken.labels) < len(taken.values)
    letters = [["".join(filter(str.isalnum, "".join(items).lower())) for items in c.items] for c in (column, taken)]
    return sum(first == second for first, second in zip(*letters, strict=False)) > len(letters[0]) / 2


def note_ids_as_texts(examples: Sequence[Example], key: str, notes: Notes) -> None:
    texts = [text for example in examples[:1000] if (text := str(example.inputs.get(key, "")).strip())]
    if len(texts) > 1 and sum(bool(_ID.fullmatch(text)) for text in texts) > 0.9 * len(texts):
        shown = listing(map(repr, texts[:3]))
        notes.add(f"The texts are numbers or ids ({shown:.80}). Set `text` to their column", examples[0].where)


def note_equal_texts(
    examples: Sequence[Example], text_of: Callable[[Example], Hashable], label_of: Callable[[Any], str], notes: Notes
) -> None:
    """A few such rows are the noise that any real set has. Many mean that the label is about more than this text."""
    labelled = [e for e in examples[:_MOST_COMPARED] if e.target is not None and str(e.inputs.get("text", "")).strip()]
    by_text = defaultdict(list)
    for example in labelled:
        by_text[text_of(example)].append(example)
    groups = [rows for rows in by_text.values() if len(rows) > 1 and len({label_of(row.target) for row in rows}) > 1]
    if sum(map(len, groups)) > len(labelled) / 10:
        notes.add(
            "Equal texts have different labels. If a label is about a second column too, set `text` to a list of the "
            "two; if a text has several labels, list them in one row, for the task type multi_label",
            groups[0][0].where,
            sum(map(len, groups)),
        )


def note_totals(examples: Sequence[Example], notes: Notes) -> None:
    """Looks for a spreadsheet's sum or mean among the last rows of one file."""
    last = [(example, as_number(example.target)) for example in examples[2:][-3:]]
    if all(value is None for _, value in last):
        return
    above = [value for example in examples[: -len(last)] if (value := as_number(example.target)) is not None]
    for example, value in last:
        if value is not None and above and _sums_up(str(example.inputs.get("text", "")).strip(), value, above):
            what = "A last row looks like a total or a mean, but is read as an example. Delete it if it is no example"
            notes.add(what, example.where)
        elif value is not None:
            above.append(value)


def _sums_up(text: str, value: float, above: Sequence[float]) -> bool:
    beyond = not min(above) <= value <= max(above)
    if _SUM_ROW.fullmatch(text):
        return True
    # Among a few small numbers, one may be the sum of the others by chance.
    if beyond and math.isclose(value, sum(above), rel_tol=0.005) and (len(above) > 4 or not text):
        return True
    return math.isclose(value, fmean(above), abs_tol=0.051) and bool(not text or _MEAN_ROW.fullmatch(text))
