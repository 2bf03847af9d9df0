import gzip
import io
import json
import sys
import tracemalloc

import numpy as np
import pandas
import pyarrow
import pyarrow.parquet
import pytest

from multihead.core.errors import ConfigError, DataError
from multihead.core.notes import Notes
from tests.formats.reading import Rows, pairs, write

ROWS = [("good", 1), ("bad", 0)]
DICTS = [{"text": text, "label": label} for text, label in ROWS]


@pytest.mark.parametrize(
    "reader",
    [
        Rows(DICTS),
        Rows(row for row in DICTS),
        Rows(ROWS, text=0, label=1),
        Rows([("text", "label"), *ROWS]),
        Rows({"text": ["good", "bad"], "label": np.array([1, 0])}),
        Rows(pandas.DataFrame(DICTS)),
        Rows(pandas.DataFrame(ROWS), text=0, label=1),
        Rows(pyarrow.Table.from_pylist(DICTS)),
    ],
)
def test_records_in_memory_give_plain_values(reader):
    assert json.dumps(pairs(reader)) == json.dumps(ROWS)


def test_a_data_frames_missing_values_are_none():
    frame = pandas.DataFrame({"text": ["a", None], "label": pandas.array([None, 1], "Int64")})
    assert pairs(Rows(frame)) == [("a", None), (None, 1)]


def test_a_list_of_paths_may_mix_formats_and_column_orders(tmp_path):
    paths = [write(tmp_path, "a.tsv", "text\tlabel\na\tx\n"), str(write(tmp_path, "b.csv", "label,text\ny,b\n"))]
    assert pairs(Rows(paths)) == [("a", "x"), ("b", "y")]


def test_standard_input_is_read_and_left_open(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(gzip.compress(b'{"text": "a"}\n{"text": "b"}\n'))))
    assert [one.where for one in Rows("-").read("predict")] == ["standard input, line 1", "standard input, line 2"]
    assert not sys.stdin.closed


def test_a_source_that_is_not_there_is_explained(tmp_path):
    write(tmp_path, "train.tsv", "")
    with pytest.raises(ConfigError, match="has no data"):
        Rows().read()
    for source, message in [
        (tmp_path / "trian.tsv", "Did you mean 'train.tsv'"),
        (tmp_path, "a folder with no seq.in.* It holds: train.tsv"),
        (["a good film"], "give texts in memory as records"),
        ({"text": ["a"], "label": []}, "text has 1, label has 0"),
        (7, "Cannot read data from 7"),
    ]:
        with pytest.raises(DataError, match=message):
            Rows(source).read()


@pytest.mark.parametrize(
    "texts",
    [
        ["text", "", "Hello, world", ' "open', "a\rb", "  ", ""],
        ["Hello, world", "Well, then"],
        ["good morning", "", "thank you"],
        ["[MASK] is here", "{name} wrote", "one\ttab"],
        ["send a label, text me", "hi"],
    ],
)
def test_every_plain_line_is_one_input_to_predict(tmp_path, texts):
    path = write(tmp_path, "new.txt", "".join(text + "\n" for text in texts))
    for trained in (Rows(text=1, label=0, header=True, format="csv", delimiter=","), Rows(text="review", label="mood")):
        for reader in (Rows(path), trained.with_source(path)):
            assert [text for text, _ in pairs(reader, "predict", like=trained)] == texts


def test_blank_lines_are_skipped_and_counted_outside_prediction(tmp_path):
    class Texts(Rows):
        def columns(self):
            return super().columns()[:1]

    notes = Notes()
    assert pairs(Texts(write(tmp_path, "a.txt", "a\n\n \nb\n")), notes=notes) == [("a", None), ("b", None)]
    assert notes.counts == {"Empty rows were skipped": 2}


@pytest.mark.parametrize(
    "name, content, texts",
    [
        ("a.csv", "id,text\n1,a\n2,\n,\n", ["a", "", ""]),
        ("a.csv", 'text\na\n\n""\nb, c\n', ["a", "", "", "b, c"]),
        ("a.jsonl", '{"id": 1, "text": null}\n{"id": 2, "text": ""}\n', [None, ""]),
        ("a.tsv", "qid\ttext_a\n1\ta\n", ["a"]),
    ],
)
def test_a_table_to_predict_keeps_its_empty_texts_whatever_training_chose(tmp_path, name, content, texts):
    path = write(tmp_path, name, content)
    for trained in (Rows(text=0, label=1, header=False, format="tsv"), Rows(text="review", id="key")):
        for reader in (Rows(path), trained.with_source(path)):
            assert [text for text, _ in pairs(reader, "predict", like=trained)] == texts


@pytest.mark.parametrize(
    "content, wanted",
    [
        ("clean\tx\n", ("clean", "x")),
        ("clean_text\tlabel\ttext\nclean\tx\traw\n", ("clean", "x")),
        ("label\ttext\nx\traw\n", ("raw", "x")),
    ],
)
def test_training_indices_hold_for_a_dev_file_unless_its_names_contradict_them(tmp_path, content, wanted):
    assert pairs(Rows(text=0, label=1).with_source(write(tmp_path, "dev.tsv", content)), "eval") == [wanted]


def test_the_training_files_encoding_does_not_garble_utf8(tmp_path):
    for encoding in ("cp1252", "utf-8"):
        reader = Rows(encoding="cp1252").with_source(write(tmp_path, "a.txt", "café au lait\n".encode(encoding)))
        assert pairs(reader, "predict") == [("café au lait", None)]


@pytest.mark.parametrize("name, line", [("a.txt", "%s\n"), ("a.csv", '"%s",1\n'), ("a.jsonl", '{"text": "%s"}\n')])
def test_line_formats_stream_in_constant_memory(tmp_path, name, line):
    path = write(tmp_path, name, line % ("somewhat-long-words-and-then-some " * 30) * 6000)
    tracemalloc.start()
    try:
        count = sum(1 for _ in Rows(path, text=0).stream("predict", Notes()))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert count == 6000
    assert peak < path.stat().st_size / 4
