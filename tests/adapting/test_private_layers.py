import json
from collections import Counter

import numpy as np
import pytest

import multihead as mh
from tests.adapting.parts import TEXTS, close, fitted, logits, random_backbone, weights
from tests.inference.models import CONFIGS
from tests.micro import StopAt, history, same

pytestmark = pytest.mark.filterwarnings("ignore::multihead.MultiheadWarning")

MIXED = {"intent": {"private_layers": 1}, "slots": {"private_layers": 2}, "mood": {}}
EVERY = dict.fromkeys(MIXED, TEXTS)


def changed(before, after):
    return {name for name in before if not np.array_equal(before[name], after[name])}


@pytest.mark.parametrize("architecture", CONFIGS)
def test_private_layers_start_as_the_backbones_and_survive_saving(architecture, tmp_path):
    heads = {"intent": {}, "slots": {"layer": "mix"}, "mood": {"layer": 2, "pooling": "mean"}}
    plain = fitted(random_backbone(architecture), {name: {"head": head} for name, head in heads.items()}, steps=1)
    counts = {"intent": 1, "slots": 2, "mood": 3}
    tasks = {name: {"head": heads[name], "private_layers": count} for name, count in counts.items()}
    trainer = fitted(random_backbone(architecture), tasks, steps=1)
    start = logits(trainer.predictor(), EVERY)
    assert close(start, logits(plain.predictor(), EVERY))
    trainer.train()
    trainer.save(tmp_path / "model")
    assert same(logits(mh.load(tmp_path / "model"), EVERY), logits(trainer.predictor(), EVERY))
    assert not close(start, logits(trainer.predictor(), EVERY))


@pytest.mark.parametrize("architecture", ["bert", "modernbert"])
def test_on_a_frozen_trunk_each_task_trains_as_its_own_model_would(architecture):
    """The encoder's dropout is on, and one layer learns more slowly than the other."""

    def trained(tasks, frozen):
        backbone = random_backbone(architecture, mlp_dropout=0.1)
        trainer = fitted(backbone, tasks, frozen_layers=frozen, optimizer={"layer_decay": 0.5, "eps": 1e-4})
        trainer.train()
        return logits(trainer.predictor(), dict.fromkeys(tasks, TEXTS))

    heads = {"intent": {"head": {"dropout": 0.0, "pooling": "mean"}}, "slots": {"head": {"dropout": 0.0}}}
    together = trained({name: own | {"private_layers": 2} for name, own in heads.items()}, "all")
    # A task with no weight keeps the batches the same, and trains nothing.
    alone = {
        name: trained({one: own | {"loss_weight": float(one == name)} for one, own in heads.items()}, 1)[name]
        for name in heads
    }
    assert close(together, alone, 1e-4)


def test_the_trunk_runs_once_and_no_higher_than_the_batch_reads():
    backbone, calls = random_backbone(), Counter()
    trainer = fitted(backbone, MIXED)
    for prefix, part in trainer.predictor()._runtime.parts().items():
        for index, layer in enumerate(getattr(part, "layers", ())):
            layer.register_forward_pre_hook(lambda *_, name=f"{prefix}.{index}": calls.update([name]))
    grouped = dict.fromkeys(["backbone.0", "backbone.1", "private.intent.0", "private.slots.0", "private.slots.1"], 1)
    for tasks, expected in (
        (["slots"], {"backbone.0": 1, "private.slots.0": 1, "private.slots.1": 1}),
        (["intent", "slots"], grouped),
        (list(MIXED), grouped | {"backbone.2": 1}),
    ):
        calls.clear()
        trainer.predictor().predict(TEXTS, tasks=tasks)
        assert calls == expected
    while "intent" not in (batch := trainer.get_one_batch()).step.tasks:
        pass
    calls.clear()
    trainer.train_one_step(batch)
    assert calls == grouped


