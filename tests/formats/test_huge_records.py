"""A record over the limit is refused before the rest of it is read, while a file of any size is not."""

import gzip
import json
import random

import pandas
import pytest

from multihead.core.errors import DataError
from multihead.readers.formats import json_document, lines
from tests.formats.reading import records, write

NAMES = {"text", "label", "words"}


def endless(folder, name, start, filler):
    """A small gzip file of 30 MB, whose end is damaged: reading as far as that gives another error."""
    block = gzip.compress(filler.encode() * (1_000_000 // len(filler)))
    return write(folder, f"{name}.gz", gzip.compress(start.encode()) + block * 30 + b"damage")


@pytest.fixture
def small_limit(monkeypatch):
    monkeypatch.setattr(json_document, "MAX_BYTES", 1000)
    for module in (json_document, lines):
        monkeypatch.setattr(module, "BLOCK", 16)


@pytest.mark.parametrize(
    ("name", "start", "filler", "line"),
    [
        ("a.json", '[{"text": "a"},\n{"text": "', "a", 2),
        ("a.json", '{"text": "', "\\u5317", 1),
        ("a.json", '{"', "a", 1),
        ("a.json", '[{"text": 1', "0", 1),
        ("a.json", '[{"text": "a"}', "\n", 1),
        ("a.json", '{"data": [{"paragraphs": [{"qas": [], "context": "', "a", 1),
        ("a.txt", '{"', "a", 1),
        ("a.jsonl", '{"text": "a"}\n{"text": "', "a", 2),
        ("a.txt", "a\n\ufeff", "0 ", 2),
        ("a.tsv", "text\tlabel\n", "0\t", 2),
        ("a.csv", "text,label\n", "0,", 2),
        ("a.conll", "a O\n\n", "a" * 200 + " O\n", 3),
    ],
    ids=lambda value: str(value)[:12],
)
def test_a_huge_record_is_refused_before_its_end_is_unpacked(tmp_path, name, start, filler, line):
    with pytest.raises(DataError, match=f"line {line}: the record is over the limit of 10 MB"):
        records(endless(tmp_path, name, start, filler), names=NAMES)


@pytest.mark.parametrize("indent", [None, 1])
@pytest.mark.parametrize(
    "document",
    [
        [{"text": "a"}, {"text": "a", "numbers": [0] * 600}],
        {"data": [{"text": "a", "lists": [[]] * 600}]},
        {"text": "a", "numbers": [0] * 600},
        {"words": ["a"] * 600},
        {f"part {n}": "a" * 100 for n in range(20)},
        {"first": {"text": ["a"] * 600}},
        [{"paragraphs": [], "title": ["a"] * 600}],
    ],
    ids=lambda document: str(document)[:20],
)
def test_a_record_may_be_too_large_by_its_many_small_parts(tmp_path, small_limit, document, indent):
    with pytest.raises(DataError, match="over the limit"):
        records(write(tmp_path, "a.json", json.dumps(document, indent=indent)), names=NAMES)


def test_a_long_list_of_numbers_is_refused_at_its_first(tmp_path):
    with pytest.raises(DataError, match="line 1: a number is not a record"):
        records(endless(tmp_path, "a.json", "[", "1000000000,"))


def test_a_document_over_the_limit_is_read_whole_in_every_layout(tmp_path, small_limit):
    rng, parts = random.Random(0), ["a", '"', "\\", "]", "}", ",", "北", "🙂", "\n", '"paragraphs"']
    for _ in range(3):
        texts = ["".join(rng.choices(parts, k=rng.randint(0, 20))) for _ in range(120)]
        rows = [{"text": text, "label": rng.choice([True, "x", -1.5e-7, 12])} for text in texts]
        frame, indent = pandas.DataFrame(rows), rng.choice([None, 1])
        documents = [
            *(frame.to_json(orient=way, indent=indent) for way in ("columns", "index", "split", "records", "table")),
            json.dumps(frame.to_dict("list"), indent=indent, ensure_ascii=False),
            "\ufeff".join(json.dumps(row, indent=1) for row in rows),
        ]
        for document in documents:
            found = records(write(tmp_path, "a.json", document), names=NAMES)
            assert [{key: row[key] for key in rows[0]} for row in found] == rows
        article = {"title": "T", "paragraphs": [{"context": text, "qas": [{"question": "q"}]} for text in texts]}
        for squad in (article, [article], {"version": "1.1", "data": [article]}):
            found = records(write(tmp_path, "a.json", json.dumps(squad, indent=indent)))
            assert [row["context"] for row in found] == texts


def test_records_and_gaps_just_within_the_limit_are_all_read(tmp_path, small_limit):
    rows = [{"text": "a" * 980}] * 5
    assert records(write(tmp_path, "a.json", ("\n" * 990).join(json.dumps(row, indent=1) for row in rows))) == rows


@pytest.mark.parametrize(("fault", "message"), [(b"oops", "not valid JSON"), (b'"\xff"', "not UTF-8")])
def test_a_fault_deep_in_a_large_document_is_refused_with_its_line(tmp_path, small_limit, fault, message):
    rows = b'{"text": "a"},\n' * 500
    with pytest.raises(DataError, match=f"line 502: this is {message}"):
        records(write(tmp_path, "a.json", b"[\n" + rows + fault + b",\n" + rows + b"{}]"))
