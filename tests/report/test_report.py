import json
import random
import warnings
from collections import Counter
from dataclasses import dataclass, field, replace
from html.parser import HTMLParser
from types import SimpleNamespace

import pytest

from multihead.report.run_report import write_report
from multihead.training import loop
from tests.report import runs


@dataclass
class Node:
    name: str
    attributes: dict
    children: list = field(default_factory=list)

    @property
    def text(self):
        return "".join(child if isinstance(child, str) else child.text for child in self.children)

    def all(self, name=None, having=None):
        found = []
        for child in (child for child in self.children if isinstance(child, Node)):
            if name in (None, child.name) and having in (None, *child.attributes.get("class", "").split()):
                found.append(child)
            found += child.all(name, having)
        return found

    def titled(self, name, start):
        """The one element of that name whose text starts so."""
        [node] = [node for node in self.all(name) if node.text.startswith(start)]
        return node

    @property
    def rows(self):
        return [[cell.text for cell in row.children] for body in self.all("tbody") for row in body.children]

    @property
    def points(self):
        return [tuple(map(float, point.split(","))) for point in self.attributes["points"].split()]


class Parser(HTMLParser):
    def __init__(self):
        super().__init__()
        self.open = [Node("", {})]

    def handle_starttag(self, tag, attrs):
        self.open[-1].children.append(node := Node(tag, dict(attrs)))
        if tag != "meta":
            self.open.append(node)

    def handle_endtag(self, tag):
        assert self.open.pop().name == tag

    def handle_data(self, data):
        self.open[-1].children.append(data)


def parse(path):
    parser = Parser()
    parser.feed(path.read_text(encoding="utf-8"))
    [root] = parser.open
    return root


@pytest.fixture(scope="module")
def run(tiny, tmp_path_factory):
    """A real run, and the arguments that its report was written from."""
    folder, given = tmp_path_factory.mktemp("runs") / "<u onclick=x>run", {}

    def remembering(path, *arguments):
        names = ("plan", "history", "results", "best_step", "config", "verdicts", "teachers")
        given.update(zip(names, arguments, strict=True))
        write_report(path, *arguments)

    with pytest.MonkeyPatch.context() as patch, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        patch.setattr(loop, "write_report", remembering)
        runs.train(tiny, folder)
    return SimpleNamespace(folder=folder, given=given, page=parse(folder / "report.html"), **given)


@pytest.fixture
def rewritten(run, tmp_path):
    def write(**changes):
        write_report(tmp_path / "report.html", **run.given | changes)
        return parse(tmp_path / "report.html")

    return write


def made_up(losses, task="many"):
    return [{"step": at, "tasks": [task], "losses": {task: loss}, "lr": 1e-4} for at, loss in enumerate(losses, 1)]


@pytest.mark.slow
def test_users_text_stays_text_and_nothing_is_fetched(run, rewritten):
    page = rewritten(config=run.config | {"note": runs.HOSTILE + "\x00\ud800"})
    nodes = page.all()
    assert not {node.name for node in nodes} & {"script", "img", "iframe", "video", "marquee", "u", "link"}
    assert not [key for node in nodes for key in node.attributes if key.startswith("on") or key == "src"]
    assert all(node.attributes["href"].startswith("#") for node in nodes if "href" in node.attributes)
    [style] = page.all("style")
    assert "url(" not in style.text and "@import" not in style.text
    for text in (
        runs.HOSTILE[:-1] + "\\u202e",
        runs.LABEL,
        runs.NAME,
        "<marquee>",
        "<b>far",
        "<u onclick=x>run",
        "北京",
    ):
        assert text in page.all("main")[0].text


def test_the_headline_scores_are_those_of_the_saved_weights(run):
    saved = json.loads((run.folder / "scores.json").read_text())
    cards = {card.all("b")[0].text: card for card in run.page.all("a", "card")}
    assert list(cards) == list(saved["dev"])
    for name, metrics in saved["dev"].items():
        assert float(cards[name].all("strong")[0].text.replace(",", "")) == pytest.approx(
            next(iter(metrics.values())), rel=5e-3, abs=1e-4
        )
    assert f"weights saved at step {saved['best_step']}" in run.page.text


def test_each_task_has_curves_and_the_saved_step_is_marked(run):
    for task in run.plan.tasks:
        loss = run.page.titled("figure", f"{task}training loss").all("polyline", "faint")[0]
        assert len(loss.points) == sum(task in record["losses"] for record in run.history)
        dev = run.page.titled("figure", f"{task}dev ")
        assert len(dev.all("polyline")) == (2 if task == "stars" else 1)
        at_best = next(dot for dot in dev.all("circle") if dot.text.startswith(f"step {run.best_step}:"))
        assert at_best.attributes["cx"] == dev.all("line", "saved")[0].attributes["x1"]


