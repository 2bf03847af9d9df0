import gc
import sys

import numpy as np
import pytest

from multihead.engine import paddle
from multihead.engine.arrays import tensor_of
from tests.micro import three_tasks


@pytest.mark.parametrize("dtype", ["int64", "int32", "uint8", "bool", "float16", "float32", "float64"])
def test_an_array_becomes_the_tensor_that_paddle_makes_of_it(dtype):
    whole = np.arange(24).reshape(2, 3, 4).astype(dtype)
    for array in (
        whole,
        whole.T,
        whole[:, ::2, 1],
        whole[:0],
        whole[1, 1, 1, ...],
        np.broadcast_to(whole[0, 0], (3, 4)),
    ):
        ours, theirs = tensor_of(array), paddle.to_tensor(array)
        for trait in ("dtype", "shape", "strides", "stop_gradient"):
            assert getattr(ours, trait) == getattr(theirs, trait), trait
        assert ours.numpy().tolist() == array.tolist()
    kept, expected = tensor_of(whole), whole.tolist()
    whole[...] = 0
    assert kept.numpy().tolist() == expected


@pytest.mark.slow
def test_training_and_predicting_leave_no_objects_behind(micro):
    trainer = three_tasks(micro, epochs=8)
    model = trainer.predictor()

    def blocks_after(steps):
        for _ in range(steps):
            trainer.train_one_step(trainer.get_one_batch())
            model.predict("book a table in oslo")
        gc.collect()
        sys._clear_type_cache()  # it holds thousands of names, and takes long to fill
        return sys.getallocatedblocks()

    before = blocks_after(30)
    assert blocks_after(60) - before < 120  # one leaking call in each step would reach this
