import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

import multihead as mh
from multihead import readers
from tests.micro import StopAt, dev_readers, history, reviews, same, saved_weights, three_tasks, weights_of

pytestmark = pytest.mark.filterwarnings("ignore:config.yaml cannot repeat")


def elaborate(micro, **options):
    """A run with everything that has a state or a schedule."""
    noisy = readers.ClassifyReader(reviews(64), ops=[{"type": "word_dropout", "inputs": "text", "rate": 0.3}])
    settings = {
        "data": {"mood": noisy},
        "mood": {"mix_ratio": mh.Scheduler({0: 0, 1: 1.5}), "batch_size": mh.Scheduler({0: 8, 2: 3})},
        "frozen_layers": mh.Scheduler({0: 1, 2: 0}),
        "optimizer": {"lr": 3e-3, "ema": 0.9},
        "sampling": "random",
        "checkpoint": {"every": 10},
    }
    return three_tasks(micro, **settings | options)


@pytest.fixture(scope="module")
def unbroken(micro, tmp_path_factory):
    run = tmp_path_factory.mktemp("unbroken")
    elaborate(micro).train(run, dev=dev_readers())
    return run


def assert_equal_runs(run, unbroken):
    assert same(saved_weights(run), saved_weights(unbroken))
    assert history(run) == history(unbroken)


@pytest.mark.slow
def test_a_run_resumed_again_and_again_ends_where_an_unbroken_one_does(micro, unbroken, tmp_path):
    for stop in (3, 8, 21, 40):
        assert elaborate(micro, hooks=[StopAt(stop)]).train(tmp_path, dev=dev_readers(), resume=True).steps == stop
    for _ in range(2):  # the second time there is nothing left to do
        elaborate(micro).train(tmp_path, dev=dev_readers(), resume=True)
        assert_equal_runs(tmp_path, unbroken)


@pytest.mark.slow
@pytest.mark.parametrize("file", ["model.safetensors", "optimizer.safetensors", "state.json"])
def test_a_truncated_checkpoint_falls_back_to_the_one_before(micro, unbroken, tmp_path, file):
    elaborate(micro, hooks=[StopAt(33)]).train(tmp_path, dev=dev_readers())
    victim = tmp_path / "checkpoints" / "step-33" / file
    victim.write_bytes(victim.read_bytes()[:-9])
    with pytest.warns(mh.MultiheadWarning, match="step-33 is not whole, so training resumes from step 30"):
        elaborate(micro).train(tmp_path, dev=dev_readers(), resume=True)
    assert_equal_runs(tmp_path, unbroken)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"batch_size": 4}, "batch_size: 8 in the checkpoint, 4 now"),
        ({"epochs": 4}, "num_epochs: 3 in the checkpoint, 4 now"),
        ({"optimizer": {"lr": 1e-3, "ema": 0.9}}, "optimizer.lr: 0.003 in the checkpoint, 0.001 now"),
        ({"dropout": 0.2}, "tasks.intent.head.dropout: 0.1 in the checkpoint, 0.2 now"),
        (
            {"data": {"mood": readers.ClassifyReader(reviews(64, 5))}},
            'mood.train: "64 examples, .* in the checkpoint, "64',
        ),
    ],
)
def test_a_resume_with_other_data_or_settings_is_refused_with_both_sides(micro, unbroken, change, message):
    before = {path: path.read_bytes() for path in unbroken.rglob("*.*") if path.is_file()}
    with pytest.raises(mh.ConfigError, match=message):
        elaborate(micro, **change).train(unbroken, dev=dev_readers(), resume=True)
    assert before == {path: path.read_bytes() for path in unbroken.rglob("*.*") if path.is_file()}


def test_a_newer_format_is_refused_and_left_as_it_is(micro, unbroken, tmp_path):
    run = Path(shutil.copytree(unbroken, tmp_path / "run"))
    files = [run / "model" / "model.json", *run.glob("checkpoints/*/state.json")]
    for file in files:
        file.write_text(json.dumps(json.loads(file.read_text()) | {"format_version": 99}))
    with pytest.raises(mh.CheckpointError, match=r"format version 99.*upgrade"):
        mh.load(run)
    with pytest.raises(mh.CheckpointError, match=r"format version 99.*upgrade"):
        elaborate(micro).train(run, dev=dev_readers(), resume=True)
    assert all(file.exists() for file in files)


@pytest.mark.parametrize("file", ["model.safetensors", "model.json", "tokenizer.json"])
def test_a_damaged_model_is_a_clear_error(unbroken, tmp_path, file):
    model = Path(shutil.copytree(unbroken / "model", tmp_path / "model"))
    (model / file).write_bytes((model / file).read_bytes()[:100])
    with pytest.raises(mh.CheckpointError, match=f"{file}|The tokenizer in"):
        mh.load(model)


def test_nothing_in_a_run_is_a_pickle(unbroken):
    kinds = {path.suffix for path in unbroken.rglob("*") if path.is_file() and path.name != ".lock"}
    assert kinds <= {".json", ".jsonl", ".yaml", ".html", ".safetensors"}


class Fragile(mh.heads.Classify):
    """Its loss is infinite on the third label."""

    def loss(self, scores, inputs):
        total, count = super().loss(scores, inputs)
        (labels,) = (inputs[name] for name, spec in self.inputs_attrs["reader"].items() if spec.target)
        return total / (labels != 2).all().astype("float32"), count


def test_a_loss_that_is_not_finite_stops_the_run_before_it_spoils_the_weights(micro, tmp_path):
    rows = reviews(64)
    rows[37]["label"] = "poison"
    file = tmp_path / "rows.tsv"
    file.write_text("text\tlabel\n" + "".join(f"{row['text']}\t{row['label']}\n" for row in rows))
    task = mh.Trainer("mood", mh.backbones.load(micro), Fragile(), batch_size=4)
    task.fit_reader(readers.ClassifyReader(file), checkpoint={"every": 1}, progress=False)
    with pytest.raises(mh.DataError, match=r"not finite(.|\n)*Task 'mood', rows: \[[^]]*rows.tsv, line 39\]\n"):
        task.train(tmp_path / "run")
    saved = load_file(tmp_path / "run" / "checkpoints" / f"step-{len(history(tmp_path / 'run'))}" / "model.safetensors")
    for name, weight in weights_of(task.backbone).items():
        assert np.isfinite(weight).all() and np.array_equal(weight, saved[f"backbone.{name}"])