def test_the_matrix_counts_each_right_label_against_each_predicted_one(run):
    pairs = Counter((example.target, answer["label"]) for example, answer in run.results[runs.NAME].judged)
    labels = run.plan.tasks[runs.NAME].labels
    [matrix] = run.page.titled("section", runs.NAME).all("table", "matrix")
    assert [row[1:] for row in matrix.rows] == [[str(pairs[a, b] or "") for b in labels] for a in labels]


def test_with_120_labels_the_commonest_confusions_are_listed(run, rewritten):
    outcome = run.results["many"]
    right = [(example, {"label": example.target, "score": 1.0}) for example, _ in outcome.judged]
    wrong = [(example, {"label": "label_7", "score": 0.5}) for example, _ in outcome.judged[8:]]
    judged = right + wrong + wrong[-1:] * 2
    section = rewritten(results={"many": replace(outcome, judged=judged)}).titled("section", "many")
    lowest, others, confusions, reliability = section.all("table")
    assert reliability.rows == [["0.4 to 0.5", "114", "0.500", "0.0%"], ["0.9 to 1.0", "120", "1.000", "100.0%"]]
    assert len(lowest.rows + others.rows) == 120 and lowest.rows[0][0] == "label_7"
    assert confusions.rows[0] == ["label_119", "label_7", "3", "75.0%"]
    assert len(confusions.rows) == 12 and "100 other pairs" in section.text


def test_every_kind_of_task_shows_its_worst_example_first(run):
    for name, outcome in run.results.items():
        worst = outcome.mistakes()[0]
        shown = run.page.titled("section", f"{name}on dev").all("li")[0]
        text = next(iter(worst["example"].values()))
        assert f"error {worst['error']:.3g}" in shown.text
        assert (text[:20] if isinstance(text, str) else text[2]) in shown.text
        assert "{" not in shown.text and "['" not in shown.text


def test_wrong_words_are_marked_with_both_answers(run):
    [(example, answer)] = run.results["parse"].judged
    answers = zip(example.inputs["words"], example.target, answer["heads"], answer["relations"], strict=True)
    expected = [[word, f"{a}:{b}", f"{c}:{d}"] for word, (a, b), c, d in answers if (a, b) != (c, d)]
    marked = run.page.titled("section", "parseon dev").all("span", "wrong")
    assert expected and [[part.text for part in word.children] for word in marked] == expected


def test_the_same_run_gives_the_same_bytes(run, rewritten, tmp_path):
    rewritten()
    assert (tmp_path / "report.html").read_bytes() == (run.folder / "report.html").read_bytes()


@pytest.mark.parametrize("steps", [0, 1])
def test_a_run_with_no_dev_data_and_hardly_a_step_has_a_report(rewritten, steps):
    page = rewritten(history=made_up([0.0] * steps), results={}, best_step=steps, config={})
    assert "No task has dev data" in page.text and f"stopped after {steps} of" in page.text
    assert bool(page.all("circle")) == bool(steps)


@pytest.mark.slow
def test_a_long_run_is_thinned_and_its_mix_follows_the_steps(rewritten, tmp_path):
    history = made_up([2.0] * 60_000)[:45_000] + made_up([1.0] * 60_000, "stars")[45_000:]
    page = rewritten(history=history, results={}, best_step=60_000)
    assert (tmp_path / "report.html").stat().st_size < 100_000
    first, _ = page.titled("figure", "Mix of tasks").all("polygon")
    xs, top = [x for x, _ in first.points], min(y for _, y in first.points)
    assert (max(x for x, y in first.points if y == top) - min(xs)) / (max(xs) - min(xs)) == pytest.approx(0.75)


@pytest.mark.parametrize("seed", range(25))
def test_a_curve_of_any_scale_stays_inside_its_chart(rewritten, seed):
    draw = random.Random(seed)
    scale, spread = draw.choice([1, -1]) * 10 ** draw.uniform(-12, 12), draw.choice([0, 1e-9, 1e-3, 1, 100])
    values = [scale * (1 + spread * draw.uniform(-1, 1)) for _ in range(draw.choice([1, 2, 40]))] + [float("nan")]
    history = [record | {"dev": {"many": {"f1": record["losses"]["many"]}}} for record in made_up(values)]
    lines = rewritten(history=history, results={}, best_step=1).all("polyline")
    assert len(lines) == 4 and all(0 <= x <= 520 and 0 <= y <= 150 for line in lines for x, y in line.points)
