"""Winograd's products against float64, and layers that train with them against the reference."""

import random

import numpy as np
import pytest

from multihead.engine import paddle
from multihead.engine.fused import build
from multihead.engine.fused.backend import FusedBackend
from multihead.engine.fused.ops import WinogradOps
from multihead.engine.fused.thread_pool import ThreadPool
from tests.engine.parts import assert_agree, assert_same, layout_of, normal, random_layer, results

pytestmark = pytest.mark.skipif(not build.has("avx2", "fma"), reason="The kernel is AVX2 assembly.")
SIDES = [128, 129, 135, 144, 161, 203, 481, 967]


def uneven(random, rows, columns):
    """Rows of very different sizes, off centre, with a few columns far larger than the rest, as in trained layers."""
    x = random.standard_normal((rows, columns)) + random.choice([0, 1])
    x[:, random.integers(columns, size=3)] *= 100
    return (x * 10.0 ** random.uniform(-8, 6, (rows, 1))).astype(np.float32)


def assert_close(ours, left, right):
    """As for any float32 product, an element's error is measured against its row's and its column's lengths."""
    left, right = left.astype(np.float64), right.astype(np.float64)
    lengths = np.outer(np.linalg.norm(left, axis=1), np.linalg.norm(right, axis=0))
    assert (np.abs(ours.numpy() - left @ right) <= 3e-6 * lengths).all()


@pytest.mark.parametrize("case", range(12))
def test_products_keep_float32_accuracy_on_rows_and_columns_of_any_size(case):
    draw, numbers = random.Random(case), np.random.default_rng(case)
    ops, (rows, columns, depth) = WinogradOps(ThreadPool(draw.randint(1, 3))), draw.sample(SIDES, 3)
    left, right = uneven(numbers, rows, depth), uneven(numbers, columns, depth).T
    left[3], right[:, 5] = 0, 0
    a, turned_a, b, turned_b = (paddle.to_tensor(np.ascontiguousarray(x)) for x in (left, left.T, right, right.T))
    assert_close(ops.product(a, b), left, right)
    assert_close(ops.product(a, turned_b, transposed=True), left, right)
    gradient, sums = ops.weight_gradient(turned_a, b, bias=True)
    assert_close(gradient, left, right)
    assert_close(sums.unsqueeze(0), np.ones((1, depth)), right)


def test_a_value_that_is_not_finite_spoils_its_own_row_or_column_and_no_other():
    ops = WinogradOps(ThreadPool(1))
    for bad in (np.nan, np.inf):
        left, right = normal(130, 131).numpy(), normal(131, 132, seed=1).numpy()
        left[7, 130] = right[0, 2] = right[9, 12] = bad
        expected = np.zeros((130, 132), bool)
        expected[7] = expected[:, [2, 12]] = True
        found = ops.product(paddle.to_tensor(left), paddle.to_tensor(right)).numpy()
        assert (~np.isfinite(found) == expected).all()


def run(layer, backend, seed, first_only=False, lengths=(5, 1, 300, 17, 210)):
    states = normal(sum(lengths), layer.out.weight.shape[0])
    return results(layer(states, layout_of(lengths), backend, seed, first_only), [states, *layer.parameters()])


@pytest.mark.parametrize("first_only", [False, True])
def test_a_layer_in_training_agrees_with_the_reference_in_the_same_bits_on_any_threads(first_only, reference):
    layer = random_layer(136, 4, 500)
    found = [run(layer, FusedBackend(threads=n, kernel_matmul=True, winograd=True), 3, first_only) for n in (1, 3)]
    assert_agree(found[0], run(layer, reference, 3, first_only))
    assert_same(*found)


def test_only_training_pairs_its_products():
    layer = random_layer(136, 4, 200)
    backends = [FusedBackend(threads=1, kernel_matmul=True, winograd=winograd) for winograd in (True, False)]
    assert_same(*(run(layer, backend, None) for backend in backends))
    assert not np.array_equal(*(run(layer, backend, 1)[0] for backend in backends))
