"""A layer with adapters, on the fused backend against the reference."""

import random

import pytest

from multihead.engine.fused.backend import FusedBackend
from multihead.engine.fused.ops import Ops
from multihead.engine.layer import LoraLinear
from tests.engine.parts import assert_agree, layout_of, normal, random_layer, results

DENSE = ["qkv", "out", "up", "down"]


def adapted_layer(width, inner, names, rank):
    layer = random_layer(width, 2, inner)
    for weight in layer.parameters():
        weight.stop_gradient = True
    for seed, name in enumerate(names):
        part = LoraLinear(getattr(layer, name), rank, 0.7, seed)
        part.lora_b.set_value(normal(*part.lora_b.shape, seed=seed) * 0.3)
        setattr(layer, name, part)
    return layer


def run(layer, backend, lengths, seed=3, first_only=False, below=True):
    states = normal(sum(lengths), layer.out.weight.shape[0], grad=below)
    out = layer(states, layout_of(lengths), backend, seed, first_only=first_only)
    return results(out, [one for one in (states, *layer.parameters()) if not one.stop_gradient])


@pytest.mark.parametrize("case", range(10))
def test_adapted_layers_of_any_shape_agree_with_the_reference(case, reference):
    draw = random.Random(case)
    names, rank = draw.sample(DENSE, draw.randint(1, 4)), draw.choice([1, 3, 8, 130])
    layer = adapted_layer(draw.choice([6, 32, 132]), draw.choice([30, 140]), names, rank)
    lengths = [draw.choice([1, 6, 17, 130]) for _ in range(draw.randint(1, 4))]
    options = lengths, draw.choice([None, 5]), draw.random() < 0.4, draw.random() < 0.5
    fused = FusedBackend(threads=draw.randint(1, 3), kernel_matmul=case % 4 > 0)
    assert_agree(run(layer, fused, *options), run(layer, reference, *options))


def test_no_gradient_is_as_large_as_a_frozen_matrix(fused, monkeypatch):
    shapes, product = [], Ops.weight_gradient

    def watched(self, x, grad, **options):
        shapes.append((x.shape[1], grad.shape[1]))
        return product(self, x, grad, **options)

    monkeypatch.setattr(Ops, "weight_gradient", watched)
    run(adapted_layer(24, 40, DENSE, 2), fused, [5, 9])
    assert [min(shape) for shape in shapes] == [2] * 8
