import json
import shutil
import warnings

import numpy as np
import pytest
import yaml

import multihead as mh
from multihead.cli.train import run_training
from multihead.config.file import ConfigFile
from multihead.training.data.splits import run_sets
from tests.adapting.parts import TEXTS, logits
from tests.conftest import ROOT
from tests.micro import history, requests, reviews, same, saved_weights, write_config, write_rows

pytestmark = pytest.mark.filterwarnings("ignore::multihead.MultiheadWarning")

OLD = dict.fromkeys(["intent", "slots", "mood"], TEXTS)


def cities(count, seed=0):
    return [{"text": row["text"], "label": row["words"][row["tags"].index("B-city")]} for row in requests(count, seed)]


def train(folder, name, start_from, tasks, *, resume=False, **options):
    """`tasks` gives each task's rows, or its options with the rows under `train`."""
    written = {}
    for task, given in tasks.items():
        own = dict(given) if isinstance(given, dict) else {"train": given}
        rows = write_rows(folder / f"{name}.{task}.jsonl", own.pop("train")).name
        written[task] = {"type": "classify", "train": rows, "dev": rows} | own
    config = {"start_from": str(start_from), "output": name, "num_epochs": 1, "batch_size": 8, "progress": False}
    config |= {"optimizer": {"lr": 3e-3}, "tasks": written} | options
    (folder / f"{name}.yml").write_text(yaml.safe_dump(config, sort_keys=False))
    run_training(ConfigFile(folder / f"{name}.yml"), resume=resume)
    return folder / name


@pytest.fixture(scope="module")
def first(micro, tmp_path_factory):
    """A finished run, in which `mood` has a private layer, mean pooling and a short max_len."""
    config = write_config(tmp_path_factory.mktemp("first"), micro, progress=False, num_epochs=2)
    own = {"private_layers": 1, "head.pooling": "mean", "max_len": 20}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        run_training(ConfigFile(config, {f"tasks.mood.{key}": value for key, value in own.items()}))
    return config.parent / "run"


@pytest.mark.slow
def test_added_tasks_learn_and_the_old_ones_keep_every_bit_without_their_data(first, tmp_path):
    shutil.copytree(first / "model", tmp_path / "bare")
    city = {"train": requests(160), "type": "sequence_label", "private_layers": 2}
    second = train(tmp_path, "second", "bare", {"city": city}, num_epochs=4)
    third = train(tmp_path, "third", "second", {"again": reviews(16)})
    shutil.rmtree(tmp_path / "bare")
    before, after = mh.load(first), mh.load(third)
    assert after.tasks == [*OLD, "city", "again"]
    assert same(logits(after, OLD), logits(before, OLD))
    assert [{task: row[task] for task in OLD} for row in after.predict(TEXTS)] == before.predict(TEXTS)
    assert same(logits(after, {"city": TEXTS}), logits(mh.load(second), {"city": TEXTS}))
    assert after.evaluate({"city": requests(40, 1)})["city"]["f1"] == 1


def test_python_and_yaml_train_the_same_and_the_written_config_repeats_it(first, tmp_path):
    written = train(tmp_path, "yaml", first, {"city": {"train": cities(16), "private_layers": 1}, "mood": reviews(16)})
    backbone = mh.backbones.load(first)
    tasks = [mh.Trainer("city", backbone, mh.heads.Classify(), private_layers=1), mh.Trainer("mood", backbone)]
    trainer = mh.MultiHeadTrainer(tasks, start_from=first, batch_size=8, optimizer={"lr": 3e-3}, progress=False)
    readers = {name: mh.readers.ClassifyReader(tmp_path / f"yaml.{name}.jsonl") for name in ("city", "mood")}
    plan = trainer.fit_readers_with_mixratio(readers, num_epochs=1)
    assert "Trained further: mood. Carried over unchanged, on a frozen trunk: intent, slots." in plan.notes[0]
    trainer.train(tmp_path / "python", dev=readers)
    assert trainer.predictor().tasks == [*OLD, "city"]
    run_training(ConfigFile(tmp_path / "python" / "config.yaml", {"output": str(tmp_path / "again")}))
    assert same(saved_weights(written), saved_weights(tmp_path / "python"))
    assert same(saved_weights(written), saved_weights(tmp_path / "again"))


