"""A user's head takes part with two more methods."""

import numpy as np
import pytest
import yaml

import multihead as mh
from multihead import heads, readers
from multihead.engine import paddle
from tests.distributed.parts import train_here
from tests.micro import reviews, write_config
from tests.teaching.parts import student_of

pytestmark = pytest.mark.filterwarnings("ignore::multihead.MultiheadWarning")


class MarginDecoder(mh.Decoder):
    def decode(self, scores, batch, *, top_k=None):
        return [{"margin": margin} for margin in scores["margins"].tolist()]

    def metrics(self, judged):
        return {"accuracy": np.mean([(e.target == "good") == (found["margin"] > 0) for e, found in judged])}


class Margin(heads.Head):
    decoder = MarginDecoder
    inputs_attrs = {
        "reader": {"label_ids": mh.Spec("int64", ("sequences",), target=True)},
        "backbone": {"first_token": mh.Spec("float32", ("sequences", "width"))},
    }

    def build(self, encoder, schema):
        self.dense = paddle.nn.Linear(encoder.width, 1)

    def forward(self, inputs):
        return {"margins": self.dense(inputs["first_token"]).squeeze(1)}

    def loss(self, scores, inputs):
        signs = 2 * inputs["label_ids"].astype("float32") - 1
        return paddle.nn.functional.relu(1 - signs * scores["margins"]).sum(), len(signs)


class TeachingDecoder(MarginDecoder):
    def soft_targets(self, scores, batch):
        return scores["margins"]


class TaughtMargin(Margin):
    decoder = TeachingDecoder

    def soft_loss(self, scores, inputs):
        return ((scores["margins"] - inputs["soft_targets"]) ** 2).sum(), len(scores["margins"])


def fitted(micro, head, **options):
    task = mh.Trainer("mood", mh.backbones.load(micro, dropout=0.0), head, **options)
    task.fit_reader(readers.ClassifyReader(reviews(32)), 15, batch_size=8, optimizer={"lr": 5e-3}, progress=False)
    return task


def test_a_head_without_the_methods_is_told_which_to_write(micro):
    with pytest.raises(
        mh.ConfigError, match=r"MarginDecoder has no method `soft_targets`.*Margin has no method `soft_loss`"
    ):
        fitted(micro, Margin(), teacher="alone")


def test_a_head_with_them_learns_its_teachers_scores(micro):
    teacher = fitted(micro, TaughtMargin())
    teacher.train()
    raw, unseen = ([row["text"] for row in reviews(40, seed)] for seed in (3, 4))
    student = student_of(micro, {"mood": teacher.predictor()}, raw, unlabelled_epochs=2, optimizer={"lr": 5e-3})
    student.train()
    ours, theirs = (
        [answer["mood"]["margin"] for answer in model.predictor().predict(unseen)] for model in (student, teacher)
    )
    assert np.std(theirs) > 0.5 and np.corrcoef(ours, theirs)[0, 1] > 0.9


def test_soft_targets_of_the_wrong_count_are_refused(micro, monkeypatch):
    monkeypatch.setattr(TeachingDecoder, "soft_targets", lambda self, scores, batch: scores["margins"][1:])
    student = student_of(micro, {"mood": fitted(micro, TaughtMargin()).predictor()}, ["what a stay"])
    with pytest.raises(mh.SpecError, match="one array of numbers for each example"):
        student.train()


def test_a_users_own_array_may_be_called_soft_targets(micro):
    spec = {"soft_targets": mh.Spec("float32", ("sequences",), target=True)}

    class Reader(readers.ClassifyReader):
        outputs_attr = {**readers.ClassifyReader.outputs_attr, **spec}

        def targets(self, examples):
            return super().targets(examples) | {"soft_targets": np.ones(len(examples), np.float32)}

    class Head(Margin):
        inputs_attrs = Margin.inputs_attrs | {"reader": spec}

        def loss(self, scores, inputs):
            return (0 * scores["margins"] + 7 * inputs["soft_targets"]).sum(), len(scores["margins"])

    task = mh.Trainer("mood", mh.backbones.load(micro), Head())
    task.fit_reader(Reader(reviews(8)), progress=False)
    assert task.train_one_step(task.get_one_batch()).losses == {"mood": 7}


def test_a_users_reader_keeps_an_option_of_its_own_called_teacher(micro, tmp_path):
    @mh.register_reader("with_teacher_column")
    class Reader(readers.ClassifyReader):
        def __init__(self, source=None, *, teacher: str, **options):
            super().__init__(source, **options)

    task = {"type": "with_teacher_column", "head": "classify", "train": "reviews.train.jsonl", "teacher": "logits"}
    train_here(write_config(tmp_path, micro, tasks={"mood": task}, max_steps=1), tmp_path / "run")
    assert yaml.safe_load((tmp_path / "run" / "config.yaml").read_text())["tasks"]["mood"]["teacher"] == "logits"
