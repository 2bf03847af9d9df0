import json
import shutil

import numpy as np
import pytest

import multihead as mh
from multihead.core.encoder import EncoderInfo
from multihead.engine import paddle
from tests.adapting.parts import TEXTS, close, fitted, logits
from tests.micro import same, saved_weights

pytestmark = pytest.mark.filterwarnings("ignore::multihead.MultiheadWarning")


class Residual(paddle.nn.Layer):
    """It has a low-rank part of its own, under the names that an adapter's would have."""

    def __init__(self):
        super().__init__()
        self.dense = paddle.nn.Linear(8, 8)
        self.lora_a, self.lora_b = self.create_parameter([8, 2]), self.create_parameter([2, 8])

    def forward(self, states, layout, path, seed, first_only=False):
        states = states + paddle.tanh(self.dense(states)) + states @ self.lora_a @ self.lora_b
        return paddle.gather(states, layout.starts) if first_only else states


@mh.register_backbone("stacked")
class Stacked(mh.backbones.Backbone):
    def __init__(self, config, tokenizer):
        super().__init__(config, tokenizer)
        self.info = EncoderInfo("stacked", 8, config["depth"], tokenizer.vocab_size, 8, 64)
        self.table = self.create_parameter([tokenizer.vocab_size, 8])
        self.layers = paddle.nn.LayerList([Residual() for _ in range(config["depth"])])

    @property
    def embedding_table(self):
        return self.table

    def embed(self, layout, path, seed):
        return path.lookup(self.table, layout.token_ids)

    def load_pretrained(self, checkpoint):
        draw = np.random.default_rng(0)
        for weight in self.parameters():
            weight.set_value(draw.normal(0, 0.3, weight.shape).astype(np.float32))


def stacked(micro, folder, depth):
    shutil.copytree(micro, folder)
    (folder / "config.json").write_text(json.dumps({"model_type": "stacked", "depth": depth}))
    return mh.backbones.load(folder)


@pytest.mark.parametrize(("lora", "private"), [(None, 0), (2, 1)])
def test_a_backbones_own_weights_are_not_taken_for_adapters(micro, tmp_path, lora, private):
    trainer = fitted(stacked(micro, tmp_path / "backbone", 2), {"slots": {"private_layers": private}}, lora=lora)
    trainer.train(tmp_path / "run")
    assert "backbone.layers.0.lora_b" in saved_weights(tmp_path / "run")
    assert close(logits(mh.load(tmp_path / "run"), {"slots": TEXTS}), logits(trainer.predictor(), {"slots": TEXTS}))


def test_a_backbone_of_embeddings_alone_is_frozen_for_its_old_tasks_too(micro, tmp_path):
    old, new = tmp_path / "old", tmp_path / "new"
    fitted(stacked(micro, tmp_path / "backbone", 0), {"intent": {}}).train(old)
    fitted(mh.backbones.load(old), {"slots": {}}, start_from=old).train(new)
    before, after = saved_weights(old), saved_weights(new)
    assert same(before, {name: after[name] for name in before})