def test_a_task_of_the_same_name_goes_on_from_its_head_labels_and_private_layers(first, tmp_path):
    """The new data has one of the two labels."""
    rows = [row for row in reviews(32, 3) if row["label"] == "good"]
    tasks = {"mood": {"train": rows, "head": {"dropout": 0.0}}}
    still = mh.load(train(tmp_path, "still", first, tasks, old_tasks="drop", optimizer={"lr": 0}))
    assert still.labels == {"mood": ["bad", "good"]} and still._tasks["mood"].reader.max_len == 20
    assert same(logits(still, {"mood": TEXTS}), logits(mh.load(first), {"mood": TEXTS}))
    before, after = saved_weights(first), saved_weights(train(tmp_path, "moved", first, tasks, old_tasks="drop"))
    for name in ("backbone.layers.0.up.weight", "private.mood.layers.0.up.weight", "heads.mood.classifier.weight"):
        assert 0 < np.abs(after[name] - before[name]).max() < 0.1


def test_a_carried_task_keeps_a_head_that_it_shared_with_one_that_goes_on(first, tmp_path):
    twins = {"one": {"train": cities(16), "private_layers": 1}, "two": {"train": cities(16), "reuse_head_with": "one"}}
    shared = train(tmp_path, "shared", first, twins)
    texts = {"one": TEXTS, "two": TEXTS}
    before, after = (
        logits(mh.load(run), texts) for run in (shared, train(tmp_path, "on", shared, {"one": cities(16)}))
    )
    assert np.array_equal(after["two"], before["two"]) and not np.allclose(after["one"], before["one"])


def test_old_tasks_drift_only_when_asked_to_and_with_a_warning(first, tmp_path):
    with pytest.warns(mh.MultiheadWarning, match="without the data of slots, mood, whose answers will change"):
        model = mh.load(train(tmp_path, "run", first, {"intent": requests(16)}, old_tasks="drift", lora=2))
    assert model.tasks == list(OLD)
    assert not np.allclose(logits(model, OLD)["slots"], logits(mh.load(first), OLD)["slots"])


@pytest.mark.parametrize(
    ("mood", "message"),
    [
        ({"train": [row | {"text_b": "now"} for row in reviews(8)]}, "A second text is ignored"),
        ({"train": reviews(8), "ops": [{"type": "lowercase"}]}, "trained with other ops on its inputs: none"),
        ({"train": reviews(8), "head": {"pooling": "max"}}, "changes pooling from 'mean' to 'max'"),
    ],
)
def test_a_task_that_goes_on_otherwise_than_it_was_trained_is_warned_of(first, tmp_path, mood, message):
    with pytest.warns(mh.MultiheadWarning, match=message):
        train(tmp_path, "run", first, {"mood": mood})


def test_a_run_resumes_exactly_but_not_from_another_model(first, tmp_path):
    origin = shutil.copytree(first / "model", tmp_path / "origin")
    tasks = {"city": {"train": cities(32), "private_layers": 1}, "intent": requests(32)}
    whole = train(tmp_path, "whole", origin, tasks, checkpoint={"every": 3, "keep": 9})
    cut = shutil.copytree(whole, tmp_path / "cut", ignore=shutil.ignore_patterns("model", "step-4"))
    train(tmp_path, "cut", origin.rename(tmp_path / "moved"), tasks, resume=True)
    assert same(saved_weights(cut), saved_weights(whole)) and history(cut) == history(whole)
    with pytest.raises(mh.ConfigError, match=r"start_from: .* in the checkpoint"):
        train(tmp_path, "cut", train(tmp_path, "other", first, {"mood": reviews(8)}), tasks, resume=True)


def test_a_carried_tasks_data_is_found_along_the_chain_for_as_long_as_it_holds(first, tmp_path):
    second = train(tmp_path, "second", first, {"city": cities(8)})
    third = train(tmp_path, "third", second, {"again": reviews(8)})
    tasks = mh.load(third)._tasks
    assert [(one.name, len(one.examples)) for one in run_sets(third, tasks, None)[1]] == [
        *((name, 24) for name in OLD),
        ("city", 8),
        ("again", 8),
    ]
    shutil.rmtree(second)
    train(tmp_path, "second", first, {"city": cities(16)})
    with pytest.warns(mh.MultiheadWarning, match="carried task 'city' is left out.*gone or has changed"):
        assert [one.name for one in run_sets(third, tasks, None)[1]] == ["again"]


def test_a_run_as_the_backbone_gives_its_encoder_alone_with_adapters_merged(first, tmp_path):
    run = train(tmp_path, "run", first, {"city": cities(16)}, old_tasks="drop", lora=2)
    merged = {name.removeprefix("backbone."): w for name, w in saved_weights(run).items() if "heads." not in name}
    for place in (run, run / "checkpoints" / "step-2"):
        assert same({name: w.numpy() for name, w in mh.backbones.load(place).state_dict().items()}, merged)


