"""What every backend promises, against numpy where there is something to compare with."""

import math

import numpy as np
import pytest

from multihead.core.errors import ConfigError
from multihead.engine import paddle
from multihead.engine.layer import EncoderLayer
from multihead.engine.layout import Layout
from multihead.engine.randomness import seeded
from multihead.engine.reference import activation
from tests.engine.parts import assert_agree, layout_of, normal, random_layer, results

ADAMW = {"lr": 0.01, "beta1": 0.8, "beta2": 0.95, "eps": 1e-3, "weight_decay": 0.1, "scale": 0.5}


@pytest.mark.parametrize("window", [None, 2])
def test_attention_stays_inside_each_text_and_its_window(backend, window):
    qkv, expected = normal(12, 3 * 8), []
    for text in np.split(qkv.numpy().astype(float), [3]):
        query, key, value = text.reshape(-1, 3, 2, 4).transpose(1, 2, 0, 3)
        near = np.abs(np.subtract.outer(*[np.arange(len(text))] * 2)) <= (window or 99)
        shares = np.exp(query @ key.transpose(0, 2, 1) / 2) * near
        expected.append((shares / shares.sum(-1, keepdims=True) @ value).transpose(1, 0, 2).reshape(-1, 8))
    found = backend.attention(qkv, layout_of([3, 9]), heads=2, dropout=0.5, seed=None, window=window)
    np.testing.assert_allclose(found.numpy(), np.concatenate(expected), atol=1e-5)


def test_first_only_gives_the_first_rows_even_with_dropout(backend):
    layer, states, layout = random_layer(), normal(30, 24), layout_of([9, 1, 20])
    assert_agree(
        [layer(states, layout, backend, 3, True).numpy()], [layer(states, layout, backend, 3).numpy()[[0, 9, 10]]]
    )


def test_freezing_a_norm_does_not_change_the_gradient_that_passes_through_it(backend):
    norm, x = random_layer().output_norm, normal(5, 24)
    trained = results(backend.norm(x, norm, 0.0, None), [x])
    norm.weight.stop_gradient = norm.bias.stop_gradient = True
    assert_agree(results(backend.norm(x, norm, 0.0, None), [x]), trained)


def test_dropout_drops_its_share_independently_and_follows_the_seed_alone(backend):
    ones = paddle.ones([400, 500])
    one, again, other, far = (backend.dropout(ones, 0.25, seed).numpy() for seed in (1, 1, 2, 2**62 + 1))
    assert (one == again).all()
    np.testing.assert_allclose(np.unique(one), [0, 4 / 3])
    assert (one == 0).mean() == pytest.approx(0.25, abs=0.005)
    for a, b in ((one, other), (one, far), (one[1:], one[:-1]), (one[:, 1:], one[:, :-1]), (one[:, 16:], one[:, :-16])):
        assert abs(np.corrcoef(a.ravel(), b.ravel())[0, 1]) < 0.01
    assert backend.dropout(ones, 0.25, None) is ones
    assert not backend.dropout(ones, 1.0, 1).numpy().any()


@pytest.mark.parametrize("shape", [(7,), (2100, 131)])
def test_adamw_follows_its_formula_also_for_rows_without_a_gradient(backend, shape):
    weight = paddle.create_parameter(shape, "float32")
    mean, square = backend.zeros_like(weight), backend.zeros_like(weight)
    expected, m, v = weight.numpy().astype(float), 0, 0
    for step in (1, 2, 3):
        grad = normal(*shape, seed=step).numpy()
        grad[6 - step :] = 0
        backend.adamw(weight, paddle.to_tensor(grad), mean, square, step=step, **ADAMW)
        m, v = 0.8 * m + 0.2 * grad / 2, 0.95 * v + 0.05 * (grad / 2) ** 2
        expected = expected * 0.999 - 0.01 * m / (1 - 0.8**step) / (np.sqrt(v / (1 - 0.95**step)) + 1e-3)
    for found, wanted in ((weight, expected), (mean, m), (square, v)):
        np.testing.assert_allclose(found.numpy(), wanted, atol=1e-6)
    assert not weight.stop_gradient


def test_squared_norm_is_accurate_and_shows_what_is_not_finite(backend):
    grads = [normal(3000, 301), normal(5), paddle.to_tensor(2.0), normal(6, 4).T[:2]]
    exact = sum((grad.numpy().astype(float) ** 2).sum() for grad in grads)
    assert backend.squared_norm(grads) == pytest.approx(exact, rel=1e-6)
    assert backend.squared_norm([]) == 0
    for bad in (math.nan, math.inf):
        assert not math.isfinite(backend.squared_norm([*grads, paddle.to_tensor([1.0, bad])]))


def test_a_layout_from_padded_tensors_is_the_packed_one():
    ids = paddle.to_tensor([[0, 1, 9], [2, 9, 9], [3, 4, 5]])
    padded, packed = Layout.of_padded(ids, ids != 9, ids % 2), layout_of([2, 1, 3])
    assert packed.positions.tolist() == [0, 1, 0, 0, 1, 2]
    assert packed.starts.tolist() == [0, 2, 3]
    for name in ("token_ids", "segment_ids", "positions", "offsets", "starts"):
        assert getattr(padded, name).tolist() == getattr(packed, name).tolist()


def test_the_reference_traced_with_unknown_sizes_runs_on_any(reference):
    layer, table = random_layer(), paddle.create_parameter([10, 24], "float32")

    def encode(ids):
        layout = Layout.of_padded(ids, ids > 0, ids)
        return layer(reference.lookup(table, layout.token_ids), layout, reference, None, first_only=True)

    traced = paddle.jit.to_static(encode, [paddle.static.InputSpec([None, None], "int64")], full_graph=True)
    with paddle.no_grad():
        for ids in map(paddle.to_tensor, ([[1, 2, 0], [3, 4, 5]], [[6, 7, 8, 9, 1]])):
            assert_agree([traced(ids).numpy()], [encode(ids).numpy()])


def test_seeding_and_building_a_layer_leave_paddles_generator_as_it_was():
    paddle.seed(1)
    expected = paddle.rand([3]).tolist()
    paddle.seed(1)
    draws = []
    for _ in range(2):
        with seeded(2**62):
            draws.append(paddle.rand([3]).tolist())
    random_layer()
    assert draws[0] == draws[1] != expected == paddle.rand([3]).tolist()


def test_bad_settings_are_named():
    with pytest.raises(ConfigError, match="Did you mean 'gelu'"):
        activation("gelo")
    rates = dict.fromkeys(("hidden_dropout", "attention_dropout", "output_dropout"), 0.0)
    with pytest.raises(ConfigError, match="10 cannot be split among 3"):
        EncoderLayer(10, 3, 8, activation="gelu", norm_eps=1e-5, **rates)
