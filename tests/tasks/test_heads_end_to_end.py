"""Every head learns a few rows by heart, and answers the same after it is saved and loaded."""

import json

import pytest

import multihead as mh
from multihead import backbones
from multihead.core.registry import HEADS, READERS

TEXTS = ["the soup was cold", "a lovely quiet room", "trains leave at noon", "my cat sleeps all day"]
QUERIES = ["food", "hotel", "travel", "pets"]
CONTEXT = "Ada lives in Oslo and works at a bank."


def labelled(labels, key="label"):
    return [{"text": text, key: label} for text, label in zip(TEXTS, labels, strict=True)]


CANDIDATES = [
    {"text": query, "text_b": TEXTS[(row + shift) % 4], "label": 1 - shift}
    for row, query in enumerate(QUERIES)
    for shift in (0, 1)
]
QUESTIONS = [
    {"question": question, "context": CONTEXT, "answers": answers}
    for question, answers in (("who?", ["Ada"]), ("where?", ["Oslo"]), ("which job?", ["at a bank"]), ("when?", []))
]
CASES = {
    "classify": ("classify", labelled("abca"), {}, {}),
    "numbered labels": ("classify", labelled([1, 2, 3, 1]), {"labels": {1: "a", 2: "b", 3: "c"}}, {}),
    "max pooling": ("classify", labelled([0, 1, 2, 0]), {"labels": ["a", "b", "c"]}, {"pooling": "max"}),
    "multi_label": ("multi_label", labelled(["a,b", "b", [], "c"]), {}, {"pooling": "mean"}),
    "regression": ("regression", labelled([1e6, 3e6, 2e6, 7e6]), {}, {"pooling": "pooler"}),
    "pointwise": ("match", CANDIDATES, {}, {}),
    "pairwise": ("match", CANDIDATES, {"learning_strategy": "pairwise"}, {}),
    "mrc": ("mrc", QUESTIONS, {}, {}),
    "mask_lm": ("mask_lm", labelled("abcd"), {}, {}),
}


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:config.yaml cannot repeat")
@pytest.mark.parametrize("case", CASES)
def test_a_head_overfits_a_few_rows_and_survives_save_and_load(tiny, tmp_path, case):
    kind, rows, reader_options, head_options = CASES[case]
    reader = READERS.get(kind)(rows, **reader_options)
    task = mh.Trainer("task", backbones.load(tiny, dropout=0.0), HEADS.get(kind)(dropout=0.0, **head_options))
    trainer = mh.MultiHeadTrainer([task], batch_size=len(rows), optimizer=mh.AdamW(lr=1e-3))
    trainer.fit_readers_with_mixratio([reader], num_epochs=60 if kind == "mask_lm" else 30)
    trainer.train(tmp_path / "run")

    loaded = mh.load(tmp_path / "run")
    metrics = loaded.evaluate({"task": READERS.get(kind)(rows)})["task"]
    assert metrics.get("accuracy", next(iter(metrics.values()))) > 0.99
    inputs = [*rows, {"text": "the soup was [MASK]", "text_b": "", "question": "", "context": ""}]
    predictions = loaded.predict(inputs, top_k=2)
    assert predictions == trainer.predictor().predict(inputs, top_k=2) == json.loads(json.dumps(predictions))
