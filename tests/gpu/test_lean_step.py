"""The device backend against the reference, and what a step asks of the card."""

import json
from unittest import mock

import numpy as np
import pytest

import multihead as mh
from multihead.config.file import ConfigFile
from multihead.core.batch import Tokens, offsets_of
from multihead.core.registry import BACKBONES
from multihead.engine import device_ops, devices, paddle
from multihead.engine.arrays import array_of, tensor_of, upload
from multihead.engine.backend import Backend
from multihead.engine.layout import Layout
from multihead.engine.selection import Precision
from tests.gpu.parts import classifier_step, count_step, write_every_kind
from tests.micro import fitted_trainer, run_command, write_backbone

pytestmark = pytest.mark.filterwarnings("ignore:Task .*", "ignore:The checkpoint has no")

SIZES = {"hidden_size": 16, "num_hidden_layers": 3, "num_attention_heads": 2, "intermediate_size": 24}
RELATIVE = {"relative_attention": True, "pos_att_type": "p2c|c2p", "position_buckets": 8, "conv_kernel_size": 3}
ARCHITECTURES = {"bert": {}, "albert": {"embedding_size": 8}, "modernbert": {"local_attention": 4}}
ARCHITECTURES |= {"mpnet": {}, "deberta-v2": RELATIVE}


def layout_of(*lengths):
    ids = np.arange(sum(lengths)) % 20
    return Layout.of(Tokens(ids, ids * 0, offsets_of(lengths)))


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def random_backbone(micro, architecture):
    config = SIZES | ARCHITECTURES[architecture] | {"vocab_size": 40, "max_position_embeddings": 64}
    backbone = BACKBONES.get(architecture)(config, mh.backbones.load(micro).tokenizer)
    for seed, weight in enumerate(backbone.parameters()):
        weight.set_value(weight.numpy() + 0.2 * normal(*weight.shape, seed=seed))
    return backbone


def doctor(**variables):
    done = run_command("doctor", "--json", env=variables)
    found = json.loads(done.stdout)
    assert done.returncode == bool(found["problems"])
    return found


def test_the_doctor_finds_the_card_and_its_step_agrees_with_the_cpu():
    found = doctor()
    assert found["device"] == devices.cards()[0] and len(found["gpus"]) == len(devices.cards())
    assert found["precision"] == ("bf16" if devices.computes_in("bfloat16") else "fp16")
    assert found["problems"] == [] and all(0 < gap < 0.03 for gap in found["agreement"].values())
    assert not any("differs" in verdict for verdict in found["fused_ops"].values())


@pytest.mark.simulated
def test_a_card_without_bf16_uses_fp16_and_fused_ops_that_fail_or_err_are_left_out():
    faults = {"SIMULATED_LACKS": "flash_attn_varlen_qkvpacked", "SIMULATED_GARBLES": "fused_adam"}
    found = doctor(SIMULATED_NAME="older", **faults)
    assert (found["device"], found["precision"], found["problems"]) == ("older:0", "fp16", [])
    verdicts = {name: verdict.split()[0] for name, verdict in found["fused_ops"].items()}
    assert verdicts == {
        "flash attention": "cannot",
        "residual norm": "agrees",
        "gradient norm": "agrees",
        "AdamW": "differs",
    }


@pytest.mark.simulated
@pytest.mark.parametrize(("fault", "said"), [("SIMULATED_LACKS", "fails on"), ("SIMULATED_GARBLES", "disagrees with")])
def test_the_doctor_notices_a_card_that_cannot_train(fault, said):
    [problem] = doctor(**{fault: "gelu"})["problems"]
    assert said in problem and "devices: cpu" in problem


def test_the_first_defaults_never_choose_fp16():
    with mock.patch.object(devices, "computes_in", lambda dtype: dtype == "float16"):
        assert (Precision.resolve().name, Precision.resolve(legacy=True).name) == ("fp16", "fp32")


@pytest.mark.parametrize("precision", ["fp32", "bf16", "fp16"])
@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_each_architecture_has_the_states_and_gradients_of_the_cpus_reference(micro, architecture, precision):
    def results(precision, backend):
        backbone = random_backbone(micro, architecture)
        with precision.autocast():
            states = backbone(layout_of(7, 1, 30, 3), backend, [3])[3].astype("float32")
        (states * tensor_of(normal(41, 16))).sum().backward()
        return states.numpy(), np.concatenate([weight.grad.numpy().ravel() for weight in backbone.parameters()])

    with devices.on_cpu():
        right = results(Precision(), Backend())
    chosen = Precision.resolve(precision)
    gap = device_ops.largest_gap(zip(results(chosen, chosen.backend()), right, strict=True))
    assert gap < (1e-4 if precision == "fp32" else 0.05)


