"""Spans, relations, choices, lemmas and vectors in one model: from its config to its report and its students."""

import json
import warnings

import numpy as np
import pytest
import yaml

import multihead as mh
from tests.distributed.parts import train_here
from tests.inference.models import near
from tests.inference.test_predict_command import predict
from tests.micro import write_rows
from tests.tasks.toys import TASKS, inflected, quizzes, trips

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::multihead.MultiheadWarning")]
TEXT = "please oslo to lima now"


def trained(folder, tasks, **settings):
    config = {"batch_size": 16, "optimizer": {"lr": 5e-3}, "tasks": tasks, **settings}
    (folder / "config.yml").write_text(yaml.safe_dump(config, sort_keys=False))
    with warnings.catch_warnings(action="ignore"):
        train_here(folder / "config.yml", folder / "run")
    return folder / "run"


def main_scores(run):
    return {
        task: next(iter(found.values())) for task, found in json.loads((run / "scores.json").read_text())["dev"].items()
    }


@pytest.fixture(scope="module")
def run(micro, tmp_path_factory):
    folder, tasks = tmp_path_factory.mktemp("five"), {}
    for name, (options, rows) in TASKS.items():
        splits = {"train": rows(128), "dev": rows(32, 1)}
        tasks[name] = options | {key: str(write_rows(folder / f"{name}.{key}.jsonl", of)) for key, of in splits.items()}
    return trained(folder, tasks, backbone={"name": str(micro), "dropout": 0.0}, num_epochs=15)


def test_each_learns_and_the_saved_model_scores_as_the_run_did(run):
    scores = main_scores(run)
    assert min(scores.values()) > 0.9, scores
    again = mh.load(run).evaluate({name: rows(32, 1) for name, (_, rows) in TASKS.items()})
    assert {name: next(iter(found.values())) for name, found in again.items()} == pytest.approx(scores)


def test_raw_text_gives_entities_and_their_relations_in_one_pass(run):
    model, passes = mh.load(run), []
    scores = model._runtime.scores
    model._runtime.scores = lambda batch: passes.append(len(batch.tokens.lengths)) or scores(batch)
    [answer] = model.predict([TEXT])
    assert passes == [1]
    assert [(span["text"], span["label"]) for span in answer["nested"]["spans"]] == [
        ("oslo", "city"),
        ("to lima", "leg"),
        ("lima", "city"),
    ]
    [route] = answer["routes"]["relations"]
    assert [route["subject"], route["object"], route["label"]] == [*answer["cities"]["spans"], "leads"]

    given = {"text": TEXT, "subject": [7, 11], "object": [15, 19]}
    marked = "please <e1> oslo </e1> to <e2>lima</e2> now"
    pair = {"routes": near({"label": "leads", "score": route["score"]})}
    assert model.predict([given, TEXT, marked], tasks=["routes"]) == [pair, {"routes": near(answer["routes"])}, pair]


def test_relations_go_to_label_studio_and_come_back(run, tmp_path):
    (tmp_path / "in.txt").write_text(TEXT)
    predict(run, tmp_path / "in.txt", "--label-studio", "--tasks", "cities,routes", "-o", tmp_path / "tasks.json")
    [task] = json.loads((tmp_path / "tasks.json").read_text())
    [example] = mh.readers.RelationReader([{"data": task["data"], "annotations": task["predictions"]}]).read()
    assert (example.inputs, example.target) == ({"text": TEXT, "subject": [7, 11], "object": [15, 19]}, "leads")


def test_a_student_with_no_labels_learns_each_from_that_model(run, micro, tmp_path):
    pairs = [{"text": row["text"], **row["relations"][0]} for row in trips(128, 2)]
    pairs += [row | {"subject": row["object"], "object": row["subject"]} for row in pairs]
    texts = {"nested": trips(256, 2), "routes": pairs, "quiz": quizzes(256, 2), "lemmas": inflected(256, 2)}
    tasks = {
        name: {
            "teacher": str(run),
            "unlabelled": str(write_rows(tmp_path / f"{name}.jsonl", rows)),
            "dev": str(write_rows(tmp_path / f"{name}.dev.jsonl", TASKS[name][1](32, 1))),
        }
        for name, rows in texts.items()
    }
    student = trained(tmp_path, tasks, backbone={"name": str(micro), "dropout": 0.0}, max_steps=450)
    scores = main_scores(student)
    assert min(scores.values()) > 0.9, scores


def test_the_report_shows_the_mistakes_of_each(run, micro, tmp_path):
    tasks = yaml.safe_load((run.parent / "config.yml").read_text())["tasks"]
    del tasks["cities"], tasks["routes"]["entities"]
    report = (trained(tmp_path, tasks, backbone=str(micro), max_steps=5) / "report.html").read_text()
    assert report.count('<ol class="mistakes">') >= len(tasks)
    assert "<dt>missed</dt>" in report


def test_sentence_transformers_gives_the_vectors_of_an_export(run, tmp_path):
    from sentence_transformers import SentenceTransformer

    for _ in range(2):  # the second replaces the first
        folder = mh.export(run, tmp_path / "encoder", format="sentence-transformers").path
    texts = [TEXT, "rain", "oslo " * 80]
    ours = [answer["search"]["vector"] for answer in mh.load(run).predict(texts, tasks=["search"])]
    np.testing.assert_allclose(SentenceTransformer(str(folder), device="cpu").encode(texts), ours, atol=1e-5)
    with pytest.raises(mh.ConfigError, match="None of the tasks quiz gives vectors"):
        mh.export(run, tmp_path / "other", format="sentence-transformers", tasks=["quiz"])