def test_a_pass_over_different_texts_equals_separate_passes():
    trainer = fitted(random_backbone(), MIXED | {"slots": {"private_layers": 2, "head": {"layer": "mix"}}})
    trainer.train()
    texts, model = {"intent": TEXTS[:4], "slots": TEXTS[:1:-1], "mood": TEXTS[3:5]}, trainer.predictor()
    assert close(logits(model, texts), {task: logits(model, {task: own})[task] for task, own in texts.items()})


def test_shared_layers_that_no_task_reads_stay_as_they_were():
    tasks = {"intent": {"private_layers": 1}, "mood": {"private_layers": 2}}
    trainer = fitted(random_backbone("modernbert"), tasks)
    before = weights(trainer)
    trainer.train()
    unread = {name for name in before if name.startswith(("backbone.layers.2.", "backbone.final_norm."))}
    assert "private.mood.final.final_norm.weight" in before
    assert before.keys() - changed(before, weights(trainer)) == unread


def test_albert_copies_its_shared_layer_once():
    trainer = fitted(random_backbone("albert"), {"intent": {"private_layers": 2}})
    before = weights(trainer)
    trainer.train()
    matrices = {name for name in changed(before, weights(trainer)) if name.endswith("qkv.weight")}
    assert matrices == {"backbone.layers.0.qkv.weight", "private.intent.layers.0.qkv.weight"}


def test_tasks_that_share_a_head_share_its_private_layers(tmp_path):
    trainer = fitted(random_backbone(), {"again": {"reuse_head_with": "intent"}, "intent": {"private_layers": 1}})
    trainer.train(tmp_path)
    assert {name.split(".")[1] for name in weights(trainer) if name.startswith("private.")} == {"again"}
    scores = logits(mh.load(tmp_path), {"intent": TEXTS, "again": TEXTS})
    assert np.array_equal(scores["intent"], scores["again"])


@pytest.mark.parametrize("lora", [None, 2])
def test_checkpointed_gradients_and_the_reference_path_train_the_same(lora):
    results = []
    for options in ({}, {"gradient_checkpointing": True}, {"fused": False}):
        trainer = fitted(random_backbone(), MIXED, steps=2, lora=lora, optimizer={"eps": 1e-3}, **options)
        trainer.train()
        results.append(weights(trainer))
    assert close(results[0], results[1]) and close(results[0], results[2], 1e-4)


@pytest.mark.parametrize("lora", [None, 2])
def test_a_resumed_run_equals_an_unbroken_one(lora, tmp_path):
    def trainer(**options):
        return fitted(random_backbone(), MIXED, lora=lora, optimizer={"ema": 0.5}, **options)

    whole, resumed = trainer(), trainer()
    whole.train(tmp_path / "whole")
    trainer(hooks=[StopAt(step=3)]).train(tmp_path / "cut")
    resumed.train(tmp_path / "cut", resume=True)
    assert same(weights(whole), weights(resumed))
    assert [line["losses"] for line in history(tmp_path / "cut")] == [
        line["losses"] for line in history(tmp_path / "whole")
    ]


def test_what_an_older_release_would_misread_is_marked_as_newer(tmp_path):
    fitted(random_backbone(), {"intent": {"private_layers": 1}}, steps=1, lora=2).train(tmp_path)
    files = ("model/model.json", "checkpoints/step-1/model.json", "checkpoints/step-1/state.json")
    assert [json.loads((tmp_path / file).read_text())["format_version"] for file in files] == [3, 3, 3]


@pytest.mark.parametrize(
    ("tasks", "message"),
    [
        ({"intent": {"private_layers": 4}}, "private_layers 4, but the backbone has 3"),
        ({"intent": {"private_layers": -1}}, "private_layers is -1"),
        ({"intent": {"private_layers": 1, "head": {"layer": 2}}}, "reads layer 2, and its private layers would begin"),
        (
            {"intent": {"private_layers": 1}, "again": {"private_layers": 2, "reuse_head_with": "intent"}},
            "intent, again share a head",
        ),
    ],
)
def test_private_layers_that_cannot_be_are_refused(tasks, message):
    with pytest.raises(mh.ConfigError, match=message):
        fitted(random_backbone(), tasks)
