"""What a run chooses by itself, and that a run of the first release keeps the choices of its day."""

import json
import random
import shutil
from collections import Counter

import numpy as np
import pytest
import yaml
from sklearn.linear_model import LogisticRegression, RidgeCV

import multihead as mh
from multihead import backbones, heads, readers
from multihead.core.encoder import EncoderInfo
from multihead.heads.probes import fit_ridge, fit_sigmoid, fit_softmax
from multihead.planning.automatic import auto_rate
from tests.conftest import ROOT
from tests.distributed.mix import alike
from tests.micro import history, requests, reviews, run_command, same, saved_weights, write_config, write_rows

pytestmark = pytest.mark.filterwarnings("ignore::multihead.MultiheadWarning")


def fitted(backbone, head, reader, **options):
    task = mh.Trainer("t", backbones.load(backbone), head)
    task.fit_reader(reader, **{"progress": False} | options)
    return task


def plan_of(backbone, sizes, **options):
    encoder = backbones.load(backbone)
    tasks = [mh.Trainer(f"t{at}", encoder, heads.Classify(), **extra) for at, (_, extra) in enumerate(sizes)]
    data = [readers.ClassifyReader(reviews(size, seed)) for seed, (size, _) in enumerate(sizes)]
    return mh.MultiHeadTrainer(tasks, batch_size=4, **options).fit_readers_with_mixratio(data)


@pytest.mark.parametrize(
    ("sizes", "budgets"),
    [
        ([(40, {})], [300]),
        ([(200, {})], [500]),
        ([(2000, {})], [1500]),
        ([(40, {}), (2000, {})], [1500, 1500]),
        ([(2000, {}), (40, {"mix_ratio": 0.5})], [1500, 750]),
        ([(40, {}), (2000, {"mix_ratio": 5})], [300, 1500]),
        ([(40, {}), (2000, {"auxiliary": True})], [300, 300]),
    ],
)
def test_the_automatic_length_gives_every_task_enough(micro, sizes, budgets):
    assert list(plan_of(micro, sizes).budgets.values()) == budgets


@pytest.mark.parametrize("sizes", [(8, 800), (800, 8)])
def test_a_small_task_beside_a_large_one_gets_a_warning_whichever_is_the_reference(micro, sizes):
    [warning] = plan_of(micro, [(size, {}) for size in sizes]).warnings
    assert "is repeated very often: 300 passes over 8 examples" in warning


def test_a_given_length_is_taken_as_it_is(micro):
    assert plan_of(micro, [(40, {})], num_epochs=2).total_steps == 20


@pytest.mark.parametrize(("width", "depth", "rate"), [(384, 6, 1e-4), (768, 12, 3.5e-5), (128, 2, 3e-4)])
def test_the_rate_falls_with_the_backbones_size(width, depth, rate):
    assert auto_rate(EncoderInfo("bert", width, depth, 100, width, 512)) == rate


@pytest.mark.slow
def test_an_automatic_run_writes_its_choices_into_a_config_that_repeats_it(micro, tmp_path):
    train, dev = (write_rows(tmp_path / f"{seed}.jsonl", reviews(16, seed)) for seed in (0, 1))
    fitted(micro, heads.Classify(), readers.ClassifyReader(train), batch_size=8).train(tmp_path / "run", dev=dev)
    config = yaml.safe_load((tmp_path / "run" / "config.yaml").read_text())
    assert (config["num_epochs"], config["optimizer"]["lr"], config["defaults"]) == (30, 3e-4, 2)
    assert [config["tasks"]["t"]["head"][key] for key in ("pooling", "init")] == ["mean", "fit"]
    assert sum("dev" in line for line in history(tmp_path / "run")) == 15
    done = run_command("train", tmp_path / "run" / "config.yaml", f"output={tmp_path / 'again'}")
    assert done.returncode == 0, done.stderr
    assert same(saved_weights(tmp_path / "again"), saved_weights(tmp_path / "run"))


