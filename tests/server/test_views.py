"""Views on their own, drawn by the page's script in a real browser."""

import json
import threading
from dataclasses import asdict
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from typing import get_args

import pytest

from multihead.decoding.base import View, ViewKind
from tests.conftest import ROOT
from tests.server.test_page import browser, pytestmark  # noqa: F401

DRAW = """async ([prediction, input, declared]) => {
  const { view } = await import("./views.js");
  document.body.replaceChildren(...[view(prediction, input, declared)].flat().filter(Boolean));
}"""
INPUT = {"text": "Bank of Oslo", "choices": ["tea", "soup"]}
NESTED = [{"start": 8, "end": 12, "label": "city"}, {"start": 0, "end": 12, "label": "firm"}]
TOP_K = [{"label": "a", "score": 0.6}, {"label": "b", "score": 0.3}]
LINK = {"subject": {"text": "Bank"}, "object": {"text": "Oslo"}, "label": "in", "score": 0.5}
OWN_THRESHOLDS = {"labels": ["b"], "scores": [0.3], "top_k": TOP_K}


@pytest.fixture(scope="module")
def drawn(browser):  # noqa: F811
    handler = partial(SimpleHTTPRequestHandler, directory=ROOT / "multihead" / "server" / "static")
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as files:
        threading.Thread(target=files.serve_forever, daemon=True).start()
        page = browser.new_page()
        page.goto(f"http://127.0.0.1:{files.server_port}/style.css", timeout=120_000)

        def draw(view, prediction, selector):
            page.evaluate(DRAW, [prediction, INPUT, asdict(view)])
            return page.locator(selector).all_text_contents()

        yield draw
        page.close()
        files.shutdown()


@pytest.mark.parametrize(
    ("view", "prediction", "selector", "texts"),
    [
        (View("label", "grade", score=None), {"grade": "good"}, ".value", ["good"]),
        (View("label", "grade", score="p"), {"grade": "good", "p": 0.5, "why": "so"}, ".bar", ["good50.0%"]),
        (View("label", "label"), {"label": "none", "score": 0.8, "in_scope": 0.2}, ".note", ["In scope: 20.0%"]),
        (View("labels", "labels", score="scores"), OWN_THRESHOLDS, ".bar", ["b30.0%", "a60.0%"]),
        (View("label", "label", links="found"), {"found": [LINK]}, "td", ["Bank", "in", "Oslo", "50.0%"]),
        (View("choice", "choice", input="choices"), {"choice": 1, "score": 0.75}, ".bar", ["soup75.0%"]),
        (View("spans", "spans"), {"spans": NESTED}, "mark > *", ["Bank of Oslo", "firm", "Oslo", "city"]),
        (View("words", "lemmas"), {"words": ["went"], "lemmas": ["go"]}, "td", ["1", "went", "go"]),
        (View("vector", "vector"), {"vector": [0.12345] * 9}, "p", ["0.123, " * 8 + "…", "9 numbers"]),
    ],
)
def test_a_declared_view_is_drawn(drawn, view, prediction, selector, texts):
    assert drawn(view, prediction, selector) == texts


@pytest.mark.parametrize("kind", get_args(ViewKind))
def test_a_prediction_without_the_declared_key_is_shown_as_json(drawn, kind):
    prediction = {"other": 1, "score": 0.5, "words": ["a"]}
    assert json.loads(*drawn(View(kind, "answer"), prediction, "body > pre")) == prediction


def test_with_no_view_the_keys_do_not_choose_one(drawn):
    prediction = {"label": "good", "score": 0.5}
    assert json.loads(*drawn(View(), prediction, "body > pre")) == prediction