@pytest.mark.parametrize("window", [0, 1, 5, 64, 300])
def test_a_sliding_window_is_the_references_and_takes_no_square_memory(window):
    layout, qkv, sizes = layout_of(3, 1000, 1, 70), tensor_of(normal(1074, 48)), []
    options, softmax = {"heads": 2, "dropout": 0.0, "seed": None, "window": window}, paddle.nn.functional.softmax
    with mock.patch.object(paddle.nn.functional, "softmax", lambda x: sizes.append(int(x.size)) or softmax(x)):
        found = Precision().backend().attention(qkv, layout, **options).numpy()
    np.testing.assert_allclose(found, Backend().attention(qkv, layout, **options).numpy(), atol=1e-5)
    assert sizes[0] <= (1074 + window) * 2 * 3 * max(window, 1)


def test_a_layers_dropout_follows_its_seed_and_leaves_the_generator_alone(micro, half):
    backbone, precision = random_backbone(micro, "bert"), Precision(half)
    backend, next_draws = precision.backend(), []

    def states(seed):
        paddle.seed(0)
        with precision.autocast():
            found = backbone(layout_of(50, 40), backend, [3], seed)[3].numpy()
        next_draws.append(paddle.rand([4]).tolist())
        return found

    one, again, other, _without_dropout = map(states, (1, 1, 2, None))
    assert np.array_equal(one, again) and not np.allclose(one, other, atol=0.1)
    assert next_draws[1:] == [next_draws[-1]] * 3  # the first pass also checks the fused ops


def test_the_fused_update_follows_paddles_own_adamw_and_clipping():
    shapes, backend = [(70, 9), (9,), (3, 4)], Precision().backend()
    weights = [tensor_of(normal(*shape)) for shape in shapes]
    moments = [(paddle.zeros_like(weight), paddle.zeros_like(weight)) for weight in weights]
    with devices.on_cpu():
        start = paddle.nn.initializer.Assign
        theirs = [paddle.create_parameter(s, "float32", default_initializer=start(normal(*s))) for s in shapes]
        clip = paddle.nn.ClipGradByGlobalNorm(1.0)
        oracle = paddle.optimizer.AdamW(0.01, parameters=theirs, weight_decay=0.1, grad_clip=clip)
    for step in range(1, 21):
        grads = [normal(*shape, seed=step) * step / 100 for shape in shapes]
        with devices.on_cpu():
            sum((weight * tensor_of(grad)).sum() for weight, grad in zip(theirs, grads, strict=True)).backward()
            oracle.step()
            oracle.clear_grad()
        grads = list(map(tensor_of, grads))
        settings = {"lr": 0.01, "beta1": 0.9, "beta2": 0.999, "eps": 1e-8, "weight_decay": 0.1, "step": step}
        scale = min(1, backend.squared_norm(grads) ** -0.5)
        with backend.batched_updates():
            for weight, grad, pair in zip(weights, grads, moments, strict=True):
                backend.adamw(weight, grad, *pair, scale=scale, **settings)
    for ours, right in zip(weights, theirs, strict=True):
        np.testing.assert_allclose(ours.numpy(), right.numpy(), atol=5e-6)


@pytest.mark.parametrize("views", [True, False])
def test_arrays_of_any_type_and_shape_are_uploaded_and_known_until_they_are_changed(views):
    arrays = [np.arange(40), normal(3, 5).T, np.zeros((0, 2), np.int64), np.array([True, False]), np.array(2.5)]
    with devices.with_flags({"FLAGS_use_stride_kernel": views}):
        tensors = upload({"all": arrays})["all"]
    for tensor, array in zip(tensors, arrays, strict=True):
        np.testing.assert_array_equal(tensor.numpy(), array, strict=True)
        assert array_of(tensor) is array
    tensors[0][3] = -1
    assert array_of(tensors[0])[3] == -1


def test_a_step_of_any_kind_of_task_reads_twice_and_uploads_at_most_three_times(micro, tmp_path):
    config = ConfigFile(write_every_kind(tmp_path, micro), {"precision": "auto", "defaults": 1, "progress": False})
    trainer = fitted_trainer(config)
    _, *later = (count_step(trainer) for _ in range(trainer.plan.total_steps))
    assert {counts["reads"] for counts in later} <= {1, 2}  # a step with no label has no gradient's norm to read
    assert max(counts["uploads"] for counts in later) <= 3


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_no_architecture_adds_a_read_or_an_upload(micro, architecture):
    counts = classifier_step(random_backbone(micro, architecture))
    assert (counts["reads"], counts["uploads"]) == (2, 1)


def test_a_step_of_twelve_layers_takes_few_ops(tmp_path):
    backend = Precision.resolve().backend()
    if not all(backend.fused.trusts(name) for name in device_ops.CHECKS):
        pytest.skip(f"This card lacks a fused op: {backend.fused.verdicts}")
    counts = classifier_step(mh.backbones.load(write_backbone(tmp_path, depth=12)))
    assert 0 < counts["update"] < 200 and 0 < counts["forward"] < 350
