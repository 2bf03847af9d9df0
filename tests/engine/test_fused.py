"""The fused backend against the reference."""

import dataclasses
import os
import random
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from multihead.engine import paddle, selection
from multihead.engine.fused import processor
from multihead.engine.fused.backend import FusedBackend
from multihead.engine.fused.ops import Ops
from multihead.engine.layout import Layout
from tests.engine.parts import assert_agree, assert_same, layout_of, normal, random_layer, results

ACTIVATIONS = ["gelu", "gelu_new", "gelu_pytorch_tanh", "relu", "silu"]
LENGTHS = [5, 1, 60, 17]


def run(layer, backend, lengths=LENGTHS, seed=7, first_only=False):
    states = normal(sum(lengths), layer.out.weight.shape[0])
    out = layer(states, layout_of(lengths), backend, seed, first_only=first_only)
    return results(out, [states, *(weight for weight in layer.parameters() if not weight.stop_gradient)])


@pytest.mark.parametrize("case", range(30))
def test_layers_of_any_shape_agree_with_the_reference(case, reference):
    draw = random.Random(case)
    heads, size = draw.randint(1, 4), draw.choice([3, 8, 16, 26, 32, 64])
    layer = random_layer(heads * size, heads, draw.choice([1, 30, 97, 400]), draw.choice(ACTIVATIONS))
    lengths = [draw.choice([1, 2, 6, 15, 16, 17, 48, 49, 130]) for _ in range(draw.randint(1, 5))]
    options = lengths, draw.choice([None, 0, draw.getrandbits(63)]), draw.random() < 0.4
    fused = FusedBackend(threads=draw.randint(1, 3), kernel_matmul=case % 4 > 0)
    assert_agree(run(layer, fused, *options), run(layer, reference, *options))


@pytest.mark.parametrize("first_only", [False, True])
def test_products_that_are_deeper_than_one_block_agree(first_only, fused, reference):
    layer, lengths = random_layer(72, 2, 1700), [300, 7, 290, 301]
    assert_agree(run(layer, fused, lengths, 3, first_only), run(layer, reference, lengths, 3, first_only))


