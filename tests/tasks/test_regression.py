import numpy as np
import pytest

import multihead as mh
from multihead.decoding.regression import RegressionDecoder
from multihead.heads import Regression
from multihead.readers import RegressionReader
from tests.tasks.parts import bound, collated, loss_of


def rows(*values):
    return [{"text": "t", "score": value} for value in values]


def test_numbers_are_read_as_people_write_them():
    examples = RegressionReader(rows("3,5", " 3.5", 3.5, "35e-1", np.float32(3.5), "-,5", 0)).read()
    assert [example.target for example in examples] == [3.5] * 5 + [-0.5, 0]


@pytest.mark.parametrize("value", ["high", "1,234.5", "inf", float("inf"), [1, 2]])
def test_a_label_that_is_no_number_is_refused(value):
    with pytest.raises(mh.DataError, match="is not a number"):
        RegressionReader(rows(value)).read()


@pytest.mark.parametrize(("shift", "factor"), [(0, 1), (1e9, 1e3), (0, 1e-8)])
def test_any_scale_gives_the_same_loss_and_comes_back_in_predictions(shift, factor):
    values = [shift + factor * value for value in (1, 2, 6)]
    reader, examples = bound(RegressionReader(rows(*values, "")))
    batch = collated(reader, examples)
    assert loss_of(Regression(), reader, batch, [[0], [0], [0], [7]])[:2] == pytest.approx((3, 3))
    predictions = RegressionDecoder(reader.schema, {}).decode({"logits": batch.fields["values"][:3, None]}, batch)
    assert [one["value"] for one in predictions] == pytest.approx(values, abs=factor * 1e-5)


def test_a_constant_label_is_a_warning_and_not_a_division_by_zero():
    reader = RegressionReader(rows(0.1, 0.1, 0.1))
    with pytest.warns(mh.MultiheadWarning, match="nothing to learn"):
        assert reader.learn(reader.read()).facts["std"] == 1


def test_stsb_is_read_as_pairs(data):
    reader = RegressionReader(data / "stsb/stsb-en-dev.csv", text=[0, 1], label=2)
    examples = reader.read()
    assert len(examples) == 1500
    assert reader.describe(examples[1]) == {
        "text": "A young child is riding a horse.",
        "text_b": "A child is riding a horse.",
        "label": 4.75,
    }
