import pytest

import multihead as mh
from multihead.core.notes import Notes
from multihead.readers import MultipleChoiceReader
from tests.formats.reading import write
from tests.inference.models import near, write_random

WANTED = {"text": "why wet", "choices": ["sun", "rain"], "label": 1}


def described(source, **options):
    reader = MultipleChoiceReader(source, **options)
    return list(map(reader.describe, reader.read()))


@pytest.mark.parametrize(
    ("row", "options"),
    [
        (WANTED, {}),
        (WANTED | {"choices": "['sun', 'rain']", "label": "B"}, {}),
        (WANTED | {"label": "rain"}, {}),
        (WANTED | {"label": 2}, {"labels": [1, 2]}),
        ({"question": "why wet", "choices": {"text": ["sun", "rain"], "label": ["1", "2"]}, "answerKey": "2"}, {}),
        ({"premise": "why wet", "choice2": "rain", "choice1": "sun", "choice3": "", "label": 1}, {}),
        ({"a": "why", "b": "wet", "x": "sun", "y": "rain", "label": 1}, {"text": ["a", "b"], "choices": ["x", "y"]}),
    ],
    ids=str,
)
def test_choices_and_their_label_come_in_any_form(row, options):
    assert described([row], **options) == [WANTED]


def test_columns_may_be_counted_in_a_table_with_no_header(tmp_path):
    path = write(tmp_path, "quiz.tsv", "1\twhy wet\tsun\train\n")
    assert described(path, label=0, text=1, choices=[2, 3]) == [WANTED]


@pytest.mark.parametrize(
    ("change", "message"),
    [({"label": 2}, r"the label '2' is none of the 2 choices .*\n.*labels: \[1, 2"), ({"choices": []}, "Give a list")],
)
def test_a_label_that_is_no_choice_is_refused(change, message):
    with pytest.raises(mh.DataError, match=message):
        described([WANTED | change])


def test_ecare_has_the_count_that_its_makers_give(data):
    examples = list(MultipleChoiceReader(data / "ecare" / "dev.jsonl").stream("train", Notes()))
    assert (len(examples), {len(example.inputs["choices"]) for example in examples}) == (2132, {2})


def test_a_choices_score_depends_neither_on_its_place_nor_on_other_inputs(tmp_path):
    reader = MultipleChoiceReader([{"q": "a", "x": "b", "y": "c", "label": 0}], text="q", choices=["x", "y"])
    model = mh.load(write_random(tmp_path / "model", {"pick": (reader, mh.heads.MultipleChoice(pooling="mean"))}))
    inputs = [{"text": "a", "choices": choices} for choices in (["b", "c d"], ["e"], ["f", "g", "h"], ["c d", "b"])]
    first, lone, three, turned = (answer["pick"] for answer in model.predict(inputs, top_k=5))
    assert (turned["choice"], turned["score"]) == (1 - first["choice"], near(first["score"]))
    assert (lone["score"], sum(one["score"] for one in three["top_k"])) == (1, near(1.0))
    assert model.predict({"q": "a", "x": "b", "y": "c d"}, top_k=5)["pick"] == near(first)


@pytest.mark.parametrize(("labels", "wanted"), [(["2", "6"], [0, 2]), ([2, 1], [2, 1])])
def test_whether_a_number_is_an_index_or_a_text_is_settled_for_the_whole_file(labels, wanted):
    rows = [{"question": f"sum {at}", "choices": ["2", "4", "6"], "answer": label} for at, label in enumerate(labels)]
    assert [row["label"] for row in described(rows)] == wanted


def test_a_passage_that_is_not_read_is_reported():
    with pytest.warns(mh.MultiheadWarning, match=r"set `text: \[context, question\]`"):
        described([{"context": "It rained.", "question": "why wet", "options": ["sun", "rain"], "answer": "B"}])
