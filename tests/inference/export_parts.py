"""A user's own parts: some that export, and some that cannot."""

from dataclasses import replace

import numpy as np

import multihead as mh
from multihead.backbones.bert import Bert
from multihead.engine import paddle
from multihead.heads.classify import Classify
from multihead.readers.classify import ClassifyReader

WEIGHTS = {"weights": mh.Spec("float32", ("sequences", 1))}


@mh.register_backbone("halved")
class Halved(Bert):
    def finish(self, states):
        return states * paddle.full([states.shape[0], 1], 0.5)


@mh.register_reader("weighed")
class WeighedReader(ClassifyReader):
    outputs_attr = {**ClassifyReader.outputs_attr, **WEIGHTS}

    def collate(self, examples, mode, seeds):
        batch = super().collate(examples, mode, seeds)
        weights = np.array([[1 + len(one.inputs["text"]) % 3] for one in examples], np.float32)
        return replace(batch, fields={**batch.fields, "weights": weights})


@mh.register_head("weighed")
class Weighed(Classify):
    def __init__(self, **options):
        super().__init__(**options)
        self.inputs_attrs = {**self.inputs_attrs, "reader": {**self.inputs_attrs["reader"], **WEIGHTS}}

    def forward(self, inputs):
        logits = super().forward(inputs)["logits"]
        return {"logits": logits * inputs["weights"] + paddle.ones([logits.shape[0], 3])}


@mh.register_head("pair_table")
class PairTable(Classify):
    def forward(self, inputs):
        first = inputs["first_token"]
        return {**super().forward(inputs), "pairs": paddle.matmul(first, first, transpose_y=True)}


@mh.register_head("peeking")
class Peeking(Classify):
    def forward(self, inputs):
        return {"logits": paddle.to_tensor(np.sort(super().forward(inputs)["logits"].numpy()))}


@mh.register_head("two_faced")
class TwoFaced(Classify):
    def forward(self, inputs):
        return {"logits": super().forward(inputs)["logits"] + (0.0 if paddle.in_dynamic_mode() else 0.01)}


@mh.register_head("unconvertible")
class Unconvertible(Classify):
    def forward(self, inputs):
        return {"logits": paddle.lgamma(super().forward(inputs)["logits"].abs() + 1)}
