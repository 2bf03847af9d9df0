"""Subclasses of the built-in parts that were written before the automatic defaults, and know nothing of them."""

import numpy as np
import pytest

import multihead as mh
from multihead import backbones, heads, readers
from multihead.decoding.multi_label import MultiLabelDecoder
from multihead.engine import paddle
from tests.micro import requests, reviews
from tests.tasks.parts import judged

SHARES = mh.Spec("float32", ("sequences", "labels"), target=True)


class SharesReader(readers.ClassifyReader):
    outputs_attr = {**readers.ClassifyReader.outputs_attr, "shares": SHARES}

    def targets(self, examples):
        found = super().targets(examples)
        return found | {"shares": np.eye(2, dtype=np.float32)[found["label_ids"]]}


class SoftTargets(heads.Classify):
    targets = {"shares": SHARES}

    def loss(self, scores, inputs):
        return -(paddle.nn.functional.log_softmax(scores["logits"]) * inputs["shares"]).sum(), len(inputs["shares"])


class MoreInputs(heads.Classify):
    loss = SoftTargets.loss

    def __init__(self, **options):
        super().__init__(**options)
        self.inputs_attrs = {**self.inputs_attrs, "reader": {**self.inputs_attrs["reader"], "shares": SHARES}}


class SmallStates(heads.Classify):
    def loss(self, scores, inputs):
        total, count = super().loss(scores, inputs)
        return total + inputs["first_token"].square().mean(), count


class SpareOutput(heads.Classify):
    def output_names(self, schema):
        return (*schema.labels, "spare")

    def loss(self, scores, inputs):
        return super().loss({"logits": scores["logits"][:, :-1]}, inputs)


class FromZero(heads.Classify):
    def start_from(self, own):
        self.classifier.weight.set_value(paddle.zeros_like(self.classifier.weight))


class OwnTags(heads.SequenceLabel):
    inputs_attrs = {**heads.SequenceLabel.inputs_attrs, "reader": {}}

    def loss(self, scores, inputs):
        return scores["logits"].square().sum(), 1


def first_step(micro, head, reader):
    task = mh.Trainer("t", backbones.load(micro), head)
    task.fit_reader(reader, batch_size=8, progress=False)
    return task.train_one_step(task.get_one_batch())


@pytest.mark.parametrize(
    ("kind", "chosen"),
    [
        (SoftTargets, ["mean", "random"]),
        (MoreInputs, ["first", "random"]),
        (SmallStates, ["mean", "fit"]),
        (SpareOutput, ["mean", "random"]),
        (FromZero, ["mean", "random"]),
    ],
)
def test_a_classifier_trains_with_the_defaults_that_suit_what_it_overrides(micro, kind, chosen):
    head = kind()
    assert first_step(micro, head, SharesReader(reviews(8))).losses["t"] > 0
    assert [head.get_config()[key] for key in ("pooling", "init")] == chosen


def test_an_option_may_be_an_array(micro):
    class WithPrior(heads.Classify):
        def __init__(self, *, prior=None, **options):
            super().__init__(**options)

    assert first_step(micro, WithPrior(prior=np.ones(2)), readers.ClassifyReader(reviews(8))).losses["t"] > 0


def test_a_tagger_with_other_inputs_is_not_fitted(micro):
    head = OwnTags()
    assert first_step(micro, head, readers.SequenceLabelReader(requests(8))).losses["t"] > 0
    assert head.get_config()["init"] == "random"


def test_a_decoder_that_copies_its_observations_still_tunes_its_threshold():
    class Marked(MultiLabelDecoder):
        def observe(self, scores, batch):
            return [{**found, "marked": True} for found in super().observe(scores, batch)]

    decoder = Marked(mh.Schema(("a", "b")), {"calibrate": True})
    found = decoder.observe({"logits": np.array([[-1.0, -3.0], [-3.0, -1.0]])}, None)
    tuned = decoder.tune(judged([["a"], ["b"]], found))
    assert decoder.state == {"threshold": 0.26}
    assert [(answer["labels"], answer["marked"]) for _, answer in tuned] == [(["a"], True), (["b"], True)]
