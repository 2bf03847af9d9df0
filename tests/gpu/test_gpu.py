"""What only a GPU can show. `make test-gpu` runs these."""

import json

import numpy as np
import pytest

import multihead as mh
from multihead.core.batch import Tokens, offsets_of
from multihead.engine import devices, flash, paddle
from multihead.engine.layout import Layout
from multihead.engine.selection import Precision
from tests.distributed.mix import TEXTS, alike, largest_gap, write_mix
from tests.distributed.parts import train_here
from tests.micro import (
    dev_readers,
    history,
    run_command,
    saved_weights,
    three_tasks,
    write_backbone,
    write_config,
)

pytestmark = pytest.mark.filterwarnings("ignore:Task .*", "ignore:config.yaml cannot", "ignore:The checkpoint has no")

NO_GPU = {"CUDA_VISIBLE_DEVICES": ""}
# On Ampere and later, float32 products otherwise keep only 10 bits.
EXACT = {"NVIDIA_TF32_OVERRIDE": "0"}


@pytest.fixture(params=["bf16", "fp16"])
def half(request):
    if paddle.device.cuda.get_device_capability()[0] < {"bf16": 8, "fp16": 7}[request.param]:
        pytest.skip(f"This GPU lacks {request.param}.")
    return request.param


@pytest.fixture
def ampere():
    if paddle.device.cuda.get_device_capability()[0] < 8:
        pytest.skip("Flash attention needs compute capability 8.")


def trained(config, output, *arguments, env=EXACT):
    done = run_command("train", config, f"output={output}", *arguments, env=env)
    assert done.returncode == 0, done.stderr
    return output


def test_the_gpu_is_found_and_the_doctor_is_content():
    done = run_command("doctor", "--json")
    found = json.loads(done.stdout)
    assert done.returncode == 0 and found["device"].startswith("gpu") and found["gpus"]
    assert found["precision"] == ("bf16" if paddle.device.cuda.get_device_capability()[0] >= 8 else "fp32")


@pytest.mark.parametrize("size", [8, 32, 64, 128])
def test_flash_attention_agrees_with_the_reference(ampere, half, size):
    assert max(Precision(half).backend().agreement(size).values()) < flash.TOLERANCE


def test_flash_dropout_follows_its_seed(ampere, half):
    backend, ids = Precision(half).backend(), np.zeros(90, np.int64)
    layout = Layout.of(Tokens(ids, ids, offsets_of([50, 40])))
    qkv = paddle.to_tensor(np.random.default_rng(0).standard_normal((90, 384), np.float32))
    one, again, other = (
        backend.attention(qkv, layout, heads=2, dropout=0.3, seed=seed).astype("float32").numpy() for seed in (1, 1, 2)
    )
    assert backend.name == "flash" and np.array_equal(one, again) and not np.array_equal(one, other)


def test_fp32_on_a_gpu_gives_the_weights_of_a_cpu_for_every_kind_of_task(micro, tmp_path):
    config = write_mix(tmp_path, micro, precision="fp32")
    gpu, cpu = trained(config, tmp_path / "gpu"), trained(config, tmp_path / "cpu", env=NO_GPU)
    assert largest_gap(gpu, cpu) < 1e-4


def test_half_precision_follows_fp32_and_keeps_float32_weights(micro, half, tmp_path):
    config = write_mix(tmp_path, micro)
    train_here(config, tmp_path / "full", precision="fp32")
    train_here(config, tmp_path / "half", precision=half, micro_batch_size=3, gradient_checkpointing=True)
    full, halved = ([line["losses"] for line in history(tmp_path / name)] for name in ("full", "half"))
    assert halved != full and alike(halved, full, 0.05)
    assert {weight.dtype for weight in saved_weights(tmp_path / "half").values()} == {np.dtype("float32")}


def test_a_model_loaded_in_half_precision_gives_nearly_the_same_vectors(micro, half, tmp_path):
    three_tasks(micro).save(tmp_path / "model")
    full, halved = (mh.load(tmp_path / "model", precision=p).embed(TEXTS[:5], pooling="mean") for p in ("fp32", half))
    assert 0 < np.abs(full - halved).max() < 0.05


