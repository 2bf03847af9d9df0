"""A comparison's tables and advice, for the terminal and for `report.html`, which adds heat maps as inline SVG."""

import math
import os
from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations
from pathlib import Path
from typing import Any
from urllib.parse import quote

from multihead.comparing.summary import Comparison, Paired, mean, std
from multihead.config.yaml_text import dump_yaml
from multihead.core.errors import listing
from multihead.report.markup import Markup, clipped, counted, table, tag, write_document
from multihead.runs.layout import REPORT

SCORE_HEAD = ("task", "metric", "alone", "together", "difference", "verdict")
COST_HEAD = ("cost", "steps", "seconds to train", "parameters", "MB", "ms to answer")

_REMEDIES = (
    "Give each task `teacher: alone`, and `unlabelled` text if you have some. If the data sets differ a lot in size, "
    "set `mixing: temperature`. A task that is still hurt can have private_layers. docs/together.md explains these. "
    "Then compare again, which retrains only the runs that the change affects."
)

_VERDICT_TAGS = {"helped": "ins", "hurt": "del"}
_MOMENTS = {
    "start": ("At the start", "the backbone as it came, under the trained heads"),
    "trained": ("After training", "the saved model"),
}
Pairs = Mapping[str, Mapping[str, float | None]]
Row = tuple[str, Sequence[float | None]]
_WIDTH, _HEIGHT, _GAP = 58, 26, 2
_LETTER, _LONGEST = 7, 18
# The pairs grow as the square of the tasks. Past this many, the rest are left to the map of all layers together.
_MAX_PAIRS = 45


def score_rows(comparison: Comparison) -> Iterator[list[str]]:
    """A row for each task. Below it come its named dev sets, and the verdict's metric if that is another."""
    for name, task in comparison.tasks.items():
        significance = task.significance
        for metric in dict.fromkeys([task.metric, significance.metric]):
            margin, verdict = (
                (significance.margin, significance.verdict) if metric == significance.metric else (None, "")
            )
            lower = " (lower is better)" if task.lower_is_better and metric == task.metric else ""
            yield [name, metric + lower, *_cells(task.metrics[metric], margin), verdict]
        for key, paired in task.sets.items() if len(task.sets) > 1 else ():
            yield [f"{name}/{key}", task.metric, *_cells(paired, None), ""]


def cost_rows(comparison: Comparison) -> Iterator[list[str]]:
    totals = comparison.costs
    for name, task in comparison.tasks.items():
        yield [f"{name} alone", *_costs(task.alone.cost)]
    if len(comparison.tasks) > 1:
        yield [f"{len(comparison.tasks)} models alone", *_costs(totals["alone"])]
    yield ["1 model together", *_costs(totals["together"])]


def score_note(comparison: Comparison) -> str:
    if len(comparison.seeds) == 1:
        return f"Dev scores with seed {comparison.seeds[0]}."
    return (
        f"Dev scores over {len(comparison.seeds)} seeds, ± their standard deviation. "
        "A difference is ± its 90% confidence interval."
    )


def cost_note(comparison: Comparison) -> str:
    untimed = " The joint run came from `train`, untimed." if comparison.together.cost["seconds"] is None else ""
    return f"Training is for one seed. Answering is for each of {comparison.inputs} dev inputs, in batches.{untimed}"


def advice(comparison: Comparison) -> list[str]:
    """The answer to "should these tasks share a model?", and what to do next."""

    def tasks_with(verdict: str) -> list[str]:
        return [name for name, task in comparison.tasks.items() if task.significance.verdict == verdict]

    if tasks_with("unknown"):
        return ["One seed cannot tell a difference from noise. Run again with --seeds 3, which reuses these runs."]
    helped, hurt, level = tasks_with("helped"), tasks_with("hurt"), tasks_with("within noise")
    gain = f" It helps {listing(helped)}." if helped else ""
    lines = [f"Sharing hurts {listing(hurt) if hurt else 'no task beyond the noise'}.{gain}"]
    if hurt:
        lines.append(_REMEDIES)
    if level:
        lines.append(
            f"For {listing(level)}, the true difference may lie anywhere in its interval. More seeds narrow that."
        )
    return lines


