import numpy as np
import pytest
from scipy.special import expit, logit

import multihead as mh
from multihead.decoding.multi_label import MultiLabelDecoder
from multihead.heads import MultiLabel
from multihead.readers import MultiLabelReader
from tests.tasks.parts import bound, collated, judged, loss_of

SCHEMA = mh.Schema(("a", "b", "c"))


@pytest.mark.parametrize("cell", [["a", "c"], "a, c", "a;c", "a|c|a", "0,2", "0 2", "['a', 'c']", "[0, 2]", [1, 0, 1]])
def test_labels_are_read_in_every_usual_form(cell):
    (example,) = MultiLabelReader([{"text": "t", "labels": cell}], labels=["a", "b", "c"]).read()
    assert example.target == ["a", "c"]


def test_a_chosen_separator_holds_for_the_dev_set_too():
    rows = [{"text": "t", "label": "a, b#c"}]
    train = MultiLabelReader(rows, separator="#")
    assert train.read()[0].target == MultiLabelReader(rows).read("eval", like=train)[0].target == ["a, b", "c"]


def test_an_empty_list_is_a_no_to_all_and_an_empty_cell_is_no_answer():
    reader, examples = bound(MultiLabelReader([{"text": "t", "labels": cell} for cell in ("a,b", [], "")]))
    logits = np.array([[1.0, -2.0], [0.5, 3.0], [4.0, 4.0]])
    total, count, gradient = loss_of(MultiLabel(), reader, collated(reader, examples), logits)
    assert total == pytest.approx(-np.log([*expit(logits[0]), *expit(-logits[1])]).sum(), rel=1e-5)
    assert count == 2
    assert not gradient[2].any()


def test_a_prediction_lists_the_labels_past_the_threshold_likeliest_first():
    scores = {"logits": logit([[0.6, 0.1, 0.9], [0.1, 0.3, 0.2]])}
    first, second = MultiLabelDecoder(SCHEMA, {}).decode(scores, None, top_k=1)
    assert (first["labels"], first["scores"]) == (["c", "a"], pytest.approx([0.9, 0.6]))
    assert second == {"labels": [], "scores": [], "top_k": [{"label": "b", "score": pytest.approx(0.3)}]}


@pytest.mark.parametrize(("fixed", "f1"), [(None, 1.0), (0.35, 0.5)])
def test_the_threshold_is_tuned_on_dev_unless_it_is_fixed(fixed, f1):
    decoder = MultiLabelDecoder(SCHEMA, {"threshold": fixed})
    scores = {"logits": logit([[0.4, 0.1, 0.255], [0.1, 0.3, 0.2]])}
    tuned = decoder.tune(judged([["a", "c"], ["b"]], decoder.observe(scores, None)))
    assert decoder.metrics(tuned)["micro_f1"] == f1
    assert [one["labels"] for one in decoder.decode(scores, None)] == [one["labels"] for _, one in tuned]


def test_goemotions_ids_get_their_names(data):
    reader = MultiLabelReader(data / "goemotions/dev.tsv", text=0, label=1, labels=data / "goemotions/labels.txt")
    examples = reader.read()
    assert (len(examples), sum(len(example.target) > 1 for example in examples)) == (5426, 878)
    assert reader.learn(examples).labels[::27] == ("admiration", "neutral")
