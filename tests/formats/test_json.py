import json

import pandas
import pytest

from multihead.core.errors import DataError, MultiheadWarning
from tests.formats.reading import Rows, pairs, records, write

ROWS = [{"text": "good", "label": 1}, {"text": "bad", "label": 0}]
LINES = "".join(json.dumps(row) + "\n" for row in ROWS)


@pytest.mark.parametrize("name", ["a.json", "a.txt"])
@pytest.mark.parametrize(
    "content",
    [
        LINES,
        "\ufeff" + LINES.replace("\n", "\r\n\r\n\ufeff"),
        LINES.replace("text", "Text"),
        "".join(json.dumps(row, indent=2) for row in ROWS),
        json.dumps({"version": 1, "data": ROWS}),
        json.dumps({"text": ["good", "bad"], "label": [1, 0]}, indent=1),
        json.dumps([["text", "label"], ["good", 1], ["bad", 0]], indent=1),
        *(pandas.DataFrame(ROWS).to_json(orient=way) for way in ("columns", "index", "split", "records", "table")),
    ],
)
def test_json_in_any_usual_layout_gives_the_same_examples(tmp_path, name, content):
    assert pairs(Rows(write(tmp_path, name, content))) == [("good", 1), ("bad", 0)]


@pytest.mark.parametrize("content", [LINES, json.dumps(ROWS), json.dumps(ROWS, indent=1)])
def test_a_jsonl_file_may_hold_an_array_instead(tmp_path, content):
    assert records(write(tmp_path, "a.jsonl", content)) == ROWS


def test_one_sentence_is_not_taken_for_columns(tmp_path):
    sentence = {"words": ["to", "Oslo"], "tags": ["O", "B-city"]}
    assert records(write(tmp_path, "a.json", json.dumps(sentence)), names={"words", "tags"}) == [sentence]


def test_a_row_without_the_label_that_others_have_is_unlabelled(tmp_path):
    path = write(tmp_path, "a.jsonl", '{"text": "open"}\n' * 1500 + LINES + '{"text": "last"}')
    assert pairs(Rows(path)) == [("open", None)] * 1500 + [("good", 1), ("bad", 0), ("last", None)]


def test_a_file_in_which_no_row_has_the_label_is_refused_even_in_a_list(tmp_path):
    paths = [write(tmp_path, "a.jsonl", LINES), write(tmp_path, "b.jsonl", '{"text": "a"}\n{"text": "b", "y": 1}')]
    with pytest.raises(DataError, match=r"b.jsonl, line 1: no column 'label'. The columns are: text, y"):
        Rows(paths).read()


def test_half_of_an_emoji_is_replaced_and_reported(tmp_path):
    path = write(tmp_path, "a.jsonl", json.dumps({"text": "🙂 \\ud83d \ud83d", "label": 1}))
    with pytest.warns(MultiheadWarning, match="Halves of characters"):
        assert Rows(path).read()[0].inputs["text"] == "🙂 \\ud83d \ufffd"


@pytest.mark.parametrize(
    "name, content, message",
    [
        ("a.jsonl", LINES + '{"text": "cut\n' + LINES, "line 3: this is not valid JSON"),
        ("a.json", '[\n{"text": "a"},\n{"text": b}\n]', "line 3: this is not valid JSON"),
        ("a.jsonl", LINES + '{"label": 1}', "line 3: no column 'text'"),
        ("a.jsonl", LINES + "7", "line 3: 7 is not a record"),
        ("a.jsonl", '{"text": "a", "text": "b"}', "the key 'text' twice"),
        ("a.json", json.dumps({"train": ROWS, "test": ROWS}), r"several lists of records \(train, test\)"),
        ("a.json", "[" * 100_000, "limit of 100 levels"),
        ("a.jsonl", LINES + '{"text": ' + "[" * 100 + "]" * 100 + "}", "line 3: .* limit of 100 levels"),
        ("a.json", '{"data": [{"paragraphs": [{"qas": []}]}]}', "paragraph 1: .* a string 'context'"),
    ],
    ids=lambda value: value[:20],
)
def test_broken_json_is_refused_with_its_place(tmp_path, name, content, message):
    with pytest.raises(DataError, match=message):
        Rows(write(tmp_path, name, content)).read()


def test_brackets_inside_a_string_are_not_nesting(tmp_path):
    text = '\\"' + "[{" * 200
    assert pairs(Rows(write(tmp_path, "a.jsonl", json.dumps({"text": text, "label": 1})))) == [(text, 1)]


def test_squad_gives_a_record_for_each_question(tmp_path):
    answers = [{"text": "Oslo", "answer_start": 3}]
    questions = [
        {"id": "a", "question": "Where?", "answers": answers},
        {"id": "b", "question": "When?", "is_impossible": True, "plausible_answers": answers},
        {"id": "c", "question": "Who?"},
    ]
    squad = {"version": "v2.0", "data": [{"title": "T", "paragraphs": [{"context": "In Oslo", "qas": questions}]}]}
    assert records(write(tmp_path, "a.json", json.dumps(squad)), names={"id", "question", "answers"}) == [
        {"id": "a", "question": "Where?", "context": "In Oslo", "answers": answers},
        {"id": "b", "question": "When?", "context": "In Oslo", "answers": []},
        {"id": "c", "question": "Who?", "context": "In Oslo"},
    ]