@pytest.mark.parametrize(
    ("config", "pooling"),
    [
        ({"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False}, "first"),
        ({"pooling_mode_cls_token": False, "pooling_mode_mean_tokens": True}, "mean"),
        ({"pooling_mode": "cls", "include_prompt": True}, "first"),
    ],
)
def test_a_head_pools_as_its_sentence_encoder_did_also_in_a_later_run(micro, tmp_path, config, pooling):
    folder = shutil.copytree(micro, tmp_path / "encoder")
    (folder / "1_Pooling").mkdir()
    (folder / "1_Pooling" / "config.json").write_text(json.dumps(config))
    task = fitted(folder, heads.Classify(), readers.ClassifyReader(reviews(8)))
    task.save(tmp_path / "model")
    later = fitted(tmp_path / "model", heads.Classify(), readers.ClassifyReader(reviews(8)))
    assert task.head.get_config()["pooling"] == later.head.get_config()["pooling"] == pooling


@pytest.mark.parametrize("poolings", [("auto", "first"), ("first", "auto")])
def test_either_of_two_tasks_that_share_a_head_may_state_its_pooling(micro, poolings):
    encoder, (first, second) = backbones.load(micro), (heads.Classify(pooling=pooling) for pooling in poolings)
    tasks = [mh.Trainer("a", encoder, first), mh.Trainer("b", encoder, second, reuse_head_with="a")]
    mh.MultiHeadTrainer(tasks).fit_readers_with_mixratio([readers.ClassifyReader(reviews(8, seed)) for seed in (0, 1)])
    assert first.get_config()["pooling"] == "first"


def test_a_subclass_that_reads_the_first_token_still_gets_it(micro):
    class Doubled(heads.Classify):
        def forward(self, inputs):
            return {"logits": 2 * self.classifier(inputs["first_token"])}

    task = fitted(micro, Doubled(), readers.ClassifyReader(reviews(16)), num_epochs=1, batch_size=8)
    assert task.train().steps == 2 and task.head.get_config()["pooling"] == "first"


def flagged(rows):
    return [row | {"label": [row["label"], *(["polite"] if "please" in row["text"] else [])]} for row in rows]


def graded(rows):
    return [row | {"label": 10 + 5 * (row["label"] == "good")} for row in rows]


@pytest.mark.parametrize(
    ("head", "reader", "rows"),
    [
        (heads.Classify, readers.ClassifyReader, requests),
        (heads.SequenceLabel, readers.SequenceLabelReader, requests),
        (heads.MultiLabel, readers.MultiLabelReader, lambda *args: flagged(requests(*args))),
        (heads.Regression, readers.RegressionReader, lambda *args: graded(reviews(*args))),
    ],
)
def test_a_fitted_head_knows_its_task_before_any_training(micro, head, reader, rows):
    def first_loss(**options):
        task = fitted(micro, head(dropout=0.0, **options), reader(rows(128, 0)))
        return task.train_one_step(task.get_one_batch()).losses["t"]

    assert first_loss() < 0.9 * first_loss(init="random")


def test_weights_that_were_set_by_hand_are_not_fitted_over(micro):
    task = fitted(micro, heads.Classify(), readers.ClassifyReader(reviews(16)))
    task.head.classifier.weight.set_value(np.ones((16, 2), "float32"))
    task.fit_reader(readers.ClassifyReader(reviews(16)))
    assert (task.head.classifier.weight.numpy() == 1).all()


@pytest.fixture
def features():
    draw = np.random.default_rng(0)
    raw = 3 * draw.normal(size=(300, 12)) + 5
    centred = raw - raw.mean(0)
    return (
        raw,
        centred / np.linalg.norm(centred, axis=1).mean(),
        centred @ draw.normal(size=(12, 3)) + draw.normal(size=(300, 3)),
    )


def test_the_logistic_fits_agree_with_scikit_learn(features):
    raw, scaled, signal = features
    weight, bias = fit_softmax(raw, signal.argmax(1), np.ones(3))
    shares = np.exp(raw @ weight + bias)
    expected = LogisticRegression(C=10, tol=1e-8).fit(scaled, signal.argmax(1)).predict_proba(scaled)
    assert np.allclose(shares / shares.sum(1, keepdims=True), expected, atol=0.02)
    weight, bias = fit_sigmoid(raw, (signal > 0).astype(float))
    expected = LogisticRegression(C=10, tol=1e-8).fit(scaled, signal[:, 1] > 0).predict_proba(scaled)[:, 1]
    assert np.allclose(1 / (1 + np.exp(-(raw @ weight + bias)[:, 1])), expected, atol=0.02)


def test_the_ridge_fit_agrees_with_scikit_learn(features):
    raw, scaled, signal = features
    weight, bias = fit_ridge(raw, signal[:, 0])
    assert np.allclose(
        (raw @ weight + bias)[:, 0], RidgeCV(np.geomspace(0.1, 1000, 17)).fit(scaled, signal[:, 0]).predict(scaled)
    )


def held_out(config, task):
    done = run_command("inspect", config, "--task", task, "--split", "dev", "--json")
    return [json.loads(line) for line in done.stdout.splitlines()]


@pytest.mark.parametrize("seed", range(5))
def test_dev_fraction_keeps_the_labels_shares_and_every_label_in_train(micro, tmp_path, seed):
    sizes = {"a": 100, "b": 40, "c": 20, "d": 10, "e": 1}
    rows = [{"text": f"{label} {number}", "label": label} for label, size in sizes.items() for number in range(size)]
    random.Random(seed).shuffle(rows)
    reader = readers.ClassifyReader(rows, dev_fraction=0.2)
    fitted(micro, heads.Classify(), reader, seed=seed, max_steps=1).train(tmp_path)
    held = Counter(rows[row]["label"] for row in json.loads((tmp_path / "dev_rows.json").read_text())["t"])
    assert held == {"a": 20, "b": 8, "c": 4, "d": 2}


@pytest.mark.slow
def test_tasks_on_the_same_texts_hold_out_the_same_rows_and_the_run_keeps_them(micro, tmp_path):
    common = {"train": "requests.train.jsonl", "dev_fraction": 0.25}
    tasks = {"slots": {"type": "sequence_label", **common}, "intent": {"type": "classify", **common}}
    config = write_config(tmp_path, micro, tasks=tasks, num_epochs=1)
    assert [row["text"] for row in held_out(config, "intent")] == [
        " ".join(row["words"]) for row in held_out(config, "slots")
    ]
    trained = json.loads(run_command("train", config, "--json").stdout)
    assert alike(json.loads(run_command("evaluate", tmp_path / "run", "--json").stdout), trained)


@pytest.fixture
def first_release(tmp_path):
    """A run that the first release began from a config that sets nothing, and what it went on to."""
    return shutil.copytree(ROOT / "tests" / "fixtures" / "defaults-1", tmp_path / "saved")


def ends_as_it_did(folder):
    expected = json.loads((folder / "expected.json").read_text())
    found = history(folder / "run")
    for line in found:
        line.get("dev", {}).get("intent", {}).pop("ece", None)  # the first release did not have this metric
    return len(expected) == 12 and alike(found, expected, 1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("options", [[], ["--nproc", 2]])
def test_a_first_release_run_resumes_from_a_config_that_leans_on_the_defaults(first_release, options):
    done = run_command("train", first_release / "bare.yaml", "--resume", *options)
    assert done.returncode == 0 and "Resuming from step 5" in done.stderr, done.stderr
    assert len(history(first_release / "run")) == 12 if options else ends_as_it_did(first_release)
    assert run_command("evaluate", first_release / "run").returncode == 0


def test_a_first_release_run_resumes_from_a_script_that_leans_on_the_defaults(first_release):
    encoder, data = backbones.load(first_release / "backbone"), first_release / "requests.jsonl"
    tasks = [mh.Trainer("intent", encoder, heads.Classify()), mh.Trainer("slots", encoder, heads.SequenceLabel())]
    trainer = mh.MultiHeadTrainer(tasks, progress=False)
    kinds = readers.ClassifyReader, readers.SequenceLabelReader
    assert trainer.fit_readers_with_mixratio([kind(data, dev_fraction=0.2) for kind in kinds]).total_steps == 120
    trainer.train(first_release / "run", resume=True)
    assert ends_as_it_did(first_release)
