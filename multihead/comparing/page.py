"""A comparison's `report.html`."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import quote

from multihead.comparing import wording
from multihead.comparing.heat import layer_map, pair_map, scale
from multihead.comparing.summary import Comparison
from multihead.config.yaml_text import dump_yaml
from multihead.report.document import write_document
from multihead.report.markup import Markup, counted, table, tag
from multihead.runs.layout import REPORT

_LOOKS = {"helped": "ins", "hurt": "del"}
_MOMENTS = {
    "start": ("At the start", "the backbone as it came, under the trained heads"),
    "trained": ("After training", "the saved model"),
}


def write_page(path: Path, comparison: Comparison, config: Mapping[str, Any]) -> None:
    facts = counted(len(comparison.tasks), "task"), counted(len(comparison.seeds), "seed")
    answer, *advice = wording.advice(comparison)
    scores = [[*row[:-1], tag(_LOOKS.get(row[-1], "span"), row[-1])] for row in wording.score_rows(comparison)]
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
            table(wording.SCORE_HEAD, scores, texts=2),
            (tag("p.quiet", line) for line in [wording.score_note(comparison), *advice]),
        ),
        tag(
            "section",
            tag("h2", "Cost"),
            table(["", *wording.COST_HEAD[1:]], wording.cost_rows(comparison)),
            tag("p.quiet", wording.cost_note(comparison)),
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
    yield scale()
    moments = [(found[key]["cosines"], name, tag("span", note)) for key, (name, note) in _MOMENTS.items()]
    yield tag("div.pair", (tag("div", tag("h3", name, note), pair_map(own["all"])) for own, name, note in moments))
    for own, name, _ in moments:
        yield tag("h3", name, tag("span", "layer by layer"))
        yield layer_map(own)
    rows = [
        [name, f"{count:,}", *(f"{found[key]['norms']['all'][name] or 0:.3g}" for key in _MOMENTS)]
        for name, count in found["examples"].items()
    ]
    head = ["task", "examples", *(name.lower() for name, _ in _MOMENTS.values())]
    yield tag("details", tag("summary", "The gradients' lengths"), table(head, rows))


def _runs(comparison: Comparison) -> Markup:
    def link(folder: Path, score: float) -> Markup:
        return tag(
            "a", f"{score:.4f}", href=quote(Path(os.path.relpath(folder / REPORT, comparison.folder)).as_posix())
        )

    rows = []
    for name, finding in comparison.tasks.items():
        main = finding.metrics[finding.metric]
        for way, runs, scores in (
            ("alone", finding.alone.runs, main.alone),
            ("together", comparison.together.runs, main.together),
        ):
            rows.append([name, way, *(link(run.folder, score) for run, score in zip(runs, scores, strict=True))])
    return table(["task", "", *(f"seed {seed}" for seed in comparison.seeds)], rows, texts=2)
