"""Finished models become one, with no labels."""

import json

import numpy as np
import pytest
import yaml
from safetensors.numpy import load_file, save_file

import multihead as mh
from multihead import heads, readers
from multihead.config.file import ConfigFile
from multihead.readers.ops import Replace
from multihead.training.from_config import plan_config
from tests.distributed.parts import train_here
from tests.micro import dev_readers, requests, reviews, same, saved_weights, three_tasks, write_backbone, write_rows
from tests.teaching.parts import cli, scores_of, student_of, taught_batches

pytestmark = pytest.mark.filterwarnings("ignore::multihead.MultiheadWarning")

RAW = [row["text"] for row in requests(60, 5) + reviews(60, 5)]


@pytest.fixture(scope="module")
def merged(micro, tmp_path_factory):
    """A run and its export have taught a model of one layer, in `merged`."""
    folder = tmp_path_factory.mktemp("merge")
    three_tasks(micro, epochs=10).train(folder / "first")
    mh.export(folder / "first", folder / "onnx")
    (folder / "raw.txt").write_text("\n".join(RAW))
    write_rows(folder / "reviews.jsonl", reviews(24, 1))
    tasks = {
        "slots": {"teacher": "first"},
        "feeling": {"teacher": {"model": "onnx", "task": "mood"}, "dev": "reviews.jsonl"},
    }
    config = {"backbone": {"name": str(micro), "layers": 1}, "unlabelled": "raw.txt", "optimizer": {"lr": 5e-3}}
    (folder / "merge.yml").write_text(yaml.safe_dump(config | {"num_epochs": 4, "tasks": tasks}, sort_keys=False))
    train_here(folder / "merge.yml", folder / "merged")
    return folder


@pytest.mark.slow
def test_a_student_of_a_run_and_an_export_answers_as_they_do_on_new_text(merged):
    student, teacher = mh.load(merged / "merged"), mh.load(merged / "first")
    assert student.labels == {"slots": teacher.labels["slots"], "feeling": teacher.labels["mood"]}
    scores = student.evaluate({"slots": dev_readers()["slots"], "feeling": reviews(40, 9)})
    assert scores["slots"]["f1"] > 0.9 and scores["feeling"]["accuracy"] > 0.9
    assert not any("layers.1." in name for name in saved_weights(merged / "merged"))


@pytest.mark.slow
def test_the_report_sets_each_teacher_beside_its_student(merged):
    found, page = scores_of(merged / "merged")["teachers"], (merged / "merged" / "report.html").read_text()
    dev = mh.load(merged / "onnx").evaluate({"mood": reviews(24, 1)})["mood"]["accuracy"]
    assert found["feeling"]["teacher"]["dev"] == {"feeling": dev} and found["slots"]["teacher"]["dev"] == {}
    assert found["slots"]["held_out"] == 5 and 0.5 < found["slots"]["agreement"]["f1"] <= 1
    for side, run in (("teacher", "first"), ("student", "merged")):
        size = sum(weight.nbytes for weight in saved_weights(merged / run).values())
        assert found["slots"][side]["megabytes"] == pytest.approx(size / 1e6)
        assert found["slots"][side]["milliseconds"] > 0 and f"{side}: {found['slots'][side]['model']}" in page


@pytest.mark.slow
def test_a_merged_runs_own_config_repeats_it_and_the_other_commands_take_it(merged, tmp_path):
    run = merged / "merged"
    train_here(run / "config.yaml", tmp_path / "again")
    assert same(saved_weights(run), saved_weights(tmp_path / "again"))
    for line in (["evaluate", run], ["inspect", merged / "merge.yml"], ["export", run, "-o", tmp_path / "o", "--int8"]):
        cli(*line)
    assert mh.load(tmp_path / "o").predict("what a lovely stay")["feeling"]["label"] == "good"


@pytest.mark.slow
def test_a_run_may_not_replace_its_own_teacher(merged):
    before = saved_weights(merged / "first")
    trainer = student_of(merged / "first", {"mood": merged / "first"}, RAW)
    with pytest.raises(mh.ConfigError, match="Choose another output"):
        trainer.train(merged / "first", overwrite=True)
    assert same(before, saved_weights(merged / "first")) and (merged / "first" / "scores.json").exists()


def test_a_hub_classifier_needs_neither_a_type_nor_data(micro, tmp_path):
    hub, draw = write_backbone(tmp_path / "hub", width=8), np.random.default_rng(0)
    shapes = {"classifier.weight": (2, 8), "classifier.bias": 2, "pooler.dense.weight": (8, 8), "pooler.dense.bias": 8}
    head = {name: draw.normal(size=shape).astype(np.float32) for name, shape in shapes.items()}
    save_file(load_file(hub / "model.safetensors") | head, hub / "model.safetensors")
    described = {"architectures": ["BertForSequenceClassification"], "id2label": {0: "NO", 1: "YES"}}
    (hub / "config.json").write_text(json.dumps(json.loads((hub / "config.json").read_text()) | described))
    (tmp_path / "raw.txt").write_text("\n".join(RAW))
    (file := tmp_path / "c.yml").write_text(f"backbone: {micro}\nunlabelled: raw.txt\ntasks:\n  vote: {{teacher: hub}}")

    plan = plan_config(ConfigFile(file)).plan
    assert plan.tasks["vote"].labels == ("NO", "YES") and plan.sampling_reference is None
    label, train = plan.stages
    assert (label.kind, label.examples) == ("label", plan.tasks["vote"].examples) and train.steps == plan.total_steps
    assert 0 < label.work < train.work


