import logging
import random
import shutil
import signal
import sys
from collections import Counter

import numpy as np
import pytest

import multihead as mh
from multihead import backbones, heads, readers
from tests.micro import dev_readers, history, requests, reviews, same, saved_weights, three_tasks, weights_of

pytestmark = pytest.mark.filterwarnings("ignore:config.yaml cannot repeat")


@pytest.mark.slow
def test_a_run_learns_every_task_and_its_model_predicts_from_anywhere(micro, tmp_path, capfd):
    trainer = three_tasks(micro, epochs=10, progress=True)
    result = trainer.train(tmp_path / "run", dev=dev_readers())
    shown = capfd.readouterr()
    assert shown.out == "" and "expected steps" in shown.err and "Overall steps: 120" in shown.err
    assert "examples/s" in shown.err and "left" in shown.err
    assert Counter(name for line in history(tmp_path / "run") for name in line["tasks"]) == trainer.plan.budgets
    assert [line["step"] for line in history(tmp_path / "run") if "dev" in line] == list(range(12, 121, 12))

    model = mh.load(shutil.move(tmp_path / "run" / "model", tmp_path / "elsewhere"))
    assert model.evaluate(dev_readers()) == result.scores
    (answer,) = model.predict(["will it rain in lima"])
    assert answer["intent"]["label"] == "weather" and [span["text"] for span in answer["slots"]["spans"]] == ["lima"]
    assert model.predict(["such an awful stay"], tasks=["mood"])[0]["mood"]["label"] == "bad"
    assert trainer.predictor().predict(["will it rain in lima"]) == [answer]


@pytest.mark.slow
def test_the_same_seed_gives_the_same_weights_also_in_a_loop_of_ones_own(micro, tmp_path):
    for name, seed in (("one", 0), ("other", 1)):
        three_tasks(micro, seed=seed).train(tmp_path / name)
    own = three_tasks(micro, seed=0)
    for _ in range(own.plan.total_steps):
        own.train_one_step(own.get_one_batch())
    own.save(tmp_path / "own" / "model")
    assert same(saved_weights(tmp_path / "one"), saved_weights(tmp_path / "own"))
    assert not same(saved_weights(tmp_path / "one"), saved_weights(tmp_path / "other"))
    with pytest.raises(mh.ConfigError, match="used up"):
        own.get_one_batch()
    with pytest.raises(mh.ConfigError, match="earlier model"):
        own.save(tmp_path / "own" / "model")


def test_a_head_that_sits_out_a_step_does_not_move(micro):
    trainer = three_tasks(micro, optimizer={"lr": 1e-2, "weight_decay": 0.5})
    for _ in range(9):
        before = {name: weights_of(one.head) for name, one in trainer.trainers.items()}
        record = trainer.train_one_step(trainer.get_one_batch())
        moved = tuple(name for name, one in trainer.trainers.items() if not same(before[name], weights_of(one.head)))
        assert moved == record.tasks


def test_a_batch_without_labels_for_a_task_leaves_its_head_alone(micro):
    rows = [row if index < 3 else row | {"label": ""} for index, row in enumerate(requests(64))]
    rows[:3] = [row | {"label": label} for row, label in zip(rows, "abc", strict=False)]
    with pytest.warns(mh.MultiheadWarning, match="empty label adds nothing.*61 cases"):
        trainer = three_tasks(micro, data={"intent": readers.ClassifyReader(rows)})
    head, idle = trainer.trainers["intent"].head, 0
    for _ in range(12):
        before, record = weights_of(head), trainer.train_one_step(trainer.get_one_batch())
        assert same(before, weights_of(head)) == ("intent" not in record.losses)
        idle += list(record.losses) == ["slots"]
    assert idle


def test_a_shared_pass_equals_separate_passes_even_where_tokens_differ(micro):
    rows = requests(8)
    rows[2] |= {"words": ["book", "\u200b", "oslo"], "tags": ["O", "O", "B-city"], "text": "book \u200b oslo"}

    def first_step(*names):
        encoder = backbones.load(micro, dropout=0)
        parts = {
            "intent": (heads.Classify(dropout=0, init="random"), readers.ClassifyReader(rows)),
            "slots": (heads.SequenceLabel(dropout=0, init="random"), readers.SequenceLabelReader(rows)),
        }
        # With so large an eps, and no clipping, AdamW's step is proportional to the gradient.
        optimizer = mh.AdamW(1e4, eps=1e4, clip=None, weight_decay=0, warmup=0)
        tasks = [mh.Trainer(name, encoder, parts[name][0]) for name in names]
        trainer = mh.MultiHeadTrainer(tasks, batch_size=8, optimizer=optimizer)
        trainer.fit_readers_with_mixratio([parts[name][1] for name in names])
        before, batch = weights_of(encoder), trainer.get_one_batch()
        record = trainer.train_one_step(batch)
        return batch.batch, record, {name: after - before[name] for name, after in weights_of(encoder).items()}

    (batch, record, both), (_, one, intent), (_, other, slots) = (
        first_step(*names) for names in (("intent", "slots"), ("intent",), ("slots",))
    )
    assert len(batch.tokens.lengths) == 9, "only the row with the empty word gets a second sequence"
    assert dict(record.losses) == pytest.approx({**one.losses, **other.losses}, abs=1e-6)
    assert max(np.abs(change).max() for change in both.values()) > 1e-2
    for name, change in both.items():
        np.testing.assert_allclose(change, intent[name] + slots[name], atol=1e-5)


