"""What a task learns about its confidence on dev is saved, resumed, exported and served."""

import json
import random
import warnings

import pytest
import yaml

import multihead as mh
from multihead import heads, readers
from multihead.config.file import ConfigFile
from multihead.training.from_config import build_trainer
from tests.distributed.mix import alike
from tests.micro import FILLERS, REQUESTS, StopAt, history, requests, three_tasks, write_rows
from tests.server.processes import Server

pytestmark = pytest.mark.slow

TEXTS = ["book a table in oslo now", "will it rain in lima", "such an awful stay", "thanks again"]


def strays(count):
    draw = random.Random(0)
    return [{"text": " ".join(draw.choices(FILLERS, k=3)), "label": "other"} for _ in range(count)]


def write_config(folder, micro):
    write_rows(folder / "train.jsonl", requests(64))
    write_rows(folder / "dev.jsonl", requests(50, 1))
    write_rows(folder / "mixed.jsonl", requests(50, 1) + strays(12))
    files = {"train": "train.jsonl", "dev": "dev.jsonl"}
    tasks = {
        "intent": {"type": "classify", **files, "dev": "mixed.jsonl", "unknown": "other"},
        "strict": {"type": "classify", **files, "unknown": "no", "unknown_share": 0.2, "reuse_head_with": "intent"},
        "slots": {"type": "sequence_label", **files},
        "flags": {"type": "multi_label", **files, "head": {"threshold": "per_label"}},
    }
    config = {
        "backbone": str(micro),
        "output": "run",
        "num_epochs": 2,
        "batch_size": 8,
        "optimizer": {"lr": 3e-3},
        "progress": False,
    }
    (folder / "config.yml").write_text(yaml.safe_dump(config | {"tasks": tasks}, sort_keys=False))
    return folder / "config.yml"


def train(config, hooks=(), **options):
    recipe = ConfigFile(config)
    trainer = build_trainer(recipe)
    trainer.hooks = list(hooks)
    trainer.fit_readers_with_mixratio(recipe.readers("train"))
    trainer.train(recipe.output, dev=recipe.readers("dev"), **options)
    return recipe.output


def states(folder):
    tasks = json.loads((folder / "model.json").read_text())["tasks"]
    return {name: task["decoder"]["state"] for name, task in tasks.items()}


@pytest.fixture(scope="module")
def run(micro, tmp_path_factory):
    with warnings.catch_warnings(action="error", category=mh.MultiheadWarning):
        return train(write_config(tmp_path_factory.mktemp("confidence"), micro))


def test_a_saved_model_scores_dev_as_training_did_and_tasks_on_one_head_keep_their_own_unknown(run):
    model, saved = mh.load(run), json.loads((run / "scores.json").read_text())["dev"]
    assert alike(
        model.evaluate(dict.fromkeys(saved, run.parent / "dev.jsonl") | {"intent": run.parent / "mixed.jsonl"}),
        saved,
    )
    assert saved["intent"]["unknown_recall"] > 0 and "unknown_recall" not in saved["strict"]
    assert (saved["strict"]["accuracy"], saved["strict"]["closed_set_accuracy"]) == (0.8, 1)
    answers = model.predict([row["text"] for row in requests(50, 1) + strays(12)])
    assert [{answer[name]["label"] for answer in answers} - {*REQUESTS} for name in list(saved)[:2]] == [
        {"other"},
        {"no"},
    ]
    assert {name: set(state) for name, state in states(run / "model").items()} == {
        "intent": {"temperature", "scope"},
        "strict": {"temperature", "scope"},
        "slots": {"calibration", "min_score"},
        "flags": {"calibration", "threshold", "thresholds"},
    }


def test_a_checkpoint_has_what_was_tuned_at_its_step(run):
    [checkpoint] = (run / "checkpoints").glob(f"step-{json.loads((run / 'scores.json').read_text())['best_step']}")
    assert mh.load(checkpoint).predict(TEXTS, top_k=2) == mh.load(run).predict(TEXTS, top_k=2)


def test_the_report_plots_the_reliability_of_each_task(run):
    assert (run / "report.html").read_text().count('aria-label="Reliability"') == len(states(run / "model"))


def test_a_resumed_run_ends_with_the_same_calibration(run, micro, tmp_path):
    config = write_config(tmp_path, micro)
    train(config, hooks=[StopAt(11)])
    assert history(tmp_path / "run")[-1]["step"] == 11
    resumed = train(config, resume=True)
    assert states(resumed / "model") == states(run / "model")


@pytest.mark.filterwarnings("ignore:int8 costs")
@pytest.mark.parametrize(("int8", "tolerance"), [(False, 1e-3), (True, 0.05)])
def test_an_export_gives_the_same_answers(run, tmp_path, int8, tolerance):
    mh.export(run, tmp_path / "export", int8=int8)
    assert states(tmp_path / "export") == states(run / "model")
    texts = TEXTS[:2] if int8 else TEXTS  # the others are like no training text, and lie on a threshold
    assert alike(mh.load(tmp_path / "export").predict(texts), mh.load(run).predict(texts), tolerance)


def test_the_server_gives_the_same_answers(run, tmp_path):
    with Server(run, tmp_path) as server:
        assert alike(server.post({"inputs": TEXTS})[1]["predictions"], mh.load(run).predict(TEXTS))


def test_the_first_defaults_leave_scores_as_they_are(micro):
    trainer = three_tasks(micro, defaults=1)
    trainer.train(dev={"intent": requests(40, 1), "slots": requests(40, 1)})
    tuned = trainer.predictor().predict(TEXTS)
    plain = three_tasks(micro, defaults=1)
    plain.train()
    assert tuned == plain.predictor().predict(TEXTS)


def classifier(backbone, head=None, reader=None, **options):
    trainer = mh.MultiHeadTrainer([mh.Trainer("intent", mh.backbones.load(backbone), head)], progress=False, **options)
    trainer.fit_readers_with_mixratio({"intent": readers.ClassifyReader(requests(64), **reader or {})}, num_epochs=1)
    return trainer


@pytest.mark.filterwarnings("ignore:config.yaml cannot repeat")
@pytest.mark.parametrize(("head", "options"), [({"calibrate": False}, {}), ({}, {"defaults": 1})])
def test_calibration_can_be_turned_off(micro, tmp_path, head, options):
    classifier(micro, heads.Classify(**head), **options).train(tmp_path, dev={"intent": requests(20, 1)})
    assert states(tmp_path / "model") == {"intent": {}}


def test_unknown_may_be_set_on_the_head_and_warns_without_a_dev_set(micro):
    trainer = classifier(micro, heads.Classify(unknown="other"))
    with pytest.warns(mh.MultiheadWarning, match="no dev set, so a text is 'other' whenever"):
        trainer.train()
    with warnings.catch_warnings(action="error", category=mh.MultiheadWarning):
        assert "unknown_recall" in trainer.predictor().evaluate({"intent": strays(3)})["intent"]


@pytest.mark.parametrize(("reader", "label"), [({}, "other"), ({"unknown": "else"}, "else")])
def test_a_run_that_starts_from_another_keeps_its_unknown_unless_it_names_one(run, reader, label):
    trainer = classifier(run, reader=reader | {"unknown_share": 0.1}, start_from=run, old_tasks="drop")
    trainer.train(dev={"intent": requests(50, 1)})
    answers = trainer.predictor().predict([row["text"] for row in requests(50, 1)])
    assert [answer["intent"]["label"] for answer in answers].count(label) == 5
