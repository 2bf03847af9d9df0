"""Small random layers and batches, and the comparison that every fast backend must pass."""

import numpy as np

from multihead.core.batch import Tokens, offsets_of
from multihead.engine import paddle
from multihead.engine.layer import EncoderLayer
from multihead.engine.layout import Layout


def layout_of(lengths):
    ids = np.arange(sum(lengths))
    return Layout.of(Tokens(ids, ids % 2, offsets_of(lengths)))


def normal(*shape, seed=0, grad=True):
    return paddle.to_tensor(np.random.default_rng(seed).standard_normal(shape, np.float32), stop_gradient=not grad)


def random_layer(width=24, heads=2, inner=40, activation="gelu", rate=0.2):
    rates = {"hidden_dropout": rate, "attention_dropout": rate / 2, "output_dropout": rate / 3}
    layer = EncoderLayer(width, heads, inner, activation=activation, norm_eps=1e-5, **rates)
    for seed, weight in enumerate(layer.parameters(), 100):
        weight.set_value(weight + normal(*weight.shape, seed=seed) * weight.shape[0] ** -0.5)
    return layer


def results(out, inputs):
    """The output, and the gradients along a fixed direction."""
    for tensor in inputs:
        tensor.clear_gradient(False)
    (out * normal(*out.shape, seed=9, grad=False)).sum().backward()
    return [out.numpy(), *(tensor.grad.numpy() for tensor in inputs)]


def assert_agree(ours, theirs):
    for one, other in zip(ours, theirs, strict=True):
        assert one.shape == other.shape
        assert np.abs(one - other).max() <= 1e-4 * max(1, np.abs(other).max())


def assert_same(ours, theirs):
    for one, other in zip(ours, theirs, strict=True):
        assert one.tobytes() == other.tobytes()
