"""The check behind the serving benchmark's claim that answers are the same."""

import math

import pytest

from benchmarks.serving import difference

ANSWER = {"label": "a", "spans": [{"start": 1, "score": 0.5}]}


def test_scores_differ_by_their_distance():
    assert difference(ANSWER, {"label": "a", "spans": [{"start": 1, "score": 0.75}]}) == 0.25


@pytest.mark.parametrize(
    "change",
    [{"label": "b"}, {"spans": []}, {"spans": [{"start": 2, "score": 0.5}]}, {"more": 1}, {"spans": [{"start": 1}]}],
)
def test_anything_else_must_be_equal(change):
    assert difference(ANSWER, ANSWER | change) == math.inf