def test_a_student_with_no_dev_data_answers_with_its_teachers_threshold(micro, tmp_path):
    rows = [
        {"text": row["text"], "label": [word for word in ("now", "soon") if word in row["words"]]}
        for row in requests(48)
    ]
    teacher = mh.Trainer("flags", mh.backbones.load(micro), heads.MultiLabel())
    teacher.fit_reader(readers.MultiLabelReader(rows), 1, progress=False)
    teacher.train(tmp_path / "teacher", dev=rows)
    student_of(micro, {"flags": tmp_path / "teacher"}, RAW, max_steps=1).train(tmp_path / "student")
    first, second = (
        json.loads((tmp_path / run / "model" / "model.json").read_text())["tasks"]["flags"]["decoder"]["state"]
        for run in ("teacher", "student")
    )
    assert second == {"threshold": first["threshold"]} and first["threshold"] != 0.5


def test_a_teacher_runs_its_own_ops_once(micro, tmp_path):
    ops = [Replace(pattern="^", replacement="now ")]
    teacher = mh.Trainer("mood", mh.backbones.load(micro), heads.Classify())
    teacher.fit_reader(readers.ClassifyReader(reviews(16), ops=ops), 1, progress=False)
    predictor, text = teacher.predictor(), "what a stay"
    for student in ({}, {"mood": readers.ClassifyReader(reviews(16))}):
        trainer = student_of(micro, {"mood": predictor}, [text], student, batch_size=1, num_epochs=1)
        examples = [batch.examples[0] for batch in taught_batches(trainer, "mood/unlabelled" if student else "mood")]
        [example] = [example for example in examples if "a copy" not in example.where]
        assert example.inputs["text"] == (text if student else f"now {text}")
        assert example.target.max() == pytest.approx(predictor.predict(text)["mood"]["score"], abs=1e-3)


def test_a_tagger_whose_teacher_would_move_its_words_is_refused(micro):
    teacher = mh.Trainer("slots", mh.backbones.load(micro), heads.SequenceLabel())
    teacher.fit_reader(readers.SequenceLabelReader(requests(8), ops=[Replace(pattern="!", replacement="")]), 1)
    with pytest.raises(mh.ConfigError, match=r"ops that could move its words.*Give the task those ops too"):
        student_of(micro, {"slots": teacher.predictor()}, RAW, {"slots": readers.SequenceLabelReader(requests(8))})
    with pytest.raises(mh.ConfigError, match="the student's own backbone"):
        mh.Trainer("slots", teacher.backbone, teacher=teacher.predictor()).fit_reader(None, unlabelled=RAW)


def test_a_student_takes_its_teachers_options_but_for_those_that_it_sets(micro, tmp_path):
    teacher = mh.Trainer("mood", mh.backbones.load(micro), heads.Classify(label_smoothing=0.2))
    teacher.fit_reader(readers.ClassifyReader(reviews(8), windows=2, max_len=40), 1)
    teacher.save(tmp_path / "first")
    (tmp_path / "raw.txt").write_text("what a stay")
    tasks = (
        "{same: &first {teacher: first}, alias: *first, other: {teacher: first, windows: false, head: {dropout: 0.3}}}"
    )
    (file := tmp_path / "c.yml").write_text(f"{{backbone: {micro}, unlabelled: raw.txt, max_len: 16, tasks: {tasks}}}")
    found = [
        (task.reader.get_config()["windows"], task.reader.max_len, task.head.label_smoothing, task.head.dropout.p)
        for task in plan_config(ConfigFile(file)).tasks.values()
    ]
    assert found == [(2, 16, 0.2, 0.1), (2, 16, 0.2, 0.1), (False, 16, 0.2, 0.3)]


@pytest.mark.parametrize(
    ("teacher", "reader", "unlabelled", "words"),
    [
        ({}, None, RAW, "has several tasks: intent, slots.*task: NAME"),
        ({"task": "intnet"}, None, RAW, "'intnet'.*intent"),
        ({"task": "tree"}, None, RAW, "cannot learn from a teacher"),
        ({"task": "intent"}, None, None, "no `train` data, and it has no `unlabelled` text"),
        ({"task": "intent"}, None, ["", " "], "can use nothing in"),
        ({"task": "intent"}, None, iter(RAW), "is an iterator"),
        ({"task": "intent"}, None, ["a.txt", "b.txt"], "a.txt"),
        ({"task": "intent"}, None, {"new": "raw.txt"}, "a mapping with no `path`"),
        ({"task": "match"}, None, RAW, "text_b"),
        ({"task": "intent"}, readers.ClassifyReader(reviews(9)), RAW, "labels that its teacher lacks: 'bad', 'good'"),
        ({"task": "slots"}, readers.ClassifyReader(reviews(9)), RAW, "type classify, but .* type sequence_label"),
    ],
)
def test_a_teacher_that_does_not_fit_is_refused(teacher, reader, unlabelled, words, micro, stranger):
    with pytest.raises(mh.MultiheadError, match=words):
        student_of(micro, {"new": {"model": stranger, **teacher}}, unlabelled, reader and {"new": reader})
