"""Which labels a task gets wrong, and what it takes them for."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from multihead.inference.evaluation import EvalResult
from multihead.report.markup import Markup, clipped, counted, table, tag

_SHOWN, _MOST_LABELS, _MATRIX_LABELS = 12, 1000, 14
_SCORES = ("precision", "recall", "f1")


def label_views(outcome: EvalResult) -> Iterator[Markup]:
    decoder = outcome.task.decoder
    if scores := decoder.per_label(outcome.judged):
        yield tag("div", tag("h3", "Labels", tag("span", "the lowest F1 first")), _per_label(scores))
    if pairs := Counter(decoder.confusions(outcome.judged)):
        present = dict.fromkeys(label for pair in pairs for label in pair)
        labels = [label for label in dict.fromkeys([*decoder.schema.labels, *present]) if label in present]
        if len(labels) <= _MATRIX_LABELS:
            note, view = "a row is the right label, a column the predicted one", [_matrix(pairs, labels)]
        else:
            note, view = f"the commonest, among {len(labels):,} labels", list(_commonest(pairs))
        yield tag("div", tag("h3", "Confusions", tag("span", note)), view)


def _per_label(scores: Mapping[str, Mapping[str, float]]) -> Iterator[Markup]:
    order = sorted(scores, key=lambda label: (scores[label]["f1"], -scores[label]["support"]))

    def rows(labels: Sequence[str]) -> Markup:
        cells = (
            [_name(label), *(f"{own[key]:.3f}" for key in _SCORES), _bar(own["f1"]), f"{own['support']:,.0f}"]
            for label, own in ((label, scores[label]) for label in labels)
        )
        return table(["label", "precision", "recall", "F1", "", "support"], cells)

    yield rows(order[:_SHOWN])
    if rest := order[_SHOWN:_MOST_LABELS]:
        of = f" of {len(order) - _SHOWN:,}" if len(order) > _MOST_LABELS else ""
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
    rows = ([_name(a), _name(b), f"{count:,}", f"{count / totals[a]:.1%}"] for a, b, count in wrong[:_SHOWN])
    yield table(["right label", "predicted", "cases", "of the label"], rows, texts=2)
    if rest := wrong[_SHOWN:]:
        yield tag("p.quiet", f"{counted(len(rest), 'other pair')}: {counted(sum(one[2] for one in rest), 'case')}.")


def _name(label: str, limit: int = 40) -> Markup:
    return tag("span", clipped(label, limit), title=clipped(label, 400) if len(str(label)) > limit else None)


def _bar(share: float) -> Markup:
    return tag("span.bar", tag("i", style=f"width:{share:.0%}"))
