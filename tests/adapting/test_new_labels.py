"""A finished task gains labels, and further training says what it costs."""

import json
import warnings

import numpy as np
import pytest

import multihead as mh
from multihead import heads, readers
from tests.micro import requests, saved_weights
from tests.tasks.toys import trips

pytestmark = pytest.mark.filterwarnings("ignore::multihead.MultiheadWarning")

FAST = {"batch_size": 8, "optimizer": {"lr": 5e-3}, "progress": False}


def intents(*labels, count=96, seed=0):
    return [row for row in requests(count, seed) if row["label"] in labels]


def train(output, start, reader, head=None, *, epochs=1, dev=None, teaching=None, **options):
    task = mh.Trainer("task", mh.backbones.load(start), head, **teaching or {})
    task.fit_reader(reader, epochs, **FAST | ({} if head else {"start_from": start}) | options)
    task.train(output, dev=dev)
    return output


def renamed(rows, old, new):
    return json.loads(json.dumps(rows).replace(old, new))


def trees(relation):
    return [{"words": ["book", "a", "table"], "heads": [0, 3, 1], "relations": ["root", "det", relation]}] * 8


TOPICS = [row | {"labels": [row["label"]]} for row in requests(16)]
KINDS = {
    "Classify": ({}, requests(16), renamed(requests(16), '"taxi"', '"cab"'), ["cab"]),
    "MultiLabel": ({}, TOPICS, renamed(TOPICS, '"taxi"', '"cab"'), ["cab"]),
    "SequenceLabel": ({"crf": True}, requests(16), renamed(requests(16), "B-city", "B-area"), ["B-area"]),
    "Spans": ({}, trips(16), renamed(trips(16), '"city"', '"area"'), ["area"]),
    "Relation": ({}, trips(16), renamed(trips(16), '"lies"', '"is"'), ["is"]),
    "Dependency": ({}, trees("obj"), trees("iobj"), ["iobj"]),
}


@pytest.mark.parametrize("kind", KINDS)
def test_a_head_gains_labels_and_keeps_its_weights(kind, micro, tmp_path):
    (options, old_rows, new_rows, gained), reader = KINDS[kind], getattr(readers, f"{kind}Reader")
    old = train(tmp_path / "old", micro, reader(old_rows), getattr(heads, kind)(**options))
    new = train(tmp_path / "new", old, reader(new_rows), optimizer={"lr": 0})
    labels = mh.load(old).labels["task"]
    assert mh.load(new).labels["task"] == labels + gained

    before, after, count = saved_weights(old), saved_weights(new), len(labels)
    places = {"transitions": np.ix_(*[[*range(count), -1]] * 2)}
    places["edges"] = ..., [part * (count + 1) + label for part in range(3) for label in range(count)]
    assert any(before[name].shape != after[name].shape for name in before)
    for name, weight in before.items():
        kept = next((at for key, at in places.items() if key in name), (..., slice(weight.shape[-1])))
        np.testing.assert_array_equal(after[name][kept], weight)


def test_new_tags_must_be_in_the_saved_scheme(micro, tmp_path):
    old = train(tmp_path / "old", micro, readers.SequenceLabelReader(requests(8)), heads.SequenceLabel())
    with pytest.raises(mh.DataError, match="not in the saved task's scheme, BIO: S-area"):
        train(tmp_path / "new", old, readers.SequenceLabelReader(renamed(requests(8), "B-city", "S-area")))


def test_a_head_that_builds_its_own_outputs_cannot_gain_labels(micro, tmp_path):
    @mh.register_head("ordered")
    class Ordered(heads.Classify):
        def output_names(self, schema):
            return schema.labels[::-1]

    old = train(tmp_path / "old", micro, readers.ClassifyReader(intents("book", "taxi")), Ordered())
    with pytest.raises(mh.DataError, match=r"(?s)saved head lacks: 'weather'.*cannot gain labels"):
        train(tmp_path / "new", old, readers.ClassifyReader(requests(16)))


@pytest.mark.slow
def test_the_old_model_keeps_its_labels_alive_on_raw_text_that_has_the_new_one_too(micro, tmp_path):
    old = train(tmp_path / "old", micro, readers.ClassifyReader(intents("book", "taxi")), heads.Classify(), epochs=3)
    data, test = readers.ClassifyReader(intents("weather")), {"task": requests(60, 5)}
    teaching = {"teacher": str(old), "unlabelled": [{"text": row["text"]} for row in requests(150, 2)]}
    taught = train(tmp_path / "taught", old, data, epochs=30, teaching=teaching, unlabelled_epochs=1)
    plain = train(tmp_path / "plain", old, data, epochs=30)
    with_teacher, without = (mh.load(run).evaluate(test)["task"]["accuracy"] for run in (taught, plain))
    assert with_teacher > 0.95 and without < 0.7


@pytest.mark.slow
def test_a_tagger_learns_a_kind_of_span_that_its_teacher_is_sure_is_outside(micro, tmp_path):
    def with_times(rows):
        for row in rows:
            pairs = zip(row["words"], row["tags"], strict=True)
            yield row | {"tags": ["B-time" if word in ("today", "now") else tag for word, tag in pairs]}

    old = train(tmp_path / "old", micro, readers.SequenceLabelReader(requests(64)), heads.SequenceLabel(), epochs=5)
    teaching = {"teacher": str(old), "unlabelled": [{"text": row["text"]} for row in requests(150, 2)]}
    data = readers.SequenceLabelReader(list(with_times(requests(32, 3))))
    new = train(tmp_path / "new", old, data, epochs=15, teaching=teaching, unlabelled_epochs=1)
    scores = mh.load(new).evaluate({"task": list(with_times(requests(60, 5)))}, per_label=True)["task"]["per_label"]
    assert scores["time"]["f1"] > 0.95 and scores["city"]["f1"] > 0.95


@pytest.mark.parametrize("texts", [None, [{"text": "book a table in oslo"}]])
def test_only_a_teacher_that_has_unlabelled_text_spares_the_warning_of_lost_labels(micro, tmp_path, texts):
    old = train(tmp_path / "old", micro, readers.ClassifyReader(intents("book", "taxi", count=16)), heads.Classify())
    task = mh.Trainer("task", mh.backbones.load(old), teacher=str(old), unlabelled=texts)
    with warnings.catch_warnings(record=True, action="always") as said:
        task.fit_reader(readers.ClassifyReader(intents("weather")), 1, start_from=old)
    said = " ".join(str(warning.message) for warning in said)
    assert ("only 0 of its 2 saved labels" in said) == (texts is None) and "nothing to learn" not in said


def test_further_training_scores_the_starting_model_and_warns_of_lost_labels(micro, tmp_path, capsys):
    dev = requests(24, 1)
    old = train(tmp_path / "old", micro, readers.ClassifyReader(requests(64)), heads.Classify(), epochs=3)
    with warnings.catch_warnings(record=True, action="always") as said:
        new = train(tmp_path / "new", old, readers.ClassifyReader(intents("taxi")), epochs=9, dev=dev, progress=True)
    right = mh.load(old).evaluate({"task": dev})
    assert json.loads((new / "scores.json").read_text())["start"] == right
    assert f"scores {right['task']['accuracy']:.4f} in accuracy" in " ".join(capsys.readouterr().err.split())
    said = " ".join(str(warning.message) for warning in said)
    assert "has only 1 of its 3 saved labels" in said and "the new model is worse than" in said
