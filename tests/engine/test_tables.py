"""The fused backend's embedding look-ups, whose large gradients reuse their memory."""

import numpy as np
import pytest

from multihead.engine import paddle
from tests.engine.parts import assert_agree, assert_same, normal, results


def ids_of(seed, rows, count=300):
    return paddle.to_tensor(np.random.default_rng(seed).integers(rows, size=count))


def gradient(backend, table, seed):
    table.clear_gradient(False)
    backend.lookup(table, ids_of(seed, table.shape[0])).square().sum().backward()
    return table.grad.view(table.shape)  # A view outlives `clear_gradient`, and the gradient itself does not.


@pytest.mark.parametrize("shape", [(2, 7), (50, 200), (3000, 99)])
def test_rows_and_their_gradient_agree_with_the_reference(shape, fused, reference):
    table = normal(*shape)
    for seed in range(3):
        ids = ids_of(seed, shape[0])
        assert_agree(*(results(backend.lookup(table, ids), [table]) for backend in (fused, reference)))


def test_gradients_that_are_kept_are_not_written_over_by_later_ones(fused, reference):
    table = normal(3000, 99)
    kept = [gradient(fused, table, seed) for seed in range(3)]
    kept[1] = kept[1][1000:]
    gradient(fused, table, 3), gradient(fused, table, 4)
    expected = [gradient(reference, table, seed).numpy() for seed in range(3)]
    assert_agree([grad.numpy() for grad in kept], [expected[0], expected[1][1000:], expected[2]])


def test_reused_memory_keeps_nothing_of_what_was_written_into_an_earlier_gradient(fused):
    table = normal(3000, 99)
    first = gradient(fused, table, 0)
    expected, address = first.numpy().copy(), first.data_ptr()
    first.add_(paddle.full([1], np.nan))
    del first
    again = gradient(fused, table, 0)
    assert again.data_ptr() == address
    assert_same([again.numpy()], [expected])


def test_gradients_add_up_over_passes_and_with_those_of_a_tied_head(fused, reference):
    found = []
    for backend in (fused, reference):
        table = normal(3000, 99)
        for seed in range(3):
            rows = backend.lookup(table, ids_of(seed, 3000, 20))
            (paddle.matmul(rows, table, transpose_y=True) if seed == 1 else rows).square().sum().backward()
        found.append([table.grad.numpy()])
    assert_agree(*found)


@pytest.mark.parametrize("bad", [-2, 50])
def test_an_id_outside_the_table_is_an_error(bad, fused):
    with pytest.raises(ValueError, match="expected >= 0 and <"):
        fused.lookup(normal(50, 8), paddle.to_tensor([3, bad]))
