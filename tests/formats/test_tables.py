import csv
import gzip
import io
import json
import random
import sys

import openpyxl
import pyarrow
import pyarrow.parquet
import pytest

from multihead.core.errors import ConfigError, DataError, MultiheadWarning
from multihead.core.notes import Notes
from tests.formats.reading import Rows, pairs, records, write

ROWS = [("café au lait", "pos"), ("NA", "007"), ("so so", "None")]
TSV = "text\tlabel\n" + "".join(f"{text}\t{label}\n" for text, label in ROWS)
CSV = TSV.replace("\t", ",")


@pytest.mark.parametrize("clean, name", [(TSV, "a.tsv"), (CSV, "a.csv"), (TSV, "a.txt"), (CSV, "a")])
@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: b"\xfe\xff" + text.encode("utf-16-be"),
        lambda text: gzip.compress(text.encode()),
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\r"),
        lambda text: text.replace("\n", "\r\r\n"),
        lambda text: text.rstrip(),
        lambda text: "\n" + text.replace("\n", "\n \n"),
        lambda text: text + text[4] + "\n",
        lambda text: "Reviews, March\n\n" + text,
        lambda text: "Text\n" + text,
        lambda text: text.replace("text", " Text ").replace("label", "LABEL"),
        lambda text: text.replace(",", ";"),
        lambda text: text.replace("\n", text[4] + "\n"),
        lambda text: f"sep={text[4]}\n{text}",
    ],
)
def test_a_table_as_people_save_it_reads_as_the_clean_one(tmp_path, clean, name, saved):
    assert pairs(Rows(write(tmp_path, name, saved(clean)))) == ROWS


def test_what_was_skipped_is_reported_once_with_its_count(tmp_path):
    path = write(tmp_path, "a.tsv", "Reviews\n" + TSV + "\n\t\n" + TSV)
    with pytest.warns(MultiheadWarning) as caught:
        assert len(Rows(path).read()) == 6
    assert sorted(str(warning.message) for warning in caught) == [
        f"Empty rows were skipped (2 cases; the first: {path}, line 6).",
        f"Repeats of the header were skipped ({path}, line 8).",
        f"Rows above the table were skipped ({path}, line 1).",
    ]


@pytest.mark.parametrize("encoding, text", [("cp1252", "café"), ("gbk", "很好"), ("utf-16-le", "good")])
def test_another_encoding_is_refused_until_it_is_named(tmp_path, encoding, text):
    path = write(tmp_path, "a.tsv", f"text\tlabel\n{text}\tpos\n".encode(encoding))
    with pytest.raises(DataError, match=r"a.tsv, line [12]: .*`encoding`"):
        Rows(path).read()
    assert pairs(Rows(path, encoding=encoding)) == [(text, "pos")]


def test_one_bad_byte_is_refused_with_its_line(tmp_path):
    with pytest.raises(DataError, match="line 9002: this is not UTF-8"):
        Rows(write(tmp_path, "a.tsv", b"text\tlabel\n" + b"all well\tpos\n" * 9000 + b"b\xffd\tneg\n")).read()


@pytest.mark.parametrize(
    "name, mark", [("a.tsv", "\t"), ("a.csv", ","), ("a.csv", ";"), ("a.txt", "\t"), ("a", ","), ("a.tsv", ",")]
)
def test_with_columns_chosen_by_index_the_first_row_is_data(tmp_path, name, mark):
    rows = [("some more", "neg"), ("and more", "pos"), ("last", "label")]
    path = write(tmp_path, name, "".join(mark.join(row) + "\n" for row in rows))
    assert pairs(Rows(path, text=0, label=1)) == rows


@pytest.mark.parametrize(
    "content, header, first",
    [
        ("text\tlabel\nfine\t1\n", None, "fine"),
        ("review\tstars\nfine\t1\n", None, "fine"),
        ("review\tmood\nfine\tpos\n", True, "fine"),
        ("text\tlabel\nfine\t1\n", False, "text"),
        ("send it to me by sms\ttext\ncall me\tvoice\n", None, "send it to me by sms"),
        ("sms\ttext\nwrite\ttext\n", None, "sms"),
    ],
)
def test_a_header_is_told_from_data_when_columns_go_by_index(tmp_path, content, header, first):
    assert pairs(Rows(write(tmp_path, "a.tsv", content), text=0, label=1, header=header))[0][0] == first