def test_the_fused_path_trains_as_the_reference_does(micro, tmp_path):
    for name, fused in (("fused", True), ("reference", False)):
        three_tasks(micro, dropout=0, fused=fused, optimizer={"lr": 1e-3, "eps": 1e-4}).train(tmp_path / name)
    fused, reference = saved_weights(tmp_path / "fused"), saved_weights(tmp_path / "reference")
    assert not same(fused, reference)
    assert max(np.abs(fused[name] - reference[name]).max() for name in fused) < 1e-4


def test_an_auxiliary_task_trains_but_answers_only_by_name_and_has_no_say(micro, tmp_path):
    result = three_tasks(micro, mood={"auxiliary": True}).train(tmp_path, dev=dev_readers())
    model = mh.load(tmp_path)
    assert list(model.predict(["oslo"])[0]) == ["intent", "slots"]
    assert list(model.predict(["oslo"], tasks=["mood"])[0]) == ["mood"]
    best = history(tmp_path)[result.best_step - 1]
    assert best["merit"] == pytest.approx((best["dev"]["intent"]["accuracy"] + best["dev"]["slots"]["f1"]) / 2)
    assert sum("mood" in line["tasks"] for line in history(tmp_path)) == 12


@pytest.mark.slow
def test_one_task_trains_alone_with_no_folder(micro, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    mood = mh.Trainer("mood", backbones.load(micro), heads.Classify(), mix_ratio=0.5, batch_size=8)
    plan = mood.fit_reader(
        readers.ClassifyReader(reviews(64)), num_epochs=15, optimizer=mh.AdamW(lr=3e-3), progress=False
    )
    assert plan.budgets == {"mood": 120}
    assert mood.train(dev=readers.ClassifyReader(reviews(20, 1))).scores["mood"]["accuracy"] == 1
    assert mood.predictor().predict(["what a lovely stay"])[0]["mood"]["label"] == "good"
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_two_tasks_share_a_head_only_when_told_to(micro, tmp_path):
    encoder = backbones.load(micro)
    tasks = [
        mh.Trainer("a", encoder, heads.Classify()),
        mh.Trainer("b", encoder, reuse_head_with="a"),
        mh.Trainer("c", encoder, heads.Classify()),
    ]
    trainer = mh.MultiHeadTrainer(tasks, batch_size=8, progress=False)
    trainer.fit_readers_with_mixratio([readers.ClassifyReader(rows(16)) for rows in (requests, reviews, requests)])
    trainer.train(tmp_path)
    model = mh.load(tmp_path)
    (answer,) = model.predict(["book a table"])
    assert answer["a"] == answer["b"] != answer["c"]
    assert model.labels["b"] == ["bad", "book", "good", "taxi", "weather"]
    assert {name.split(".")[1] for name in saved_weights(tmp_path) if name.startswith("heads")} == {"a", "c"}


@pytest.mark.slow
def test_a_head_reads_the_layer_that_it_chooses_or_a_learned_mix(micro, tmp_path):
    for layer, expected in ((1, {"0"}), ("mix", {"0", "1"})):
        encoder, head = backbones.load(micro), heads.Classify(layer=layer)
        before, task = weights_of(encoder), mh.Trainer("t", encoder, head)
        task.fit_reader(readers.ClassifyReader(reviews(64)), progress=False)
        task.train(tmp_path / str(layer))
        moved = [name for name, after in weights_of(encoder).items() if not np.array_equal(after, before[name])]
        assert {name.split(".")[1] for name in moved if name.startswith("layers")} == expected
        assert mh.load(tmp_path / str(layer)).predict(["stay"]) == task.predictor().predict(["stay"])
    assert np.ptp(head.layer_mix.numpy()) > 0
    with pytest.raises(mh.ConfigError, match="layer 3"):
        mh.Trainer("t", encoder, heads.Classify(layer=3)).fit_reader(readers.ClassifyReader(reviews(8)))


def test_dev_fraction_holds_out_the_same_rows_for_tasks_on_the_same_texts(micro):
    data = {
        "intent": readers.ClassifyReader(requests(80), dev_fraction=0.2),
        "slots": readers.SequenceLabelReader(requests(80), dev_fraction=0.2),
    }
    trainer = three_tasks(micro, data=data, epochs=1)
    assert trainer.plan.tasks["intent"].examples == 64 and ["intent", "slots"] in trainer.plan.groups
    assert list(trainer.train().scores) == ["intent", "slots"]


def test_dev_fraction_keeps_a_contexts_questions_on_one_side(micro):
    answers = [{"text": "oslo", "answer_start": 0}]
    rows = [
        {"question": f"q{k}", "context": f"oslo {n}", "answers": answers} for n in range(40) for k in range(1 + n % 4)
    ]
    task = mh.Trainer("qa", backbones.load(micro), heads.MRC(), batch_size=70)
    task.fit_reader(readers.MRCReader(rows, dev_fraction=0.3))
    trained = Counter(example.inputs["context"] for example in task.get_one_batch().batch.tasks["qa"].examples)
    assert trained.total() == 70 and trained.items() <= Counter(row["context"] for row in rows).items()


def test_training_leaves_its_host_alone(micro, tmp_path):
    from multihead.engine import paddle

    def host():
        root = logging.getLogger()
        handlers = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]
        return (
            random.getstate(),
            np.random.get_state()[1].tolist(),
            root.level,
            list(root.handlers),
            handlers,
            sys.stdout,
        )

    paddle.seed(5)
    expected = paddle.rand([3]).tolist()
    paddle.seed(5)
    before = host()
    three_tasks(micro, epochs=1).train(tmp_path, dev=dev_readers())
    mh.load(tmp_path).predict(["oslo"])
    assert host() == before and paddle.rand([3]).tolist() == expected