@pytest.mark.parametrize("fused", [True, False])
def test_half_precision_learns_on_either_backend(micro, half, fused):
    trainer = three_tasks(micro, epochs=12, precision=half, fused=fused)
    assert trainer.train(dev=dev_readers()).scores["slots"]["f1"] > 0.9
    ampere = paddle.device.cuda.get_device_capability()[0] >= 8
    assert trainer._session.setup.network.backend.name == ("flash" if fused and ampere else "reference")


def test_a_backbone_with_sliding_windows_follows_fp32(half):
    def loss(precision):
        task = mh.Trainer("task", mh.backbones.load("answerdotai/ModernBERT-base"), mh.heads.Classify(dropout=0))
        rows = [{"text": "so it goes " * count, "label": str(count % 2)} for count in (1, 4, 99, 100)]
        task.fit_reader(mh.readers.ClassifyReader(rows, max_len=512), batch_size=4, precision=precision)
        return task.train_one_step(task.get_one_batch()).losses["task"]

    assert loss(half) == pytest.approx(loss("fp32"), rel=0.05)


def test_a_gpus_checkpoint_has_its_loss_scale_and_resumes_and_predicts_on_a_cpu(micro, tmp_path):
    config = write_config(tmp_path, micro, precision="fp16", checkpoint={"every": 20, "keep": 9})
    run = trained(config, tmp_path / "run")
    assert json.loads((run / "checkpoints" / "step-20" / "state.json").read_text())["parts"]["loss_scale"]["value"] > 1
    done = run_command("predict", run, "-", "--tasks", "intent", input="\n".join(TEXTS[:5]), env=NO_GPU)
    assert alike(
        list(map(json.loads, done.stdout.splitlines())), mh.load(run).predict(TEXTS[:5], tasks=["intent"]), 0.01
    )
    (run / "checkpoints" / "step-36").rename(run / "step-36")
    assert len(history(trained(config, run, "--resume", env=NO_GPU))) == 36


def test_a_step_reads_from_the_device_twice(micro, half, monkeypatch):
    task = mh.Trainer("task", mh.backbones.load(micro), mh.heads.Classify())
    rows = [{"text": "oslo", "label": "a"}, {"text": "lima now", "label": "b"}]
    task.fit_reader(mh.readers.ClassifyReader(rows), batch_size=2, precision=half)
    task.train_one_step(task.get_one_batch())
    batch, reads = task.get_one_batch(), set()
    for name in ("numpy", "item", "tolist", "__float__", "__int__", "__bool__"):
        real = getattr(paddle.Tensor, name)
        monkeypatch.setattr(paddle.Tensor, name, lambda self, *a, real=real: reads.add(self.name) or real(self, *a))
    task.train_one_step(batch)
    assert 1 <= len(reads) <= 2


def test_memory_grows_on_demand_and_a_cap_gives_the_message_whose_remedy_works(tmp_path):
    config = write_config(
        tmp_path, write_backbone(tmp_path / "wide", width=512, depth=4), batch_size=20000, max_steps=1
    )
    cap = {"FLAGS_gpu_memory_limit_mb": "1500"}
    done = run_command("train", config, env=cap)
    assert done.returncode == 2 and "Out of memory" in done.stderr and "micro_batch_size" in done.stderr
    trained(config, tmp_path / "pieces", "micro_batch_size=200", env=cap)


@pytest.mark.skipif(devices.gpu_count() < 2, reason="It takes two GPUs.")
def test_two_gpus_give_the_weights_scores_and_predictions_of_one(micro, tmp_path):
    config = write_mix(tmp_path, micro, precision="fp32")
    one, two = trained(config, tmp_path / "one", "devices=[1]"), trained(config, tmp_path / "two", "devices=[1,0]")
    assert largest_gap(one, two) < 1e-4
    for arguments in (("evaluate", two, "--json"), ("predict", two, tmp_path / "requests.dev.jsonl")):
        alone, shared = (run_command(*arguments, "--nproc", count, env=EXACT).stdout.splitlines() for count in (1, 2))
        assert alone and alike(list(map(json.loads, shared)), list(map(json.loads, alone)))