def _cells(paired: Paired, margin: float | None) -> list[str]:
    scores = [_plus_minus(f"{mean(arm):.4f}", std(arm)) for arm in (paired.alone, paired.together)]
    return [*scores, _plus_minus(f"{paired.difference:+.4f}", margin)]


def _plus_minus(value: str, width: float | None) -> str:
    return value if width is None else f"{value} ± {width:.4f}"


def _costs(cost: Mapping[str, Any]) -> Sequence[str]:
    seconds = "-" if cost["seconds"] is None else f"{cost['seconds']:,.1f}"
    size = f"{cost['parameters']:,}", f"{cost['megabytes']:,.1f}"
    return f"{cost['steps']:,}", seconds, *size, f"{cost['answer_ms']:,.2f}"


def write_page(path: Path, comparison: Comparison, config: Mapping[str, Any]) -> None:
    facts = counted(len(comparison.tasks), "task"), counted(len(comparison.seeds), "seed")
    answer, *next_steps = advice(comparison)
    scores = [[*row[:-1], tag(_VERDICT_TAGS.get(row[-1], "span"), row[-1])] for row in score_rows(comparison)]
    body = tag(
        "main",
        tag(
            "header",
            tag("p.brand", "multihead compare"),
            tag("h1", comparison.folder.name),
            tag("p.facts", (tag("span", fact) for fact in facts)),
        ),
        tag(
            "section",
            tag("h2", answer),
            table(SCORE_HEAD, scores, texts=2),
            (tag("p.quiet", line) for line in [score_note(comparison), *next_steps]),
        ),
        tag(
            "section",
            tag("h2", "Cost"),
            table(["", *COST_HEAD[1:]], cost_rows(comparison)),
            tag("p.quiet", cost_note(comparison)),
        ),
        tag("section", _gradients(comparison)),
        tag("section", tag("h2", "Runs", tag("span", "each score leads to its run's report")), _runs(comparison)),
        tag("section", tag("h2", "Config"), tag("details", tag("summary", "as given"), tag("pre", dump_yaml(config)))),
    )
    write_document(path, comparison.folder.name, body)


def _gradients(comparison: Comparison) -> Iterator[Markup]:
    found = comparison.gradients
    yield tag("h2", "Gradient agreement", tag("span", f"in the joint model of seed {comparison.seeds[0]}"))
    yield tag(
        "p.quiet",
        "The cosine between two tasks' gradients on the backbone. Above 0, a step for one also serves the other; "
        "below 0, it undoes some of the other's work. A task set against itself, on other examples, shows how much "
        "of its gradient is signal: unless that is well above 0, read nothing into its pairs. "
        "A dash means no gradient.",
    )
    yield tag("div.scale", _heat_map("The colours' scale", [], [[("cosine", [-1, -0.5, -0.1, 0, 0.1, 0.5, 1])]]))
    moments = [(found[key]["cosines"], name, tag("span", note)) for key, (name, note) in _MOMENTS.items()]
    yield tag(
        "div.pair", (tag("div", tag("h3", name, note), pair_map(cosines["all"])) for cosines, name, note in moments)
    )
    for cosines, name, _ in moments:
        yield tag("h3", name, tag("span", "layer by layer"))
        yield layer_map(cosines)
    rows = [
        [name, f"{count:,}", *(f"{found[key]['norms']['all'][name] or 0:.3g}" for key in _MOMENTS)]
        for name, count in found["examples"].items()
    ]
    head = ["task", "examples", *(name.lower() for name, _ in _MOMENTS.values())]
    yield tag("details", tag("summary", "The gradients' lengths"), table(head, rows))


