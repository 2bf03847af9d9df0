import json

import numpy as np
import pytest

import multihead as mh
from multihead.readers.cells.labels import LabelNames, clean_label


@pytest.mark.parametrize(
    ("values", "label"),
    [
        ([" pos", "pos\n"], "pos"),
        ([1, 1.0, "1", " 1.0", np.int64(1), np.float32(1)], "1"),
        ([None, float("nan"), np.float32("nan"), "", " \t"], None),
        *(([text], text) for text in ("NA", "null", "None", "nan", "007", "1.10")),
    ],
)
def test_spellings_of_one_label_are_one_label(values, label):
    assert {clean_label(value) for value in values} == {label}


def test_every_form_of_the_option_orders_and_names_the_labels(tmp_path):
    (tmp_path / "labels.txt").write_bytes("pos\r\n\r\n neg".encode("utf-16"))
    (tmp_path / "label_map.json").write_text(json.dumps({"neg": 1, "pos": 0}))
    for option in (["pos", "neg"], {1: "neg", 0: "pos"}, tmp_path / "labels.txt", str(tmp_path / "label_map.json")):
        names = LabelNames(option)
        assert names.schema(names.name(label, "") for label in ("1", "neg", "0")) == mh.Schema(("pos", "neg"), (1, 2))


def test_names_that_are_numbers_are_never_read_as_indexes():
    names = LabelNames([1, 2, 3])
    assert [names.name(label, "") for label in "012"] == ["0", "1", "2"]


def test_two_names_cannot_have_one_number():
    with pytest.raises(mh.ConfigError, match="map_labels"):
        LabelNames({"pos": 1, "good": 1, "neg": 0})


def test_free_labels_are_sorted_and_numbers_by_size():
    assert LabelNames(None).schema(["b", "a", "b"]) == mh.Schema(("a", "b"), (1, 2))
    assert LabelNames(None).schema(["10", "2", "-1"]).labels == ("-1", "2", "10")


def test_labels_that_differ_in_case_are_kept_apart_with_a_warning():
    with pytest.warns(mh.MultiheadWarning, match="'Pos' and 'pos'"):
        assert LabelNames(None).schema(["pos", "Pos"]).labels == ("Pos", "pos")


def test_a_training_label_outside_the_list_is_refused_with_its_place():
    names = LabelNames(["a", "b"])
    with pytest.raises(mh.DataError, match="line 9: the label '2' is not in"):
        names.schema([names.name("0", "line 8"), names.name("2", "line 9")])


@pytest.mark.parametrize(
    ("option", "message"), [([], "empty"), (["a", " a"], "more than once"), ("missing.txt", r"missing\.txt")]
)
def test_a_faulty_option_is_explained(option, message):
    with pytest.raises(mh.ConfigError, match=message):
        LabelNames(option)
