"""Training, evaluation, prediction and export on a card, held to the same on a CPU."""

import importlib
import json
import shutil
import types

import numpy as np
import pytest

import multihead as mh
from multihead.engine import devices, paddle
from tests.distributed.mix import TEXTS, alike, largest_gap
from tests.distributed.parts import train_here
from tests.gpu.parts import NO_CARD
from tests.micro import (
    StopAt,
    dev_readers,
    history,
    run_command,
    same,
    saved_weights,
    three_tasks,
    write_backbone,
    write_config,
)

pytestmark = pytest.mark.filterwarnings("ignore::multihead.MultiheadWarning")


def network_of(trainer):
    return trainer._session.setup.network


def test_fp32_gives_the_weights_losses_and_scores_of_a_cpu_for_every_kind_of_task(mix, tmp_path):
    with devices.on_cpu():
        train_here(mix, tmp_path)
    card = mix.parent / "card"
    assert 0 < largest_gap(card, tmp_path) < 1e-4
    assert alike(history(card), history(tmp_path))
    assert alike(*(json.loads((run / "scores.json").read_text())["dev"] for run in (card, tmp_path)), 1e-3)


def test_half_precision_follows_fp32_for_every_kind_of_task_and_keeps_float32_weights(mix, half, tmp_path):
    saving = {"micro_batch_size": 4, "gradient_checkpointing": True} if half == "fp16" else {}
    train_here(mix, tmp_path, precision=half, **saving)
    full, halved = ([line["losses"] for line in history(run)] for run in (mix.parent / "card", tmp_path))
    assert halved != full and alike(halved, full, 0.05)
    assert {weight.dtype for weight in saved_weights(tmp_path).values()} == {np.dtype("float32")}


def test_a_model_answers_as_on_a_cpu_and_nearly_so_in_half_precision(mix, half):
    run, tasks = mix.parent / "card", ["intent", "slots", "flags", "trees", "search"]
    with devices.on_cpu():
        on_cpu = mh.load(run)
        right, vectors = on_cpu.predict(TEXTS, tasks=tasks), on_cpu.embed(TEXTS, pooling="mean")
    assert alike(mh.load(run).predict(TEXTS, tasks=tasks), right)
    assert 0 < np.abs(mh.load(run, precision=half).embed(TEXTS, pooling="mean") - vectors).max() < 0.05


def test_every_kind_of_task_exports_from_a_cuda_build(mix, tmp_path, monkeypatch):
    """Such a build has an op of its own for dense layers, which paddle2onnx lacks. Here only its choice is imitated."""
    pytest.importorskip("paddle2onnx")
    run, tasks = mix.parent / "card", ["intent", "slots", "flags", "trees", "search"]
    if not paddle.is_compiled_with_cuda():
        cuda_build = types.SimpleNamespace(**vars(paddle) | {"is_compiled_with_cuda": lambda: True})
        monkeypatch.setattr(importlib.import_module("paddle.nn.functional.common"), "paddle", cuda_build)
    mh.export(run, tmp_path / "export")
    monkeypatch.undo()
    assert alike(mh.load(tmp_path / "export").predict(TEXTS, tasks=tasks), mh.load(run).predict(TEXTS, tasks=tasks))


@pytest.mark.parametrize(("half", "fused"), [("bf16", True), ("fp16", False)], indirect=["half"])
def test_half_precision_learns_with_dropout_on_either_backend(micro, half, fused):
    trainer = three_tasks(micro, epochs=6, precision=half, fused=fused)
    assert trainer.train(dev=dev_readers()).scores["slots"]["f1"] > 0.9
    assert network_of(trainer).backend.name == ("device" if fused else "reference")


def test_a_deterministic_run_with_dropout_resumes_to_the_very_same_weights(micro, half, tmp_path):
    config = write_config(tmp_path, micro, precision=half, deterministic=True, num_epochs=1)
    train_here(config, tmp_path / "whole")
    train_here(config, tmp_path / "broken", hooks=[StopAt(5)])
    train_here(config, tmp_path / "broken", resume=True)
    assert same(saved_weights(tmp_path / "whole"), saved_weights(tmp_path / "broken"))


def test_a_checkpoint_has_its_loss_scale_and_resumes_on_a_cpu(micro, tmp_path):
    config = write_config(tmp_path, micro, precision="fp16", num_epochs=1)
    train_here(config, tmp_path / "run", hooks=[StopAt(5)])
    state = json.loads((tmp_path / "run" / "checkpoints" / "step-5" / "state.json").read_text())
    assert state["parts"]["loss_scale"]["value"] > 1
    done = run_command("train", config, "--resume", env=NO_CARD)
    assert done.returncode == 0 and len(history(tmp_path / "run")) == 12, done.stderr


def test_heads_start_from_the_weights_that_they_get_on_a_cpu(micro):
    def first_weights():
        weights = network_of(three_tasks(micro, defaults=1)).weights()
        assert {tensor.place.is_cpu_place() for tensor in weights.values()} == {not devices.on_card()}
        return {name: tensor.numpy() for name, tensor in weights.items()}

    with devices.on_cpu():
        right = first_weights()
    assert same(first_weights(), right)


def test_a_student_learns_from_its_teacher_as_on_a_cpu(mix, tmp_path):
    tasks = {name: {"teacher": str(mix.parent / "card")} for name in ("slots", "nested", "intent")}
    (tmp_path / "texts.txt").write_text("\n".join(TEXTS[6:]) + "\n")
    backbone = {"name": str(mix.parent / "card"), "dropout": 0.0}
    for options in tasks.values():
        options["head"] = {"dropout": 0.0}
    config = {"backbone": backbone, "unlabelled": "texts.txt", "max_steps": 3, "precision": "fp32", "tasks": tasks}
    (tmp_path / "student.yml").write_text(json.dumps(config))
    train_here(tmp_path / "student.yml", tmp_path / "card")
    with devices.on_cpu():
        train_here(tmp_path / "student.yml", tmp_path / "cpu")
    assert alike(history(tmp_path / "card"), history(tmp_path / "cpu"), 2e-3)


def test_a_cap_on_memory_gives_the_message_whose_remedy_works(tmp_path):
    wide = write_backbone(tmp_path / "wide", width=64, depth=2)
    on_cuda = paddle.is_compiled_with_cuda()
    config = write_config(tmp_path, wide, batch_size=200_000 if on_cuda else 1000, max_steps=1, defaults=1)
    cap = {"FLAGS_gpu_memory_limit_mb": "1500", "SIMULATED_MEMORY_MB": "24"}
    done = run_command("train", config, env=cap)
    assert done.returncode == 2 and "Out of memory" in done.stderr and "micro_batch_size" in done.stderr, done.stderr
    shutil.rmtree(tmp_path / "run", ignore_errors=True)
    done = run_command("train", config, "micro_batch_size=50", env=cap)
    assert done.returncode == 0, done.stderr
