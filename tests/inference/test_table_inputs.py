"""A table, or a column of one, gets the answers that a list of its texts gets."""

import io

import numpy as np
import pandas
import pyarrow
import pytest

import multihead as mh
from tests.micro import requests

datasets = pytest.importorskip("datasets")

WORDS = [["will", "it", "rain"], ["taxi", "to", "oslo"]]
TEXTS = [" ".join(words) for words in WORDS]
TABLES = {
    "frame": pandas.DataFrame,
    "nullable frame": lambda columns: pandas.DataFrame(columns).convert_dtypes(),
    "frame of arrays": lambda columns: pyarrow.table(columns).to_pandas(),
    "arrow": pyarrow.table,
    "dataset": datasets.Dataset.from_dict,
    "dataset as pandas": lambda columns: datasets.Dataset.from_dict(columns).with_format("pandas"),
    "dataset as numpy": lambda columns: datasets.Dataset.from_dict(columns).with_format("numpy"),
}


@pytest.fixture(scope="module")
def model(micro):
    rows = [{"body": r["text"], "label": r["label"], "tokens": r["words"], "tags": r["tags"]} for r in requests(16)]
    encoder = mh.backbones.load(micro)
    heads = {"intent": mh.heads.Classify(), "slots": mh.heads.SequenceLabel()}
    trainer = mh.MultiHeadTrainer([mh.Trainer(name, encoder, head) for name, head in heads.items()], progress=False)
    trainer.fit_readers_with_mixratio(
        [mh.readers.ClassifyReader(rows, text="body"), mh.readers.SequenceLabelReader(rows)]
    )
    return trainer.predictor()


@pytest.mark.parametrize("table", TABLES)
@pytest.mark.parametrize(("column", "cells"), [("text", TEXTS), ("Text", TEXTS), ("body", TEXTS), ("tokens", WORDS)])
def test_a_table_or_its_column_is_answered_and_embedded_row_by_row(model, table, column, cells):
    given, task = TABLES[table]({"stars": [4, 5], column: cells}), "intent" if column == "body" else "slots"
    for inputs in (given, given[column]):
        assert model.predict(inputs, tasks=[task]) == model.predict(TEXTS, tasks=[task])
        np.testing.assert_array_equal(model.embed(inputs, pooling="mean"), model.embed(TEXTS, pooling="mean"))


@pytest.mark.parametrize("table", TABLES)
@pytest.mark.parametrize(("column", "cell"), [("text", TEXTS[0]), ("tokens", WORDS[0])])
def test_a_missing_value_is_an_empty_text_with_a_warning(model, table, column, cell):
    given, texts = TABLES[table]({column: [cell, None]}), [TEXTS[0], ""]
    for inputs in (given, given[column]):
        with pytest.warns(mh.MultiheadWarning, match=r"Missing values .* \(input 1\)"):
            assert model.predict(inputs, tasks=["slots"]) == model.predict(texts, tasks=["slots"])
        with pytest.warns(mh.MultiheadWarning, match="Missing values"):
            np.testing.assert_array_equal(model.embed(inputs, pooling="mean"), model.embed(texts, pooling="mean"))


def test_words_that_have_been_through_a_csv_file_are_words_again(model):
    frame = pandas.read_csv(io.StringIO(pandas.DataFrame({"tokens": WORDS}).to_csv()))
    assert [answer["slots"]["words"] for answer in model.predict(frame, tasks=["slots"])] == WORDS


def test_a_table_without_texts_a_set_of_splits_and_a_pair_are_refused(model):
    splits = datasets.DatasetDict(test=datasets.Dataset.from_dict({"text": TEXTS}))
    for method in (model.predict, model.embed):
        with pytest.raises(mh.DataError, match="has only: stars"):
            method(pandas.DataFrame({"stars": [4]}))
        with pytest.raises(mh.DataError, match="has the splits test"):
            method(splits)
        with pytest.raises(mh.DataError, match="is a tuple"):
            method([("a query", "a passage")])
