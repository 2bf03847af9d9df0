import numpy as np
import onnx
import onnxruntime
import pytest

import multihead as mh
from multihead.backbones.modernbert import ModernBert
from multihead.engine import paddle
from tests.adapting.parts import TEXTS, close, fitted, logits, random_backbone

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::multihead.MultiheadWarning")]


@mh.register_backbone("halved_modernbert")
class Halved(ModernBert):
    """It takes a size from `shape`, which can be traced only once Paddle has rewritten it."""

    def finish(self, states):
        return super().finish(states) * paddle.full([states.shape[0], 1], 0.5)


def test_an_int8_export_of_an_unmerged_checkpoint_answers_alike_and_quantizes_private_layers(tmp_path):
    tasks = {"intent": {"private_layers": 1}, "slots": {"private_layers": 2}, "mood": {}}
    trainer = fitted(random_backbone("modernbert", kind=Halved), tasks, steps=2, lora=2, defaults=1)  # small logits
    trainer.train(tmp_path / "run")
    export = mh.export(tmp_path / "run", tmp_path / "onnx", checkpoint="latest", int8=True)
    assert export.difference < 1e-4
    texts = {"intent": TEXTS[:4], "slots": TEXTS[2:], "mood": TEXTS}
    assert close(logits(mh.load(export.path), texts), logits(trainer.predictor(), texts), 0.05)
    stored = onnx.load(export.path / "model.onnx").graph.initializer
    # Four matrices in each of three shared and three private layers.
    assert np.sum([weight.name.endswith(":int8") for weight in stored]) == 4 * 6
    # onnxruntime makes an integer product of each, also within the branches that skip a task.
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath, options.log_severity_level = str(tmp_path / "optimized.onnx"), 3
    onnxruntime.InferenceSession(export.path / "model.onnx", options)
    nodes = list(onnx.load(options.optimized_model_filepath).graph.node)
    nodes += [inner for node in nodes for attribute in node.attribute for inner in attribute.g.node]
    assert [node.op_type for node in nodes].count("MatMulIntegerToFloat") == 4 * 6