@pytest.mark.slow
@pytest.mark.skipif(not processor.has("avx512f"), reason="the other tests have run the narrow tiles")
def test_the_kernels_agree_as_they_are_compiled_for_avx2(tmp_path):
    avx2 = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx2,+fma", "NUMBA_CACHE_DIR": str(tmp_path)}
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", __file__, "-k", "any_shape or deeper"]
    done = subprocess.run(command, env=os.environ | avx2, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


def test_a_batch_of_long_texts_agrees(fused, reference):
    layer = random_layer(64, 2, 64)
    assert_agree(run(layer, fused, [512, 384]), run(layer, reference, [512, 384]))


@pytest.mark.parametrize("window", [None, 0, 3, 16, 64, 10**6])
@pytest.mark.parametrize("seed", [None, 3])
def test_attention_agrees_for_any_window(window, seed, fused, reference):
    qkv, layout = normal(205, 3 * 40), layout_of([4, 200, 1])
    options = {"heads": 2, "dropout": 0.3, "seed": seed, "window": window}
    assert_agree(*(results(backend.attention(qkv * 3, layout, **options), [qkv]) for backend in (fused, reference)))


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_activations_agree_far_from_zero_and_on_a_strided_view(name, fused, reference):
    x = paddle.to_tensor(np.linspace(-30, 30, 40_002, dtype=np.float32).reshape(-1, 6), stop_gradient=False)
    ours, theirs = (results(backend.activate(x[:, :3], name), [x]) for backend in (fused, reference))
    np.testing.assert_allclose(ours[0], theirs[0], atol=1e-5)
    assert_agree(ours, theirs)


@pytest.mark.parametrize(("name", "width"), list(zip(ACTIVATIONS, [1, 16, 37, 50, 96], strict=True)))
def test_a_gated_activation_agrees(name, width, fused, reference):
    x = normal(35, 2 * width)
    assert_agree(*(results(backend.gated(x * 3, name), [x]) for backend in (fused, reference)))


@pytest.mark.parametrize(("heads", "half"), [(1, 1), (3, 5), (2, 16), (2, 37)])
def test_rotary_positions_agree(heads, half, fused, reference):
    qkv, angles = normal(35, 6 * heads * half), normal(35, half, seed=1, grad=False) * 50
    assert_agree(*(results(backend.rotate(qkv, angles), [qkv]) for backend in (fused, reference)))


@pytest.mark.parametrize("peak", [1e-4, 2.5e-4, 4e-4, 1e-2])
def test_rows_that_wait_long_for_a_gradient_decay_as_in_the_reference(peak, fused, reference):
    found, start = [], normal(2100, 256, grad=False)
    for backend in (fused, reference):
        weight = start.clone()
        moments = backend.zeros_like(weight), backend.zeros_like(weight)
        for step in range(1, 101):
            grad = paddle.zeros_like(weight)
            grad[step * 20] = 1.0
            rate = peak * min(step / 10, (101 - step) / 90, 1)
            options = {"beta1": 0.9, "beta2": 0.999, "eps": 1e-8, "weight_decay": 0.01, "scale": 1.0}
            backend.adamw(weight, grad, *moments, lr=rate, step=step, **options)
        found.append(weight.numpy())
    gap, decay = (np.abs(x - found[1]) / np.abs(start.numpy()).max() for x in (found[0], start.numpy()))
    assert gap.max() < min(5e-5, decay[1::20].max() / 4)


@pytest.mark.parametrize("bias", [None, False])
def test_norm_with_dropout_agrees_with_and_without_a_bias(bias, fused, reference):
    norm, x = paddle.nn.LayerNorm(37, epsilon=9e-4, bias_attr=bias), normal(45, 37)
    for weight in norm.parameters():
        weight.set_value(normal(37, seed=1))
    assert_agree(
        *(results(backend.norm(x + 5, norm, 0.25, 8), [x, *norm.parameters()]) for backend in (fused, reference))
    )


def test_results_are_the_same_bits_on_any_number_of_threads(fused):
    layer = random_layer(128, 4, 400)
    for threads in (1, 2, 5):
        assert_same(run(layer, FusedBackend(threads=threads, kernel_matmul=True)), run(layer, fused))


def test_a_text_gives_the_same_bits_whatever_its_batch_mates(fused):
    layer, states = random_layer(), normal(83, 24)
    together = layer(states, layout_of(LENGTHS), fused, None)[6:66]
    assert_same([together.numpy()], [layer(states[6:66], layout_of([60]), fused, None).numpy()])


def test_many_threads_predict_at_once():
    layer, fused = random_layer(64, 2, 200), FusedBackend(threads=2)

    def predict(length):
        with paddle.no_grad():
            return layer(normal(length, 64), layout_of([length]), fused, None).numpy()

    lengths = list(range(20, 140, 3))
    with ThreadPoolExecutor(6) as pool:
        assert_same(list(pool.map(predict, lengths)), list(map(predict, lengths)))


def test_gradients_accumulate_over_passes_and_over_uses_of_one_layer(fused, reference):
    found = []
    for backend in (fused, reference):
        layer, layout = random_layer(), layout_of(LENGTHS)
        for seed in (1, 2):
            states = layer(normal(83, 24, grad=False), layout, backend, seed)
            (layer(states, layout, backend, seed + 5) * states).sum().backward()
        found.append([weight.grad.numpy() for weight in layer.parameters()])
    assert_agree(*found)


def test_a_second_backward_pass_is_an_error_and_not_a_crash(fused):
    layer, states = random_layer(), normal(83, 24)
    loss = layer(states, layout_of(LENGTHS), fused, 4).square().sum()
    loss.backward(retain_graph=True)
    with pytest.raises(Exception, match="cannot go backward twice"):
        loss.backward()


def test_frozen_weights_get_no_gradient_and_cost_no_product(fused, reference, monkeypatch):
    layer, products, real = random_layer(), [], Ops.weight_gradient
    for weight in layer.parameters():
        weight.stop_gradient = weight is not layer.up.weight
    assert_agree(run(layer, fused), run(layer, reference))
    monkeypatch.setattr(Ops, "weight_gradient", lambda *given, **named: products.append(1) or real(*given, **named))
    monkeypatch.delattr(Ops, "attend_backward")
    layer(normal(83, 24, grad=False), layout_of(LENGTHS), fused, 1).sum().backward()
    assert len(products) == sum(weight.grad is not None for weight in layer.parameters()) == 1


def test_weights_derived_from_other_parameters_pass_their_gradients_on(fused, reference, monkeypatch):
    layer, a, b = random_layer(), normal(24, 2), normal(2, 72, seed=1)
    own = layer.weights()
    monkeypatch.setattr(type(layer), "weights", lambda _: dataclasses.replace(own, qkv=own.qkv + a @ b * 0.1))
    states, layout = normal(83, 24, grad=False), layout_of(LENGTHS)
    assert_agree(*(results(layer(states, layout, backend, 1), [a, b]) for backend in (fused, reference)))


def test_prediction_builds_no_graph_and_leaves_its_input_alone(fused):
    layer, states = random_layer(), normal(83, 24)
    with paddle.no_grad():
        out = layer(states, layout_of(LENGTHS), fused, None)
    assert out.stop_gradient
    assert_same([out.numpy(), states.numpy()], [run(layer, fused, seed=None)[0], normal(83, 24).numpy()])


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("activation", ["gelu", "gelu_new", "relu", "silu"])
def test_a_value_that_is_not_finite_shows_wherever_it_enters(bad, activation, fused):
    layer, layout = random_layer(activation=activation), layout_of(LENGTHS)
    before = run(layer, fused)
    for weight in layer.parameters():
        sound = weight.numpy()
        spoilt = sound.copy()
        spoilt.flat[-1] = bad
        weight.set_value(spoilt)
        assert not np.isfinite(layer(normal(83, 24), layout, fused, 1).numpy()).all()
        weight.set_value(sound)
    spike = np.zeros((83, 24), np.float32)
    spike[10, 3] = bad
    out = layer(normal(83, 24) + paddle.to_tensor(spike), layout, fused, None).numpy()
    assert np.isfinite(out).all(axis=1).tolist() == [not 6 <= row < 66 for row in range(83)]
    (layer(normal(83, 24), layout, fused, 1) * paddle.to_tensor(spike)).sum().backward()
    assert not any(np.isfinite(fused.squared_norm([part.weight.grad])) for part in layer.sublayers())
    assert_same(run(layer, fused), before)


def test_what_the_kernels_cannot_take_goes_to_the_reference(fused, reference):
    ids = paddle.ones([2, 3], "int64")
    layer, padded = random_layer(), Layout.of_padded(ids, ids, ids)
    assert_agree(*([layer(normal(6, 24), padded, backend, None).numpy()] for backend in (fused, reference)))
    assert fused.activate(normal(3, 4).astype("float64"), "gelu").dtype == paddle.float64
    with pytest.raises(ValueError, match="dim"):
        layer(normal(6, 20), layout_of([6]), fused, None)


def test_the_agreement_check_passes_a_sound_backend_and_catches_a_faulty_one(fused, monkeypatch):
    assert 0 < max(selection.agreement(fused).values()) < selection.TOLERANCE
    real = Ops.attend_backward

    def faulty(ops, *arguments):
        [grad] = real(ops, *arguments)
        ops.pool.flush()  # the kernel has only been queued so far
        return [grad * 1.01]

    monkeypatch.setattr(Ops, "attend_backward", faulty)
    found = selection.agreement(fused)
    assert found["output"] < selection.TOLERANCE < found["gradient"]
