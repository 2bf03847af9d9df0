"""A backbone of one's own may give heads more than states."""

import numpy as np
import pytest

import multihead as mh
from multihead import backbones, heads, readers
from multihead.backbones.bert import Bert
from multihead.core.batch import Batch
from multihead.engine import paddle
from tests.distributed.mix import alike
from tests.micro import requests, reviews

pytestmark = pytest.mark.filterwarnings("ignore::multihead.MultiheadWarning")

EXTRA = {"last_token": mh.Spec("float32", ("sequences", "width")), "gain": mh.Spec("float32", ("width",))}


@mh.register_backbone("generous")
class Generous(Bert):
    outputs_attr = {**Bert.outputs_attr, **EXTRA}

    @property
    def gain(self):
        return self.embeddings.norm.weight

    def last_token(self, states, layout):
        return paddle.gather(states, layout.offsets[1:] - 1)


@mh.register_backbone("boastful")
class Boastful(Bert):
    outputs_attr = Generous.outputs_attr


@mh.register_head("on_last_token")
class OnLastToken(heads.Classify):
    def __init__(self, **options):
        super().__init__(**options)
        self.inputs_attrs = {**self.inputs_attrs, "backbone": EXTRA}

    def forward(self, inputs):
        return {"logits": self.classifier(inputs["last_token"] * inputs["gain"])}


def fitted(folder, kind="generous", **options):
    encoder = backbones.load(folder, type=kind, dropout=0.0)
    tasks = [mh.Trainer("intent", encoder, OnLastToken()), mh.Trainer("mood", encoder, heads.Classify(dropout=0.0))]
    trainer = mh.MultiHeadTrainer(tasks, batch_size=8, num_epochs=1, progress=False, **options)
    trainer.fit_readers_with_mixratio([readers.ClassifyReader(requests(32)), readers.ClassifyReader(reviews(32))])
    return trainer


@pytest.mark.slow
def test_a_declared_output_reaches_the_head_in_a_run_and_in_its_export(micro, tmp_path):
    trainer = fitted(micro)
    trainer.train(tmp_path / "run")
    texts, task = ["book a table in oslo", "will it rain"], trainer.trainers["intent"]
    vectors = np.array([states[-1] for states in trainer.predictor().embed(texts)]) * task.backbone.gain.numpy()
    shares = paddle.nn.functional.softmax(task.head.classifier(paddle.to_tensor(vectors))).numpy()
    for model in (mh.load(tmp_path / "run"), mh.load(mh.export(tmp_path / "run", tmp_path / "onnx").path)):
        scores = [answer["intent"]["score"] for answer in model.predict(texts)]
        assert np.allclose(scores, shares.max(axis=1), atol=1e-5)


def test_a_computed_output_is_of_the_tasks_own_sequences_in_a_shared_pass(micro):
    trainer = fitted(micro)
    model, network = trainer.predictor(), trainer._session.setup.network
    batches = model.merge_inference_readers([readers.ClassifyReader(requests(4)), readers.ClassifyReader(reviews(3))])
    parts = {name: next(batches(name)) for name in ("mood", "intent")}
    together, alone = (network.scores(Batch.merge(some))["intent"] for some in (parts, {"intent": parts["intent"]}))
    assert np.allclose(together["logits"], alone["logits"], atol=1e-5)


def test_micro_batches_train_such_a_head_as_whole_batches_do(micro):
    whole, divided = (fitted(micro, micro_batch_size=size) for size in (None, 3))
    losses = [[dict(t.train_one_step(t.get_one_batch()).losses) for _ in range(4)] for t in (whole, divided)]
    assert alike(*losses)


def test_an_output_that_is_declared_and_not_given_is_refused_when_fitting(micro):
    with pytest.raises(mh.SpecError, match="Boastful declares 'last_token', but has no attribute or method"):
        fitted(micro, "boastful")