def test_an_earlier_run_is_replaced_only_when_asked_and_other_files_never(micro, tmp_path):
    three_tasks(micro, epochs=1).train(tmp_path / "run")
    (tmp_path / "run" / "notes.txt").write_text("mine")
    first = saved_weights(tmp_path / "run")
    with pytest.raises(mh.ConfigError, match=r"--resume.*--overwrite"):
        three_tasks(micro, seed=1).train(tmp_path / "run")
    with pytest.raises(mh.DataError):
        three_tasks(micro, seed=1).train(tmp_path / "run", dev={"mood": "missing.tsv"}, overwrite=True)
    assert same(first, saved_weights(tmp_path / "run"))
    three_tasks(micro, seed=1, max_steps=5).train(tmp_path / "run", overwrite=True)
    assert len(history(tmp_path / "run")) == 5 and (tmp_path / "run" / "notes.txt").read_text() == "mine"

    (tmp_path / "config.yaml").write_text("mine: true")
    with pytest.raises(mh.ConfigError, match=r"config.yaml that no run wrote"):
        three_tasks(micro).train(tmp_path, overwrite=True)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda micro: three_tasks(micro, batchsize=4), "Did you mean 'batch_size'"),
        (lambda micro: three_tasks(micro, batch_size=0), "batch_size is 0, but should be greater"),
        (lambda micro: three_tasks(micro, mood={"mix_ratio": -1}), "mix_ratio is -1"),
        (lambda micro: three_tasks(micro, mood={"mix_ratio": 0.01}), "at least 0.041667"),
        (lambda micro: three_tasks(micro, mood={"reuse_head_with": "intnet"}), "Did you mean 'intent'"),
        (lambda micro: three_tasks(micro, mood={"reuse_head_with": "slots"}), "but has another"),
        (lambda micro: three_tasks(micro, max_len=65), "the backbone takes 64"),
        (lambda micro: three_tasks(micro, epochs=0), "num_epochs is 0"),
        (lambda micro: three_tasks(micro, data={"moods": None}), "Did you mean 'mood'"),
        (lambda micro: three_tasks(micro, data={"mood": "reviews.tsv"}), "Give it a reader"),
        (lambda micro: three_tasks(micro).train(dev={"mod": []}), "Did you mean 'mood'"),
        (lambda micro: three_tasks(micro).train(dev={"slots": dev_readers()["mood"]}), "Give it a SequenceLabelReader"),
        (lambda micro: three_tasks(micro, evaluation={"patience": 1}).train(), "needs dev data"),
        (lambda micro: mh.Trainer("id", backbones.load(micro), heads.Classify()), "cannot be named 'id'"),
        (lambda micro: mh.Trainer("a/b", backbones.load(micro), heads.Classify()), "cannot be named"),
        (lambda micro: mh.Trainer("a", backbones.load(micro), heads.Classify()).train(), "Call fit_reader first"),
        (
            lambda micro: mh.MultiHeadTrainer([mh.Trainer(n, backbones.load(micro), heads.Classify()) for n in "ab"]),
            "different backbones",
        ),
    ],
)
def test_a_mistake_gets_its_remedy(micro, mistake, message):
    with pytest.raises(mh.ConfigError, match=message):
        mistake(micro)
