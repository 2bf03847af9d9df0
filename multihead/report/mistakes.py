"""The worst examples of a set, laid out by the shape of their values and never by their kind of task."""

from collections.abc import Iterator, Mapping, Sequence
from numbers import Number
from pathlib import PurePath
from typing import Any

from multihead.core.records import INPUT_KEYS
from multihead.inference.evaluation import EvalResult
from multihead.report.markup import Markup, clipped, counted, tag

_SHOWN, _MOST = 5, 25
_SHORT_TEXT, _LONG_TEXT, _MOST_WORDS, _MOST_ITEMS = 320, 5000, 60, 12


def worst_examples(outcome: EvalResult) -> Iterator[Markup]:
    mistakes = outcome.mistakes()
    total = counted(len(outcome.judged), "example")
    yield tag("h3", "Worst examples", tag("span", f"{len(mistakes):,} of {total} with an error"))
    if mistakes:
        yield tag("ol.mistakes", map(_mistake, mistakes[:_SHOWN]))
    if rest := mistakes[_SHOWN:_MOST]:
        yield tag("details", tag("summary", f"The next {len(rest)}"), tag("ol.mistakes", map(_mistake, rest)))
    if len(mistakes) > _MOST:
        yield tag("p.quiet", tag("code", "multihead evaluate RUN --mistakes FILE"), " writes them all.")


def _mistake(mistake: Mapping[str, Any]) -> Markup:
    example, prediction, where = mistake["example"], mistake["prediction"], mistake["where"]
    words = example.get("words")
    per_word = [key for key in example if key not in INPUT_KEYS and _alike(words, example[key], prediction.get(key))]
    if per_word:
        body = [_words(words, *([one[key] for key in per_word] for one in (example, prediction)))]
    else:
        expected = {key: value for key, value in example.items() if key not in INPUT_KEYS}
        rows = [(key, _text(value)) for key, value in example.items() if key in INPUT_KEYS]
        if expected:
            rows += [("expected", _answer("ins", expected)), ("predicted", _answer("del", prediction))]
        else:
            rows.append(("result", _fields(prediction)))
        body = [tag("dl", ((tag("dt", key), tag("dd", value)) for key, value in rows))]
    place = tag("span", clipped(PurePath(where).name, 80), title=clipped(where, 400))
    return tag("li", tag("div", body), tag("div.where", place, tag("span", f"error {mistake['error']:.3g}")))


def _alike(*values: Any) -> bool:
    """Whether they are lists of one length."""
    return all(isinstance(one, list | tuple) and len(one) == len(values[0]) for one in values)


def _words(words: Sequence[Any], expected: Sequence[Sequence[Any]], predicted: Sequence[Sequence[Any]]) -> Markup:
    """Each word above its right answer, and above the predicted one where that differs."""
    rights, givens = ([":".join(map(_plain, own)) for own in zip(*one, strict=True)] for one in (expected, predicted))
    first = next((at for at, right in enumerate(rights) if right != givens[at]), 0)
    start = max(0, min(first - _MOST_WORDS // 4, len(words) - _MOST_WORDS))
    cells = [tag("span.quiet", f"… {counted(start, 'word')}")] if start else []
    for word, right, given in list(zip(words, rights, givens, strict=True))[start : start + _MOST_WORDS]:
        same, word, right, given = right == given, *(clipped(one, 40) for one in (word, right, given))
        answers = (
            tag("small", right) if same else [tag("ins", right, title="expected"), tag("del", given, title="predicted")]
        )
        cells.append(tag("span" if same else "span.wrong", tag("span", word), answers))
    if (left := len(words) - start - _MOST_WORDS) > 0:
        cells.append(tag("span.quiet", f"… {counted(left, 'word')}"))
    return tag("div.words", cells)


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
    return isinstance(value, list | tuple) and len(value) > 5 and all(isinstance(one, Number) for one in value)


def _plain(value: Any) -> str:
    if isinstance(value, Mapping) and value:
        (_, first), *others = value.items()
        details = ", ".join(f"{key} {_plain(one)}" for key, one in others)
        return _plain(first) + (f" ({details})" if details else "")
    if isinstance(value, list | tuple):
        more = [f"and {len(value) - _MOST_ITEMS:,} more"] if len(value) > _MOST_ITEMS else []
        return ", ".join([*map(_plain, value[:_MOST_ITEMS]), *more]) or "(none)"
    return f"{value:.4g}" if isinstance(value, float) else "(none)" if value is None else str(value) or "(none)"
