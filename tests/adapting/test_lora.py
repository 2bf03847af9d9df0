import numpy as np
import pytest
from safetensors.numpy import load_file

import multihead as mh
from tests.adapting.parts import TEXTS, close, fitted, logits, random_backbone, weights
from tests.micro import requests, same, saved_weights, weights_of

pytestmark = pytest.mark.filterwarnings("ignore::multihead.MultiheadWarning")

TASKS = {"intent": {}, "slots": {}}
EVERY = dict.fromkeys(TASKS, TEXTS)


@pytest.mark.parametrize("architecture", ["bert", "albert", "modernbert"])
def test_the_finished_model_holds_each_frozen_matrix_plus_its_scaled_product(architecture, tmp_path):
    backbone = random_backbone(architecture)
    base = {f"backbone.{name}": np.array(values) for name, values in weights_of(backbone).items()}
    trainer = fitted(backbone, TASKS, lora={"rank": 2, "alpha": 6})
    assert close(
        logits(trainer.predictor(), EVERY), logits(fitted(random_backbone(architecture), TASKS).predictor(), EVERY)
    )
    trainer.train(tmp_path)
    apart, merged = load_file(tmp_path / "checkpoints/step-4/model.safetensors"), saved_weights(tmp_path)
    assert same({name: apart[name] for name in base}, base)
    assert {name for name in merged if name.startswith("backbone.")} == base.keys()
    for name, values in base.items():
        stem = name.removesuffix("weight")
        if name.startswith("backbone.layers.") and values.ndim == 2:
            change = 3 * apart[f"{stem}lora_a"] @ apart[f"{stem}lora_b"]
            assert np.abs(change).max() > 1e-3
            np.testing.assert_allclose(merged[name], values + change, atol=1e-6)
        else:
            assert np.array_equal(merged[name], values)
    for model in (mh.load(tmp_path), mh.load(tmp_path, checkpoint="latest")):
        assert close(logits(model, EVERY), logits(trainer.predictor(), EVERY))
    moments = load_file(tmp_path / "checkpoints/step-4/optimizer.safetensors")
    assert all(".lora_" in name or ".heads." in name for name in moments)


def test_adapters_learn_ten_times_as_fast_as_their_layer_and_private_layers_do_not():
    """Adam's first step moves each weight by its rate."""
    optimizer = {"lr": 1e-3, "layer_decay": 0.5, "weight_decay": 0, "eps": 1e-12}
    tasks = {"intent": {}, "slots": {"private_layers": 2}}
    trainer = fitted(random_backbone(), tasks, steps=1, lora=True, optimizer=optimizer)
    before = weights(trainer)
    trainer.train()
    rates = {
        "backbone.layers.2.up.lora_b": 1e-2,
        "backbone.layers.0.up.lora_b": 2.5e-3,
        "private.slots.layers.1.up.weight": 1e-3,
        "private.slots.layers.0.up.weight": 5e-4,
    }
    after = weights(trainer)
    assert {name: np.abs(after[name] - before[name]).max() for name in rates} == pytest.approx(rates, rel=1e-3)


def test_targets_and_frozen_layers_choose_the_adapters_that_learn():
    trainer = fitted(random_backbone(), TASKS, steps=1, lora={"targets": ["qkv"]}, frozen_layers=2)
    trainer.train()
    learned = [name for name, values in weights(trainer).items() if name.endswith("lora_b") and values.any()]
    assert learned == ["backbone.layers.2.qkv.lora_b"]
    with pytest.warns(mh.MultiheadWarning, match="lora has no effect"):
        fitted(random_backbone(), TASKS, lora=True, frozen_layers="all")


def test_adapters_alone_learn_a_task_under_a_head_that_stays_random():
    tasks = {"intent": {"head": {"init": "random"}}}
    trainer = fitted(random_backbone(), tasks, steps=40, lora=True, optimizer={"head_lr_scale": 0, "lr": 1e-3})
    assert trainer.predictor().evaluate({"intent": requests(24, 1)})["intent"]["accuracy"] < 0.6
    assert trainer.train(dev={"intent": requests(24, 1)}).scores["intent"]["accuracy"] == 1


def test_a_backbone_that_is_fitted_again_without_lora_keeps_what_it_learned_and_thaws():
    backbone = random_backbone()
    first = fitted(backbone, TASKS, steps=2, lora=2)
    first.train()
    learned = first.predictor().embed(TEXTS, pooling="mean")
    second = fitted(backbone, TASKS | {"slots": {"private_layers": 1}}, steps=1)
    assert np.allclose(second.predictor().embed(TEXTS, pooling="mean"), learned, atol=1e-5)
    before = weights(second)
    assert np.array_equal(before["private.slots.layers.0.up.weight"], before["backbone.layers.2.up.weight"])
    second.train()
    after = weights(second)
    assert not any("lora" in name or np.array_equal(before[name], after[name]) for name in before)


@pytest.mark.parametrize(
    ("lora", "message"),
    [
        (0, "lora.rank is 0"),
        (10**12, "lora.rank is 1000000000000.*4096"),
        ("yes", "Give true, a rank"),
        ({"rnak": 4}, "Did you mean 'rank'"),
        ({"targets": ["query"]}, "Unknown dense layer 'query'.*qkv, out, up, down"),
    ],
)
def test_bad_settings_are_refused(lora, message):
    with pytest.raises(mh.ConfigError, match=message):
        fitted(random_backbone(), TASKS, lora=lora)