@pytest.mark.parametrize(
    "texts",
    [
        ['"opens', "plain", 'closes"'],
        ['"never closed', "plain"],
        ['"Dune" is long', 'a 5" screen', '"whole"'],
    ],
)
def test_quotation_marks_in_a_plain_tsv_are_characters(tmp_path, texts):
    for layout in ("{}\tx\n", "x\t{}\n"):
        path = write(tmp_path, "a.tsv", "".join(layout.format(text) for text in texts))
        assert [row[int(layout[0] == "x")] for row in records(path, header=False)] == texts


def test_a_tsv_that_reads_either_way_keeps_its_quotes_and_names_the_option(tmp_path):
    path = write(tmp_path, "a.tsv", 'text\tlabel\n"Dune"\tbook\nplain\tother\n')
    with pytest.warns(MultiheadWarning, match="`quoting`"):
        assert Rows(path).read()[0].inputs["text"] == '"Dune"'
    assert [pairs(Rows(path, quoting=quoting))[0][0] for quoting in (True, False)] == ["Dune", '"Dune"']


@pytest.mark.parametrize("title", ["Report\n\n", "Report,\n,\n", "Made today\nBy hand\n\n"])
def test_a_title_is_skipped_above_a_table_with_no_header(tmp_path, title):
    notes = Notes()
    path = write(tmp_path, "a.csv", title + "very good,pos\nvery bad,neg\nnot bad,pos\n")
    assert [text for text, _ in pairs(Rows(path, text=0, label=1), notes=notes)] == ["very good", "very bad", "not bad"]
    assert "Rows above the table were skipped" in notes.counts


def test_decimal_commas_do_not_hide_the_semicolons(tmp_path):
    path = write(tmp_path, "a.csv", "good;4,5\nbad;0,25\n")
    assert pairs(Rows(path, text=0, label=1)) == [("good", "4,5"), ("bad", "0,25")]
    assert pairs(Rows(path, text=0, label=1, delimiter=","))[0] == ("good;4", "5")


@pytest.mark.parametrize(
    "name, content, message",
    [
        ("a.tsv", "review\tlabel\nfine\tpos\n", "no column 'text' or 'text_a'. The columns are: review, label"),
        ("a.tsv", "text\tmood\nfine\tpos\n", "no column 'label'. The columns are: text, mood"),
        ("a.tsv", TSV + "alone\n", r"line 5: 1 cell, but the header has 2 \(text, label\)"),
        ("a.tsv", TSV + "a\tb\tc\n", "line 5: 3 cells, .*\nA tab inside the text"),
        ("a.csv", CSV + '"open,pos\nnext,neg\n', "line 5: a cell opens with a quotation mark"),
        ("a.csv", CSV + '"open,pos\n"next, one",neg\n', "line 5: a cell opens with a quotation mark"),
        ("a.csv", "text,label,text\na,b,c\n", "two columns are named 'text'"),
        ("a.tsv", "text\tlabel\n", "has no examples"),
        *((name, "", "has no examples") for name in ("a.tsv", "a.csv", "a.json", "a.jsonl", "a.conll", "a.txt")),
        ("a.xlsx", b"PK\x03\x04 cut short", "cannot be read as xlsx"),
        ("a.parquet", b"PAR1 cut short", "cannot be read as Parquet"),
        ("a.xls", b"\xd0\xcf\x11\xe0", "Save its data as xlsx"),
        ("a.tsv.gz", gzip.compress(TSV.encode(), mtime=0)[:-12], "damaged gzip"),
    ],
)
def test_a_file_that_cannot_be_read_is_refused_with_the_cause(tmp_path, name, content, message):
    with pytest.raises(DataError, match=message):
        Rows(write(tmp_path, name, content)).read()


@pytest.mark.parametrize("options", [{"format": "cvs"}, {"encoding": "utf-9"}, {"delimiter": "::"}])
def test_a_wrong_file_option_is_a_config_error(tmp_path, options):
    with pytest.raises(ConfigError, match=next(iter(options))):
        Rows(write(tmp_path, "a.tsv", TSV), **options).read()