def _runs(comparison: Comparison) -> Markup:
    def link(folder: Path, score: float) -> Markup:
        report = Path(os.path.relpath(folder / REPORT, comparison.folder))
        return tag("a", f"{score:.4f}", href=quote(report.as_posix()))

    rows = []
    for name, task in comparison.tasks.items():
        main = task.metrics[task.metric]
        for arm, runs, scores in (
            ("alone", task.alone.runs, main.alone),
            ("together", comparison.together.runs, main.together),
        ):
            rows.append([name, arm, *(link(run.folder, score) for run, score in zip(runs, scores, strict=True))])
    return table(["task", "", *(f"seed {seed}" for seed in comparison.seeds)], rows, texts=2)


def pair_map(cosines: Pairs) -> Markup:
    rows = [(clipped(name, _LONGEST), list(row.values())) for name, row in cosines.items()]
    return _heat_map("Cosines between the tasks' gradients", [name for name, _ in rows], [rows])


def layer_map(by_layer: Mapping[str, Pairs]) -> Markup:
    """A row for each pair, and then one for each task with itself."""
    layers, overall = [*(layer for layer in by_layer if layer != "all"), "all"], by_layer["all"]
    pairs = list(combinations(overall, 2))
    shown = set(sorted(pairs, key=lambda pair: overall[pair[0]][pair[1]] or 0.0)[:_MAX_PAIRS])

    def row(task: str, other: str) -> Row:
        label = f"{clipped(task, _LONGEST)} × {'itself' if task == other else clipped(other, _LONGEST)}"
        return label, [by_layer[layer][task][other] for layer in layers]

    blocks = [[row(*pair) for pair in pairs if pair in shown], [row(name, name) for name in overall]]
    rest = f"These are the {_MAX_PAIRS} pairs that agree least. gradients.json has all {len(pairs)}."
    heads = ["embed." if layer == "embeddings" else layer for layer in layers]
    picture = _heat_map("Cosines between the tasks' gradients in each layer", heads, blocks)
    return tag("div", picture, tag("p.quiet", rest) if len(pairs) > _MAX_PAIRS else None)


def _heat_map(title: str, columns: Sequence[str], blocks: Sequence[Sequence[Row]]) -> Markup:
    rows = [row for block in blocks for row in block]
    left, longest = _LETTER * max(len(label) for label, _ in rows) + 10, max(map(len, columns), default=0)
    slanted = _LETTER * longest > _WIDTH
    top = round(0.6 * _LETTER * longest) + 16 if slanted else 20 if columns else 0
    parts, y = list[Markup](), top
    for at, name in enumerate(columns):
        x = left + at * _WIDTH + (_WIDTH - _GAP) // 2
        turn = {"transform": f"rotate(-35 {x} {top - 7})"} if slanted else {"text_anchor": "middle"}
        parts.append(tag("text", name, x=x, y=top - 7, **turn))
    for block in blocks:
        for label, values in block:
            parts.append(tag("text", label, x=left - 8, y=y + 16, text_anchor="end"))
            parts += [part for at, value in enumerate(values) for part in _cell(value, left + at * _WIDTH, y)]
            y += _HEIGHT
        y += 10
    width, height = left + len(rows[0][1]) * _WIDTH + (_LETTER * longest if slanted else 0), y - 10
    size = {"viewBox": f"0 0 {width} {height}", "style": f"width:{width}px"}
    return tag("div.scroll", tag("svg.heat", parts, role="img", aria_label=title, **size))


def _cell(value: float | None, x: int, y: int) -> Iterator[Markup]:
    box = {"x": x, "y": y, "width": _WIDTH - _GAP, "height": _HEIGHT - _GAP, "rx": 3}
    yield tag("rect", **box)
    if value:
        # Cosines between tasks are mostly small, so the colour deepens as their root.
        opacity = 0.7 * math.sqrt(abs(value))
        yield tag("rect.along" if value > 0 else "rect.against", fill_opacity=f"{opacity:.2f}", **box)
    text = "–" if value is None else f"{round(value, 2) + 0.0:.2f}".replace("-", "−")
    yield tag("text.cell", text, x=x + (_WIDTH - _GAP) // 2, y=y + 16, text_anchor="middle")