def test_an_override_starts_a_runs_own_config_from_that_run(first, tmp_path):
    overrides = {"start_from": str(first), "output": str(tmp_path), "max_steps": 3, "optimizer.lr": 0}
    run_training(ConfigFile(first / "config.yaml", overrides | {"backbone.dropout": 0.25}))
    assert same(saved_weights(tmp_path), saved_weights(first))
    assert mh.backbones.load(tmp_path).config["hidden_dropout_prob"] == 0.25


@pytest.mark.parametrize(
    ("tasks", "options", "message"),
    [
        ({"city": cities(8)}, {"frozen_layers": 0}, "frozen_layers would train the trunk.*intent, slots, mood"),
        ({"city": cities(8)}, {"frozen_layers": {0: "all", 1: 1}, "num_epochs": 2}, "old_tasks: drop"),
        ({"city": cities(8)}, {"lora": True}, "lora would train the trunk"),
        ({"city": cities(8)}, {"backbone": "some/encoder"}, "Name one or the other"),
        ({"city": {"train": cities(8), "reuse_head_with": "mood"}}, {}, "would train the head of 'mood'"),
        ({"mood": {"train": cities(8), "head": {"pooling": "pooler"}}}, {}, "changes pooling from 'mean' to 'pooler'"),
        ({"slots": requests(8)}, {}, "type classify, but goes on from one of the type sequence_label"),
        ({"mood": {"train": reviews(8), "private_layers": 2}}, {}, "private_layers 2, but .* trained on 1"),
        ({"mood": {"train": reviews(8), "head": {"pooling": "pooler"}}}, {}, "changes pooling from 'mean' to 'pooler'"),
        (
            {"intent": requests(8), "mood": {"train": reviews(8), "reuse_head_with": "intent"}},
            {},
            "intent, mood have different heads",
        ),
    ],
)
def test_what_would_harm_or_not_fit_the_old_tasks_is_refused(first, tmp_path, tasks, options, message):
    with pytest.raises(mh.MultiheadError, match=f"(?s){message}"):
        train(tmp_path, "run", first, tasks, **options)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("damage", [{"tasks": None}, {"tasks": {"mood": {}}}, {"lora": {"rank": 2}}])
def test_a_source_whose_manifest_is_damaged_is_refused(first, tmp_path, damage):
    manifest = shutil.copytree(first / "model", tmp_path / "bare") / "model.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | damage))
    with pytest.raises(mh.CheckpointError, match=r"model\.json is damaged"):
        train(tmp_path, "second", "bare", {"mood": {"train": reviews(16), "head": {"dropout": 0.0}}})


def test_a_source_that_is_no_finished_run_is_refused(first, micro, tmp_path):
    unfinished = shutil.copytree(first, tmp_path / "unfinished", ignore=shutil.ignore_patterns("model"))
    cut = shutil.copytree(first / "model", tmp_path / "cut")
    (cut / "model.safetensors").write_bytes(b"")
    sources = {
        tmp_path / "nowhere": "there is no run in",
        micro: "A pretrained encoder goes under `backbone`",
        unfinished: "no finished model.*checkpoints.step-",
        cut: "missing or damaged",
        ROOT / "tests/fixtures/format-1/export": "is an ONNX export",
    }
    for source, message in sources.items():
        with pytest.raises(mh.CheckpointError, match=message):
            train(tmp_path, "run", source, {"city": cities(8)})


def test_the_source_is_never_the_output_and_its_backbone_never_another(first, micro, tmp_path):
    with pytest.raises(mh.ConfigError, match="cannot be saved in"):
        train(tmp_path, "run", first, {"city": cities(8)}, output=str(first))

    def fitted(backbone, **options):
        task = mh.Trainer("city", backbone, mh.heads.Classify())
        task.fit_reader(mh.readers.ClassifyReader(cities(8)), num_epochs=1, progress=False, **options)
        return task

    with pytest.raises(mh.ConfigError, match="needs that run's own backbone"):
        fitted(mh.backbones.load(micro), start_from=first)
    with pytest.raises(mh.ConfigError, match="start_from, which is not set"):
        fitted(mh.backbones.load(first), old_tasks="drop")
    task = fitted(mh.backbones.load(first))
    with pytest.raises(mh.ConfigError, match="cannot be saved in"):
        task.train(first, overwrite=True)
    task.train()
    with pytest.raises(mh.ConfigError, match="no longer has the weights that intent, slots, mood were trained on"):
        fitted(task.backbone, start_from=first)
