"""A list in a table's cell is that list, whichever library printed it."""

import json
import random

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import multihead as mh
from multihead import readers
from multihead.readers import ops

pytestmark = pytest.mark.filterwarnings("ignore::multihead.MultiheadWarning")
PRINTERS = {
    "json": json.dumps,
    "indented json": lambda items: json.dumps(items, indent=1),
    "list": str,
    "tuple": lambda items: str(tuple(items)),
    "array": lambda items: str(np.array(items)),
    "array's repr": lambda items: repr(np.array(items)),
    "object array's repr": lambda items: repr(np.array(items, object)),
    "list of NumPy's scalars": lambda items: str(list(np.array(items))),
}
AWKWARD = ["it's", '"', "'", "a, b", "a b", "\\", "[", "]", "...", "北京", "😀", "None", "1", ":", "x\ny", "\x07", ","]


def saved(folder, **columns):
    pd.DataFrame(columns).to_csv(folder / "data.csv", index=False)
    return folder / "data.csv"


def labels_of(cell, **options):
    return readers.MultiLabelReader([{"text": "t", "labels": cell}], **options).read()[0].target


@pytest.mark.parametrize("show", PRINTERS.values(), ids=PRINTERS)
def test_words_and_tags_of_any_spelling_and_length_come_back_item_by_item(tmp_path, show):
    rng = random.Random(0)
    words = [rng.choices(AWKWARD, k=rng.choice([1, 2, 3, 40])) for _ in range(40)]
    tags = [rng.choices(["O", "B-X", "''", ","], k=len(row)) for row in words]
    examples = readers.SequenceLabelReader(saved(tmp_path, words=map(show, words), tags=map(show, tags))).read()
    assert [(list(e.inputs["words"]), list(e.target)) for e in examples] == list(zip(words, tags, strict=True))


@pytest.mark.parametrize("show", PRINTERS.values(), ids=PRINTERS)
def test_heads_are_read_from_a_printed_list_of_numbers(tmp_path, show):
    heads = [0, *range(1, 40)]
    path = saved(tmp_path, words=["w " * 40], heads=[show(heads)], deprel=["dep " * 40])
    assert [head for head, _ in readers.DependencyReader(path).read()[0].target] == heads


@pytest.mark.parametrize(
    "show",
    [
        *PRINTERS.values(),
        lambda items: str(set(items)),
        lambda items: str(pd.Index(items)),
        lambda items: str(frozenset(items)),
        lambda items: str(pd.Series(items, dtype="string").unique()),
        lambda items: str(pd.Categorical(items)),
        lambda items: pd.Series([items]).to_string(index=False),
    ],
)
@pytest.mark.parametrize("items", [[], ["joy"], ["joy", "love", "mixed feelings"]])
def test_labels_never_run_together(show, items):
    assert labels_of(show(items)) == items


@pytest.mark.parametrize("dtype", [int, float, bool])
@pytest.mark.parametrize("show", [str, repr, lambda flags: str(list(flags)), lambda flags: flags])
def test_an_array_of_flags_stands_for_the_labels_in_its_places(show, dtype):
    assert labels_of(show(np.array([0, 1, 1], dtype)), labels=["a", "b", "c"]) == ["b", "c"]


@pytest.mark.parametrize(
    ("reader", "row"),
    [
        (readers.MultiLabelReader, {"text": "t", "labels": ["joy", "love"]}),
        (readers.ClassifyReader, {"tokens": ["Warm", "soup", "!"], "label": ["good"]}),
        (readers.MatchReader, {"text": "q", "text_b": "right", "text_b_neg": ["wrong one", "other"]}),
        (
            readers.MRCReader,
            {"question": "q", "context": "ab c ab", "answers": {"text": ["ab", "c"], "answer_start": [5, 3]}},
        ),
        (
            readers.MRCReader,
            {"question": "q", "context": "a b a", "answers": [{"text": "a", "answer_start": at} for at in (4, 0)]},
        ),
    ],
)
def test_a_table_that_went_from_arrow_through_pandas_to_csv_gives_the_same_examples(tmp_path, reader, row):
    pa.Table.from_pylist([row]).to_pandas().to_csv(tmp_path / "data.csv", index=False)
    [example], [expected] = reader(tmp_path / "data.csv").read(), reader([row]).read()
    assert (example.inputs, example.target) == (expected.inputs, expected.target)


@pytest.mark.parametrize("show", [str, repr])
def test_an_array_that_numpy_shortened_is_refused(tmp_path, show):
    path = saved(tmp_path, words=[show(np.array(["w"] * 1001))], labels=[show(np.zeros(1001, int))])
    for reader in (readers.SequenceLabelReader, readers.MultiLabelReader):
        with pytest.raises(mh.DataError, match=r"line 2: the list .* has `\.\.\.` in place of some items"):
            reader(path).read()


@pytest.mark.parametrize("cell", ["['joy', 'lo", "['joy' 'love'", "['joy''love']", "[joy, love, ...]", "[joy, lo..."])
def test_a_list_of_labels_that_is_not_whole_is_refused(cell):
    with pytest.raises(mh.DataError, match="JSONL or Parquet"):
        labels_of(cell)


def test_a_set_of_tags_is_refused_as_it_has_no_order():
    with pytest.raises(mh.DataError, match="no order"):
        readers.SequenceLabelReader([{"words": "a b", "tags": "{'O', 'B-X'}"}]).read()


@pytest.mark.parametrize("text", ["[ 1 ]", '[ " so " ]', "[...]", "(1, 2)", '("so")', "[sic]", "{}", "[1] and [2]"])
def test_a_sentence_with_brackets_of_its_own_is_split_at_its_spaces(text):
    [example] = readers.SequenceLabelReader([{"words": text, "tags": ["O"] * len(text.split())}]).read()
    assert list(example.inputs["words"]) == text.split()


@pytest.mark.parametrize("answer", ["(1,200)", "(0, 1)", "(2019)", "[sic]"])
def test_an_answer_in_brackets_stays_that_text(answer):
    [example] = readers.MRCReader([{"question": "q", "context": f"It is {answer}.", "answer": answer}]).read()
    assert [found.text for found in example.target] == [answer]


def test_a_label_keeps_its_brackets_if_the_options_say_so():
    assert labels_of("[bug]", labels=["[bug]", "[idea]"]) == labels_of("[bug]", separator=",") == ["[bug]"]
    assert labels_of("[bug],[idea]") == ["[bug]", "[idea]"]


def test_ops_see_the_items_of_a_printed_list():
    rows = [{"text": "t", "label": cell} for cell in ("['a' 'b']", "['a' 'spam']")]
    chain = [ops.DropLabels(labels=["spam"]), ops.MapLabels(mapping={"a": "c"})]
    assert [example.target for example in readers.MultiLabelReader(rows, ops=chain).read()] == [["c", "b"]]
