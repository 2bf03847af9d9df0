"""Micro-batches, gradient checkpointing, and all of the GPU backend that a CPU can run."""

import json
import random

import numpy as np
import pytest

import multihead as mh
from multihead.config.settings import RunSettings
from multihead.core.machine import Launch
from multihead.engine import devices, paddle
from multihead.engine.selection import LossScaler
from multihead.training.data.sampling import micro_batches, shard
from tests.distributed.mix import alike, largest_gap
from tests.distributed.parts import train_here
from tests.micro import history, same, saved_weights, three_tasks

pytestmark = [
    pytest.mark.filterwarnings("ignore::multihead.MultiheadWarning"),
    pytest.mark.skipif(bool(devices.cards()), reason="These are about a machine without a GPU."),
]


def test_shares_cover_a_batch_once_and_differ_by_at_most_its_longest_text():
    draw = random.Random(0)
    for _ in range(300):
        sizes, ranks = [draw.randint(1, 200) for _ in range(draw.randint(1, 40))], draw.randint(1, 9)
        shares = [shard(sizes, rank, ranks) for rank in range(ranks)]
        assert sorted(place for share in shares for place in share) == list(range(len(sizes)))
        loads = [sum(sizes[place] for place in share) for share in shares]
        assert max(loads) - min(loads) <= max(sizes)
        examples, tokens = draw.choice([None, 1, 5]), draw.choice([None, 50, 400])
        pieces = micro_batches(shares[0], sizes, examples, tokens)
        assert [place for piece in pieces for place in piece] == shares[0]
        for piece in pieces:
            assert len(piece) <= (examples or 40)
            assert len(piece) == 1 or sum(sizes[place] for place in piece) <= (tokens or 8000)


@pytest.mark.slow
@pytest.mark.parametrize("limit", [{"micro_batch_size": 2}, {"micro_batch_tokens": 30, "gradient_checkpointing": True}])
def test_micro_batches_leave_the_result_as_it_is(mix, tmp_path, limit):
    train_here(mix, tmp_path, **limit)
    assert 0 < largest_gap(tmp_path, mix.parent / "run") < 1e-4
    assert alike(history(tmp_path), history(mix.parent / "run"))


@pytest.mark.parametrize("options", [{}, {"fused": False}, {"frozen_layers": 1}])
def test_gradient_checkpointing_runs_layers_twice_and_changes_nothing_even_with_dropout(micro, tmp_path, options):
    calls = {False: [], True: []}
    for on, seen in calls.items():
        trainer = three_tasks(micro, max_steps=4, gradient_checkpointing=on, **options)
        trainer.trainers["intent"].backbone.layers[1].register_forward_pre_hook(lambda *_, seen=seen: seen.append(1))
        trainer.train(tmp_path / str(on))
    assert (len(calls[False]), len(calls[True])) == (4, 8)
    assert same(saved_weights(tmp_path / "True"), saved_weights(tmp_path / "False"))


class Greedy(mh.heads.Classify):
    def forward(self, inputs):
        return {"logits": paddle.zeros([2**25, 2**25])}


def test_running_out_of_memory_names_the_remedies(micro):
    task = mh.Trainer("task", mh.backbones.load(micro), Greedy())
    task.fit_reader(mh.readers.ClassifyReader([{"text": "oslo", "label": "a"}, {"text": "lima", "label": "b"}]))
    with pytest.raises(mh.ConfigError, match=r"Out of memory.*micro_batch_size.*micro_batch_tokens.*gradient_check"):
        task.train_one_step(task.get_one_batch())
    with pytest.raises(mh.ConfigError, match=r"Out of memory.*batch_size"):
        task.predictor().predict("oslo")


def test_a_model_loaded_in_half_precision_on_a_cpu_warns_and_answers_as_usual(mix):
    with pytest.warns(mh.MultiheadWarning, match="fp16 needs a GPU"):
        model = mh.load(mix.parent / "run", precision="fp16")
    assert model.sharded() is model and model.predict("book oslo") == mh.load(mix.parent / "run").predict("book oslo")


def test_the_loss_scale_halves_on_overflow_down_to_one_and_doubles_after_calm():
    scale = LossScaler(enabled=True)
    assert not scale.back_off(3.0) and sum(scale.back_off(float("inf")) for _ in range(30)) == 16 and scale.value == 1
    for _ in range(2000):
        scale.record_success()
    assert scale.value == 2 and not LossScaler(enabled=False).back_off(float("nan"))


class Narrow(mh.heads.Classify):
    """Its gradient overflows where a half-precision one might."""

    def forward(self, inputs):
        scores = super().forward(inputs)
        if not scores["logits"].stop_gradient:
            scores["logits"].register_hook(lambda grad: paddle.where(grad.abs() > 100, grad * np.inf, grad))
        return scores


def test_an_overflow_repeats_the_step_and_the_scale_survives_a_resume(micro, tmp_path):
    class Stop(mh.Hook):
        def on_step_end(self, run, record):
            run.stop()

    def train(name, resume=False, **options):
        task = mh.Trainer("task", mh.backbones.load(micro), Narrow())
        rows = [{"text": "oslo", "label": "a"}, {"text": "lima now", "label": "b"}]
        task.fit_reader(mh.readers.ClassifyReader(rows), 5, batch_size=2, progress=False, **options)
        steps = task.train(tmp_path / name, resume=resume).steps
        state = json.loads((tmp_path / name / "checkpoints" / f"step-{steps}" / "state.json").read_text())
        return state["parts"]["loss_scale"]

    assert train("plain") == {}
    first = train("scaled", precision="fp16", hooks=[Stop()])
    assert 1 < first["value"] < 1000 and first["calm"] == 1
    assert train("scaled", resume=True, precision="fp16") == {"value": first["value"], "calm": 5}
    assert same(saved_weights(tmp_path / "scaled"), saved_weights(tmp_path / "plain"))
    assert history(tmp_path / "scaled") == history(tmp_path / "plain")


def test_each_process_takes_its_own_gpu_and_a_wrong_choice_is_explained(micro):
    assert [RunSettings(devices=given).devices for given in (None, "cpu", 1, "2, 0", ["gpu:3", "npu:1"])] == [
        *("auto", "cpu", [1], [2, 0], [3, 1])
    ]
    for given in ("gpu", [], [0, 0], [-1], True):
        with pytest.raises(mh.ConfigError, match="devices is"):
            RunSettings(devices=given)
    assert devices.card_for_rank([2, 3], Launch(3, 4, 1, 2), 4) == 3
    with pytest.raises(mh.ConfigError, match="3 processes need a GPU each"):
        devices.card_for_rank([2, 3], Launch(0, 3, 0, 3), 4)
    with pytest.raises(mh.ConfigError, match=r"no GPU 0.*multihead doctor"):
        three_tasks(micro, devices=[0])


def test_the_doctor_notices_a_gpu_beside_a_cpu_build_and_both_builds(tmp_path, monkeypatch):
    from typer.testing import CliRunner

    from multihead.cli.app import app

    def problems():
        done = CliRunner().invoke(app, ["doctor", "--json"])
        assert done.exit_code == 1
        return " ".join(json.loads(done.stdout)["problems"])

    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho NVIDIA A10\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert "has a GPU (NVIDIA A10), but Paddle is a CPU build" in problems()
    (tmp_path / "site" / "paddlepaddle_gpu-3.3.1.dist-info").mkdir(parents=True)
    monkeypatch.syspath_prepend(tmp_path / "site")
    assert "Both paddlepaddle and paddlepaddle-gpu are installed" in problems()
