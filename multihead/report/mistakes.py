"""What a task gets wrong on a dev set: its weakest labels, its confusions and its worst examples."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from numbers import Number
from pathlib import PurePath
from typing import Any

from multihead.decoding.base import View, tolerating_other_keys, view_of, why_no_errors
from multihead.inference.evaluation import EvalResult
from multihead.report.markup import Markup, clipped, counted, table, tag

_SHOWN_LABELS, _MOST_LABELS, _MATRIX_LABELS = 12, 1000, 14
_SHOWN_EXAMPLES, _MOST_EXAMPLES = 5, 25
_SHORT_TEXT, _LONG_TEXT, _MOST_WORDS, _MOST_ITEMS = 320, 5000, 60, 12
_SCORES = ("precision", "recall", "f1")


def label_tables(result: EvalResult) -> Iterator[Markup]:
    decoder, scores, pairs = result.task.decoder, {}, Counter[tuple[str, str]]()
    with tolerating_other_keys(decoder.per_label):
        scores = decoder.per_label(result.judged)
    with tolerating_other_keys(decoder.confusions):
        pairs = Counter(decoder.confusions(result.judged))
    if scores:
        yield tag("div", tag("h3", "Labels", tag("span", "the lowest F1 first")), _per_label(scores))
    if pairs:
        present = dict.fromkeys(label for pair in pairs for label in pair)
        labels = [label for label in dict.fromkeys([*decoder.schema.labels, *present]) if label in present]
        if len(labels) <= _MATRIX_LABELS:
            note, shown = "a row is the right label, a column the predicted one", [_matrix(pairs, labels)]
        else:
            note, shown = f"the commonest, among {len(labels):,} labels", list(_commonest(pairs))
        yield tag("div", tag("h3", "Confusions", tag("span", note)), shown)


def _per_label(scores: Mapping[str, Mapping[str, float]]) -> Iterator[Markup]:
    order = sorted(scores, key=lambda label: (scores[label]["f1"], -scores[label]["support"]))

    def cells(label: str) -> list[Any]:
        row = scores[label]
        return [_name(label), *(f"{row[key]:.3f}" for key in _SCORES), _bar(row["f1"]), f"{row['support']:,.0f}"]

    def rows(labels: Sequence[str]) -> Markup:
        return table(["label", "precision", "recall", "F1", "", "support"], map(cells, labels))

    yield rows(order[:_SHOWN_LABELS])
    if rest := order[_SHOWN_LABELS:_MOST_LABELS]:
        of = f" of {len(order) - _SHOWN_LABELS:,}" if len(order) > _MOST_LABELS else ""
        yield tag("details", tag("summary", counted(len(rest), "more label"), of), rows(rest))


def _matrix(pairs: Counter[tuple[str, str]], labels: Sequence[str]) -> Markup:
    """A cell is as dark as its share of its row."""

    def cells(right: str) -> Iterator[Markup]:
        total = sum(pairs[right, given] for given in labels)
        for given in labels:
            if not (count := pairs[right, given]):
                yield tag("td")
                continue
            tip, share = clipped(f"{right} as {given}", 200), f"--share:{count / total:.2f}"
            yield tag("td.hit" if right == given else "td.miss", f"{count:,}", style=share, title=tip)

    head = tag("tr", tag("th"), (tag("th", _name(label, 18)) for label in labels))
    rows = (tag("tr", tag("th", _name(right, 18)), cells(right)) for right in labels)
    return tag("div.scroll", tag("table.matrix", tag("thead", head), tag("tbody", rows)))


def _commonest(pairs: Counter[tuple[str, str]]) -> Iterator[Markup]:
    totals: Counter[str] = Counter()
    for (right, _), count in pairs.items():
        totals[right] += count
    wrong = [(right, given, count) for (right, given), count in pairs.most_common() if right != given]
    if not wrong:
        yield tag("p.quiet", "No label was taken for another.")
        return
    rows = ([_name(a), _name(b), f"{count:,}", f"{count / totals[a]:.1%}"] for a, b, count in wrong[:_SHOWN_LABELS])
    yield table(["right label", "predicted", "cases", "of the label"], rows, texts=2)
    if rest := wrong[_SHOWN_LABELS:]:
        cases = sum(count for *_, count in rest)
        yield tag("p.quiet", f"{counted(len(rest), 'other pair')}: {counted(cases, 'case')}.")


def _name(label: str, limit: int = 40) -> Markup:
    return tag("span", clipped(label, limit), title=clipped(label, 400) if len(str(label)) > limit else None)


def _bar(share: float) -> Markup:
    return tag("span.bar", tag("i", style=f"width:{share:.0%}"))


def worst_examples(result: EvalResult) -> Iterator[Markup]:
    if (mistakes := result.mistakes()) is None:
        yield tag("h3", "Worst examples")
        yield tag("p.quiet", why_no_errors(result.task.decoder))
        return
    total = counted(len(result.judged), "example")
    yield tag("h3", "Worst examples", tag("span", f"{len(mistakes):,} of {total} with an error"))
    view = view_of(result.task.decoder)
    inputs = {view.words, *(column.key for column in result.task.reader.columns() if not column.target)}
    inputs.update(key for example, _ in result.judged for key in example.inputs)
    items = [_mistake(mistake, inputs, view) for mistake in mistakes[:_MOST_EXAMPLES]]
    if items:
        yield tag("ol.mistakes", items[:_SHOWN_EXAMPLES])
    if rest := items[_SHOWN_EXAMPLES:]:
        yield tag("details", tag("summary", f"The next {len(rest)}"), tag("ol.mistakes", rest))
    if len(mistakes) > _MOST_EXAMPLES:
        yield tag("p.quiet", tag("code", "multihead evaluate RUN --mistakes FILE"), " writes them all.")


def _mistake(mistake: Mapping[str, Any], inputs: Collection[str], view: View) -> Markup:
    """`inputs` are the keys of the example that are not part of its right answer."""
    example, prediction, where = mistake["example"], mistake["prediction"], mistake["where"]
    expected = {key: value for key, value in example.items() if key not in inputs}
    words = example.get(view.words, prediction.get(view.words))
    if view.kind == "spans" and view.key in expected and isinstance(text := example.get(view.input), str):
        body = [_wrong_spans(text, expected[view.key], prediction[view.key])]
    elif per_word := [key for key in expected if _alike(words, expected[key], prediction.get(key))]:
        body = [_words(words, [expected[key] for key in per_word], [prediction[key] for key in per_word])]
    else:
        rows = [(key, _text(value)) for key, value in example.items() if key in inputs]
        if expected:
            answer_first = dict(sorted(prediction.items(), key=lambda item: item[0] != view.key))
            rows += [("expected", _answer("ins", expected)), ("predicted", _answer("del", answer_first))]
        else:
            rows.append(("result", _fields(prediction)))
        body = [tag("dl", ((tag("dt", key), tag("dd", value)) for key, value in rows))]
    place = tag("span", clipped(PurePath(where).name, 80), title=clipped(where, 400))
    return tag("li", tag("div", body), tag("div.where", place, tag("span", f"error {mistake['error']:.3g}")))


def _wrong_spans(text: str, expected: Sequence[Mapping[str, Any]], predicted: Sequence[Mapping[str, Any]]) -> Markup:
    right, given = ({(span["start"], span["end"], span["label"]) for span in spans} for spans in (expected, predicted))

    def shown(look: str, spans: set[tuple[int, int, str]]) -> list[Markup]:
        return _answer(look, {"": [f"{text[start:end]} ({label})" for start, end, label in sorted(spans)]})

    rows = [("text", _text(text)), ("missed", shown("ins", right - given)), ("made up", shown("del", given - right))]
    return tag("dl", ((tag("dt", key), tag("dd", value)) for key, value in rows))


def _alike(*values: Any) -> bool:
    """Whether they are lists of one length."""
    return all(isinstance(value, list | tuple) and len(value) == len(values[0]) for value in values)


def _words(words: Sequence[Any], expected: Sequence[Sequence[Any]], predicted: Sequence[Sequence[Any]]) -> Markup:
    """Each word above its right answer, and above the predicted one where that differs."""
    rights, givens = _word_answers(expected), _word_answers(predicted)
    first = next((at for at, right in enumerate(rights) if right != givens[at]), 0)
    start = max(0, min(first - _MOST_WORDS // 4, len(words) - _MOST_WORDS))
    cells = [tag("span.quiet", f"… {counted(start, 'word')}")] if start else []
    for word, right, given in list(zip(words, rights, givens, strict=True))[start : start + _MOST_WORDS]:
        same, word, right, given = right == given, *(clipped(text, 40) for text in (word, right, given))
        answers = (
            tag("small", right) if same else [tag("ins", right, title="expected"), tag("del", given, title="predicted")]
        )
        cells.append(tag("span" if same else "span.wrong", tag("span", word), answers))
    if (left := len(words) - start - _MOST_WORDS) > 0:
        cells.append(tag("span.quiet", f"… {counted(left, 'word')}"))
    return tag("div.words", cells)


def _word_answers(columns: Sequence[Sequence[Any]]) -> list[str]:
    return [":".join(map(_plain, parts)) for parts in zip(*columns, strict=True)]


def _text(value: Any) -> Any:
    text = " ".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
    if len(text) <= _SHORT_TEXT:
        return text or "(empty)"
    whole = tag("details", tag("summary", f"More of its {len(text):,} characters"), clipped(text, _LONG_TEXT))
    return [clipped(text, _SHORT_TEXT), whole]


def _answer(look: str, values: Mapping[str, Any]) -> list[Markup]:
    """The first value is the answer, and the others are its details."""
    items = list(values.items())
    return [*(tag(look, clipped(_plain(value), _SHORT_TEXT)) for _, value in items[:1]), _fields(dict(items[1:]))]


def _fields(values: Mapping[str, Any]) -> Markup:
    # A long row of bare numbers, such as a score for every label, tells a reader nothing.
    shown = {key: value for key, value in values.items() if not _many_numbers(value)}
    return tag("span.fields", (tag("span", f"{key} {clipped(_plain(v), _SHORT_TEXT)}") for key, v in shown.items()))


def _many_numbers(value: Any) -> bool:
    return isinstance(value, list | tuple) and len(value) > 5 and all(isinstance(item, Number) for item in value)


def _plain(value: Any) -> str:
    if isinstance(value, Mapping) and value:
        (_, first), *others = value.items()
        details = ", ".join(f"{key} {_plain(detail)}" for key, detail in others)
        return _plain(first) + (f" ({details})" if details else "")
    if isinstance(value, list | tuple):
        more = [f"and {len(value) - _MOST_ITEMS:,} more"] if len(value) > _MOST_ITEMS else []
        return ", ".join([*map(_plain, value[:_MOST_ITEMS]), *more]) or "(none)"
    return f"{value:.4g}" if isinstance(value, float) else "(none)" if value is None else str(value) or "(none)"
