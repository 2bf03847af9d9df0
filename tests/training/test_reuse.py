"""Parts, folders and data that are used more than once must not be confused, reset or lost."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import load_file, save_file

import multihead as mh
from multihead import backbones, heads, readers
from multihead.training.data.splits import run_sets
from tests.micro import dev_readers, reviews, run_command, same, saved_weights, three_tasks, weights_of, write_rows

pytestmark = pytest.mark.filterwarnings("ignore:config.yaml cannot repeat")
QUICK = {"batch_size": 8, "optimizer": {"lr": 3e-3}, "progress": False}


def numbered(count):
    return [row | {"text": f"{row['text']} {index}"} for index, row in enumerate(reviews(count))]


@pytest.mark.slow
def test_tasks_that_share_a_head_keep_their_own_label_numbers_and_inputs(micro, tmp_path):
    encoder, orders = backbones.load(micro), {"a": ["bad", "good"], "b": ["good", "bad"]}
    rows = {name: [row | {"label": order.index(row["label"])} for row in reviews(32)] for name, order in orders.items()}
    rows["a"] = [row | {"text_b": "oslo"} for row in rows["a"]]
    tasks = [mh.Trainer("a", encoder, heads.Classify()), mh.Trainer("b", encoder, reuse_head_with="a")]
    trainer = mh.MultiHeadTrainer(tasks, num_epochs=20, output=tmp_path, **QUICK)
    trainer.fit_readers_with_mixratio([readers.ClassifyReader(rows[name], labels=orders[name]) for name in "ab"])
    trainer.train()
    model = mh.load(tmp_path)
    assert [scores["accuracy"] for scores in model.evaluate(rows).values()] == [1, 1]
    assert list(model.predict("stay")) == ["b"]


def test_a_resume_refuses_another_backbone_and_a_change_in_a_later_phase(micro, tmp_path):
    def trainer(backbone, rate):
        ops = mh.Scheduler({0: [], 1: [{"type": "word_dropout", "rate": rate}]})
        return three_tasks(backbone, epochs=2, data={"mood": readers.ClassifyReader(reviews(64), ops=ops)})

    trainer(micro, 0.1).train(tmp_path / "run")
    moved = Path(shutil.copytree(micro, tmp_path / "moved"))
    assert trainer(moved, 0.1).train(tmp_path / "run", resume=True).steps == 24
    with pytest.raises(mh.ConfigError, match=r"later phases.*0\.1.*in the checkpoint.*0\.9"):
        trainer(micro, 0.9).train(tmp_path / "run", resume=True)
    file = moved / "model.safetensors"
    save_file({name: weight * 2 for name, weight in load_file(file).items()}, file)
    with pytest.raises(mh.ConfigError, match='backbone: "weights'):
        trainer(moved, 0.1).train(tmp_path / "run", resume=True)


def test_a_finished_model_is_not_retrained_because_its_checkpoints_are_damaged(micro, tmp_path):
    three_tasks(micro, epochs=1).train(tmp_path)
    before = saved_weights(tmp_path)
    (tmp_path / "checkpoints" / "step-12" / "optimizer.safetensors").unlink()
    with pytest.raises(mh.CheckpointError, match="finished model"):
        three_tasks(micro, seed=7).train(tmp_path, resume=True)
    assert same(before, saved_weights(tmp_path))


def test_held_out_rows_stay_out_of_every_phase_and_of_what_ops_make(micro, tmp_path):
    twice = readers.ops.Expand(lambda text: [text, f"{text} again"], inputs="text", modes="train")
    file = write_rows(tmp_path / "rows.jsonl", numbered(40))
    reader = readers.ClassifyReader(file, dev_fraction=0.25, ops=mh.Scheduler({0: [twice], 1: []}))
    task = mh.Trainer("mood", backbones.load(micro), heads.Classify())
    plan = task.fit_reader(reader, num_epochs=2, batch_size=10, progress=False)
    batches = [task.get_one_batch().batch.tasks["mood"] for _ in range(plan.total_steps)]
    assert plan.total_steps == 6 + 3 and len({e.record for batch in batches for e in batch.examples}) == 30
    task.train(tmp_path / "run")
    with pytest.raises(mh.DataError, match="no longer reads as it did"):  # the lambda could not be written down
        run_sets(tmp_path / "run", mh.load(tmp_path / "run")._tasks, "dev")


@pytest.mark.slow
def test_after_training_with_averages_the_trainer_saves_the_best_weights(micro, tmp_path):
    contrary = [row | {"label": "good" if row["label"] == "bad" else "bad"} for row in reviews(24, 1)]
    trainer = three_tasks(micro, epochs=10, optimizer={"lr": 3e-3, "ema": 0.5}, defaults=1)  # with random heads
    result = trainer.train(tmp_path / "run", dev={"mood": contrary})
    trainer.save(tmp_path / "copy" / "model")
    assert result.best_step < result.steps and same(saved_weights(tmp_path / "run"), saved_weights(tmp_path / "copy"))


@pytest.mark.slow
def test_a_head_that_is_fitted_again_keeps_its_weights_and_its_labels(micro, tmp_path):
    file = write_rows(tmp_path / "rows.jsonl", reviews(16))
    task = mh.Trainer("mood", backbones.load(micro), heads.Classify())
    task.fit_reader(readers.ClassifyReader(file), **QUICK)
    task.train()
    learned = weights_of(task.head)
    task.fit_reader(readers.ClassifyReader([file, file]), **QUICK)
    assert same(learned, weights_of(task.head))
    with pytest.warns(mh.MultiheadWarning, match=r"the backbone \(it had been trained before\), the head of mood"):
        task.train(tmp_path / "run")
    assert not same(learned, weights_of(task.head))
    with pytest.raises(mh.ConfigError, match="built for other labels"):
        task.fit_reader(dev_readers()["intent"])


def test_saving_and_listing_mistakes_never_replace_other_files(micro, tmp_path):
    trainer = three_tasks(micro)
    trainer.save(tmp_path / "model")
    trainer.save(tmp_path / "model", overwrite=True)
    (tmp_path / "model" / "notes.md").write_text("mine")
    with pytest.raises(mh.ConfigError, match=r"notes\.md"):
        trainer.save(tmp_path / "model", overwrite=True)
    file, model = write_rows(tmp_path / "rows.jsonl", reviews(16)), mh.load(tmp_path / "model")
    for _ in range(2):
        model.evaluate({"mood": file}, mistakes=tmp_path / "wrong.jsonl")
    with pytest.raises(mh.ConfigError, match="other than mistakes"):
        model.evaluate({"mood": file}, mistakes=file)
    assert (tmp_path / "model" / "notes.md").exists() and len(readers.ClassifyReader(file).read()) == 16


@pytest.mark.slow
def test_two_threads_each_train_to_their_seeds_weights(micro):
    def train(trainer):
        trainer.train()
        return weights_of(trainer.trainers["intent"].head)

    alone = [train(three_tasks(micro, seed=seed)) for seed in (0, 1)]
    with ThreadPoolExecutor(2) as pool:
        assert all(map(same, alone, pool.map(train, [three_tasks(micro, seed=seed) for seed in (0, 1)])))


def test_a_saved_model_reads_tables_as_its_task_did(micro, tmp_path):
    table = pd.DataFrame({"msg": [row["text"] for row in reviews(16)], "label": [True, False] * 8})
    rename = {"type": "map_labels", "mapping": {True: "good", False: "bad"}}
    task = mh.Trainer("mood", backbones.load(micro), heads.Classify())
    task.fit_reader(readers.ClassifyReader(table, text="msg", max_len=8, ops=[rename]), **QUICK)
    task.save(tmp_path / "model")
    model = mh.load(tmp_path / "model")
    assert model.predict(pd.DataFrame({"msg": ["stay", np.nan]})) == model.predict(["stay", ""])
    with pytest.warns(mh.MultiheadWarning, match="cut to fit.*16 cases"):
        scores = model.evaluate({"mood": {"text": list(table.msg), "label": list(table.label)}}, per_label=True)
    assert list(scores["mood"]["per_label"]) == ["bad", "good"]


@pytest.mark.parametrize(
    ("reader", "row", "message"),
    [
        (readers.MultiLabelReader, {"text": "a", "labels": [0, 0]}, "looks like two flags"),
        (
            readers.DependencyReader,
            {"words": ["a"] * 1001, "heads": [0] + [1] * 1000, "relations": ["x"] * 1001},
            "1,000 at most",
        ),
    ],
)
def test_a_row_that_cannot_be_taken_is_refused_before_training(micro, reader, row, message):
    head = getattr(heads, reader.__name__.removesuffix("Reader"))()
    with pytest.raises(mh.DataError, match=message):
        mh.Trainer("t", backbones.load(micro), head).fit_reader(reader([row]))


@pytest.mark.slow
def test_a_task_may_reuse_the_head_of_a_later_one(micro, tmp_path):
    encoder, head = backbones.load(micro), heads.Classify()
    trainers = [mh.Trainer("first", encoder, reuse_head_with="second"), mh.Trainer("second", encoder, head)]
    trainer = mh.MultiHeadTrainer(trainers, batch_size=8, num_epochs=1, progress=False)
    paths = [write_rows(tmp_path / f"{seed}.jsonl", reviews(16, seed)) for seed in (0, 1)]
    trainer.fit_readers_with_mixratio([readers.ClassifyReader(path) for path in paths])
    trainer.train(tmp_path / "run")
    answer = mh.load(tmp_path / "run").predict("what a lovely stay")
    assert answer["first"] == answer["second"] == trainer.predictor().predict("what a lovely stay")["second"]
    assert run_command("train", tmp_path / "run" / "config.yaml", "--resume").returncode == 0