@pytest.mark.parametrize(
    "name, layout",
    [
        ("a.tsv", "text\tlabel\n%s\tpos\n"),
        ("a.csv", 'text,label\n"\n%s",pos\n'),
        ("a.jsonl", '{"text": "%s", "label": 1}\n'),
        ("a.json", '[{"text": "%s", "label": 1}]'),
    ],
)
def test_a_long_record_is_read_and_one_over_the_limit_is_refused(tmp_path, name, layout):
    limit = csv.field_size_limit()
    assert len(pairs(Rows(write(tmp_path, name, layout % ("a" * 1_000_000))))[0][0].strip()) == 1_000_000
    assert csv.field_size_limit() == limit
    with pytest.raises(DataError, match="limit of 10 MB"):
        Rows(write(tmp_path, name, layout % ("a" * 10_000_001))).read()


def test_a_workbook_gives_its_sheet_of_data_as_it_shows(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Read the next sheet"])
    sheet = book.create_sheet("data")
    for row in [["Reviews"], [], ["Text", "Label"], ["a", 1.0], [], [2.5, 7], ["c"]]:
        sheet.append(row)
    sheet["B6"].number_format = "000"
    book.save(tmp_path / "a.xlsx")
    notes = Notes()
    assert pairs(Rows(tmp_path / "a.xlsx"), notes=notes) == [("a", "1"), ("2.5", "007"), ("c", "")]
    assert "Only the sheet 'data' was read, of 2 with data" in notes.counts


@pytest.mark.parametrize("name, package", [("a.xlsx", "openpyxl"), ("a.parquet", "pyarrow.parquet")])
def test_a_missing_extra_is_named(tmp_path, monkeypatch, name, package):
    monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(ConfigError, match=r"\[tables\]"):
        Rows(write(tmp_path, name, "")).read()


def delimited(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows([("text", "label"), *rows])
    return text.getvalue().encode()


def objects(rows):
    return [{"text": text, "label": label} for text, label in rows]


def parquet(rows):
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(objects(rows)), file := io.BytesIO())
    return file.getvalue()


def workbook(rows):
    book = openpyxl.Workbook()
    for row in [("text", "label"), *rows]:
        book.active.append(row)
    book.save(file := io.BytesIO())
    return file.getvalue()


WRITERS = [
    (".csv", delimited),
    (".csv", lambda rows: delimited(rows, delimiter=";", lineterminator="\n")),
    (".csv", lambda rows: delimited(rows, quoting=csv.QUOTE_ALL)),
    (".tsv", lambda rows: delimited(rows, delimiter="\t")),
    (".tsv", lambda rows: delimited(rows, delimiter="\t", quoting=csv.QUOTE_ALL)),
    (".jsonl", lambda rows: "\n".join(json.dumps(row, ensure_ascii=False) for row in objects(rows)).encode()),
    (".json", lambda rows: json.dumps(objects(rows), indent=1).encode()),
    (".json", lambda rows: json.dumps(objects(rows)).encode()),
    (".parquet", parquet),
    (".xlsx", workbook),
]
PIECES = [*'""\',;|\t\n \\#{[', "word", "NA", "007", "é", "很好", "🙂", "\u2028", "\x85", "text"]


def random_rows(rng, pieces):
    def cell():
        return "".join(rng.choices(pieces, k=rng.randint(0, 6)))

    return [
        (cell() + rng.choice(["x", 'x"']) + cell(), rng.choice(["pos", "1", ""])) for _ in range(rng.randint(1, 12))
    ]


@pytest.mark.parametrize("suffix, writer", WRITERS)
def test_random_tables_come_back_as_they_were_written(tmp_path, suffix, writer):
    for seed in range(8 if suffix == ".xlsx" else 120):
        rng = random.Random(seed)
        rows = random_rows(rng, PIECES)
        content = gzip.compress(writer(rows)) if seed % 4 == 0 else writer(rows)
        assert pairs(Rows(write(tmp_path, rng.choice(["a" + suffix, "a"]), content))) == rows, seed


def test_random_plain_tsv_keeps_every_row(tmp_path):
    for seed in range(200):
        rows = [('5" wide', "pos"), *random_rows(random.Random(seed), [p for p in PIECES if p not in "\t\n"])]
        path = write(tmp_path, "a.tsv", "".join(f"{label}\t{text}\n" for text, label in [("text", "label"), *rows]))
        assert pairs(Rows(path)) == rows, seed
