import csv
import gzip
import json
import os
import select
import subprocess
import sys
import tracemalloc
from contextlib import contextmanager

import pytest
from typer.testing import CliRunner

import multihead as mh
from multihead import heads, readers
from multihead.cli.app import app
from multihead.inference.loading import load_model
from tests.inference.models import LABELLED, TAGGED, near, write_random

pytestmark = pytest.mark.filterwarnings("ignore:A text is empty", "ignore:Texts longer")
TEXTS = ["go to oslo", "rain, or not?", "北京 now"]


def predict(*arguments, stdin=None):
    result = CliRunner().invoke(app, ["predict", *map(str, arguments)], input=stdin, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return [json.loads(line) for line in result.stdout.splitlines()]


def written(path, content):
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def jsonl(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def table(path, delimiter=","):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file, delimiter=delimiter))


LINES = "\n".join(TEXTS)
FILES = {
    "a.txt": (LINES, ()),
    "a.txt.gz": (gzip.compress(LINES.encode()), ()),
    "a.jsonl": (jsonl({"text": text} for text in TEXTS), ()),
    "a.json": (json.dumps([{"sentence": text} for text in TEXTS], indent=1), ()),
    "a.csv": ("label,Text\r\n" + "".join(f'x,"{text}"\r\n' for text in TEXTS), ()),
    "a.tsv": (("label\ttext_a\n" + "".join(f"x\t{text}\n" for text in TEXTS)).encode("utf-16"), ()),
    "named.tsv": ("n\tbody\n" + "".join(f"1\t{text}\n" for text in TEXTS), ("--text", "body")),
    "bare.tsv": ("".join(f"x y\t{text}\n" for text in TEXTS), ("--text", "1", "--no-header")),
    "gbk.txt": (LINES.encode("gbk"), ("--encoding", "gbk")),
}


@pytest.mark.parametrize("name", FILES)
def test_every_format_gives_the_answers_of_the_texts(nlu, tmp_path, name):
    content, options = FILES[name]
    assert predict(nlu, written(tmp_path / name, content), *options) == mh.load(nlu).predict(TEXTS)


@pytest.mark.parametrize("name", ["a.txt", "a.jsonl", "a.csv"])
def test_standard_input_takes_the_formats_too(nlu, name):
    assert predict(nlu, "-", stdin=FILES[name][0]) == mh.load(nlu).predict(TEXTS)


def test_parquet_and_xlsx_carry_their_ids(nlu, tmp_path):
    import pandas as pd

    frame = pd.DataFrame({"key": ["k1", "k2", "k3"], "text": TEXTS})
    frame.to_parquet(tmp_path / "a.parquet")
    frame.to_excel(tmp_path / "a.xlsx", index=False)
    right = mh.load(nlu).predict(frame.rename(columns={"key": "id"}))
    assert predict(nlu, tmp_path / "a.parquet", "--id", "key") == predict(nlu, tmp_path / "a.xlsx", "--id", 0) == right


def test_words_are_kept_as_the_file_has_them_and_its_labels_are_ignored(nlu, tmp_path):
    (tmp_path / "folder").mkdir()
    written(tmp_path / "folder" / "seq.in", "go to,oslo\n")
    written(tmp_path / "folder" / "seq.out", "O\n")
    conllu = "# sent_id = s1\n1\tgo" + "\t_" * 8 + "\n2\tto,oslo" + "\t_" * 8 + "\n"
    files = (tmp_path / "folder", written(tmp_path / "a.conll", "go O\nto,oslo B-new\n"))
    right = mh.load(nlu).predict([{"words": ["go", "to,oslo"]}])
    assert [predict(nlu, file) for file in files] == [right, right]
    assert predict(nlu, written(tmp_path / "a.conllu", conllu)) == [{"id": "s1", **right[0]}]


def test_each_line_gets_one_answer_in_order_even_if_it_is_blank(nlu, tmp_path):
    texts = ["" if number % 7 == 3 else f"a{number}" for number in range(150)]
    found = predict(nlu, written(tmp_path / "a.txt", "\n".join(texts) + "\n"), "--tasks", "slots", "--top-k", 2)
    assert found == near(mh.load(nlu).predict(texts, tasks=["slots"], top_k=2))


def test_every_task_that_can_use_a_row_answers(whole, tmp_path):
    rows = [{"id": 7, "text": "a"}, {"text": "a", "text_b": "b"}, {"question": "who?", "context": "ann", "id": "q"}]
    assert predict(whole, written(tmp_path / "a.jsonl", jsonl(rows))) == mh.load(whole).predict(rows)
    mixed = predict(whole, written(tmp_path / "a.csv", "text,question,context\na,,\n,who?,ann\n"))
    assert ["qa" in mixed[0], list(mixed[1])] == [False, ["qa"]]
    squad = {"data": [{"paragraphs": [{"context": "ann", "qas": [{"id": "q", "question": "who?"}]}]}]}
    assert predict(whole, written(tmp_path / "a.json", json.dumps(squad))) == mh.load(whole).predict(rows[2:])
    with pytest.raises(mh.DataError, match=r"line 1: the columns are id, text, but 'qa' reads question, context"):
        predict(whole, tmp_path / "a.jsonl", "--tasks", "intent,qa")


def test_each_task_finds_the_columns_and_runs_the_ops_that_it_was_trained_with(tmp_path):
    rows = [{"key": label, "title": "a", "body": "b", "label": label} for label in "xy"]
    swap = [{"type": "replace", "pattern": "q", "replacement": "zz"}]
    parts = {
        "of_title": (readers.ClassifyReader(rows, text="title", id="key"), heads.Classify()),
        "of_body": (readers.ClassifyReader(rows, text="body", ops=swap), heads.Classify()),
    }
    run = write_random(tmp_path / "run", parts)
    model = mh.load(run)
    [found] = predict(run, written(tmp_path / "a.csv", "body,key,title\nq r,5,oslo\n"))
    right = model.predict("oslo", tasks=["of_title"]) | model.predict("zz r", tasks=["of_body"])
    assert found == near({"id": "5", **right})
    assert predict(run, written(tmp_path / "a.txt", "q r\n")) == [model.predict("q r")]


def test_a_model_trained_on_a_table_with_no_header_reads_one(tmp_path):
    file = written(tmp_path / "a.tsv", "1\ta b\tc d\n0\ta b\te f\n")
    run = write_random(tmp_path / "run", {"m": (readers.MatchReader(file, text=[1, 2], label=0), heads.Match())})
    assert predict(run, file) == mh.load(run).predict([{"text": "a b", "text_b": b} for b in ("c d", "e f")])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ((), r"the columns are n, body, but 'intent' reads text(?s:.*)--text"),
        (("--text", "bdy"), r"no column 'bdy'. The columns are: n, body"),
        (("--text", "body", "--id", "key"), r"no column 'key'(?s:.*)--id"),
        (("--text", "body", "-o", "out.xlsx"), "cannot be written as .xlsx"),
        (("--text", "body", "-o", "."), "is a folder"),
        (("--text", "body", "-o", "a.tsv"), "is the input"),
        (("--text", "body", "-o", "link.tsv"), "is the input"),
        (("--text", "body", "-o", "out.conll", "--tasks", "intent"), "word by word"),
    ],
)
def test_a_mistake_is_named_and_changes_no_file(nlu, tmp_path, monkeypatch, options, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "link.tsv").symlink_to(written(tmp_path / "a.tsv", FILES["named.tsv"][0]))
    with pytest.raises(mh.MultiheadError, match=message):
        predict(nlu, "a.tsv", *options)
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == dict.fromkeys(
        ("a.tsv", "link.tsv"), FILES["named.tsv"][0]
    )


@pytest.mark.parametrize("name", ["out.jsonl", "out.csv", "out.conll"])
def test_a_failure_midway_keeps_the_earlier_output(nlu, tmp_path, name):
    source, out = written(tmp_path / "a.jsonl", jsonl([{"text": "a"}] * 300) + "{broken\n"), tmp_path / name
    with pytest.raises(mh.DataError, match="line 301"):
        predict(nlu, source, "-o", written(out, "earlier"))
    assert out.read_text() == "earlier"
    assert set(tmp_path.iterdir()) == {source, out}


def test_a_file_gets_what_would_be_printed(nlu, tmp_path):
    source = written(tmp_path / "a.txt", LINES)
    assert predict(nlu, source, "-o", tmp_path / "new" / "out.jsonl.gz") == []
    lines = gzip.decompress((tmp_path / "new" / "out.jsonl.gz").read_bytes()).splitlines()
    assert list(map(json.loads, lines)) == predict(nlu, source)


@pytest.mark.parametrize(("name", "delimiter"), [("out.csv", ","), ("out.TSV", "\t")])
def test_a_table_has_every_answer_and_no_formula(whole, tmp_path, name, delimiter):
    texts = ["=1+1", "+a", "-a", "@a", "\t=a", 'a "b",\tc\nd']
    rows = [*({"text": text} for text in texts), {"id": "=x", "question": "who?", "context": "ann"}]
    predict(whole, written(tmp_path / "a.jsonl", jsonl(rows)), "-o", tmp_path / name, "--batch-size", 2)
    found, right = table(tmp_path / name, delimiter), mh.load(whole).predict(rows)
    # The task that gives vectors takes a question for its text.
    assert [row["text"] for row in found] == [*(f"'{text}" for text in texts[:5]), texts[5], "who?"]
    assert [next(iter(found[6].items())), found[6]["qa.answer"]] == [("id", "'=x"), right[6]["qa"]["answer"]]
    for row, answer in zip(found[:6], right, strict=False):
        assert row["intent.label"] == answer["intent"]["label"]
        assert float(row["stars.value"]) == near(answer["stars"]["value"])
        assert json.loads(row["slots.spans"]) == near(answer["slots"]["spans"])


def test_conll_reads_back_as_the_predicted_words_tags_and_trees(whole, tmp_path):
    source, right = written(tmp_path / "a.txt", LINES), mh.load(whole).predict(TEXTS)
    predict(whole, source, "-o", tmp_path / "out.conll", "--tasks", "intent,slots")
    found = readers.SequenceLabelReader(tmp_path / "out.conll").read()
    assert [(one.inputs["words"], list(one.target)) for one in found] == [
        (one["slots"]["words"], one["slots"]["tags"]) for one in right
    ]
    assert (tmp_path / "out.conll").read_text().startswith(f"# intent.label = {right[0]['intent']['label']}\n")
    predict(whole, source, "-o", tmp_path / "out.conllu")
    assert [one.target for one in readers.DependencyReader(tmp_path / "out.conllu").read()] == [
        tuple(zip(one["tree"]["heads"], one["tree"]["relations"], strict=True)) for one in right
    ]


def test_conll_gives_tasks_that_split_text_differently_the_same_words(tmp_path):
    by_letter = [{"words": ["a", "b"], "tags": ["X", "Y"]}]
    parts = {
        name: (readers.SequenceLabelReader(rows), heads.SequenceLabel())
        for name, rows in {"words": TAGGED, "letters": by_letter}.items()
    }
    run = write_random(tmp_path / "run", parts | {"intent": (readers.ClassifyReader(LABELLED), heads.Classify())})
    assert mh.load(run).predict("go on")["letters"]["words"] == [*"goon"]
    predict(run, written(tmp_path / "a.txt", "go on\n"), "-o", tmp_path / "out.conll", "--tasks", "words,letters")
    right = mh.load(run).predict({"words": ["go", "on"]})
    columns = zip(["go", "on"], right["words"]["tags"], right["letters"]["tags"], strict=True)
    assert (tmp_path / "out.conll").read_text() == "".join("\t".join(cells) + "\n" for cells in columns) + "\n"


@pytest.mark.slow
def test_memory_does_not_grow_with_the_input(nlu, tmp_path, monkeypatch):
    model, peaks = load_model(nlu), []
    monkeypatch.setattr("multihead.inference.loading.load_model", lambda *_, **__: model)
    for count in (300, 1000, 6000):  # one to warm up, then a few batches, then many
        source = written(tmp_path / "a.jsonl", jsonl({"id": f"{n:0>999}", "text": "a"} for n in range(count)))
        tracemalloc.start()
        predict(nlu, source, "-o", tmp_path / "out.csv", "--tasks", "intent")
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.2 * peaks[1]


@contextmanager
def command(model, stdin):
    arguments = [sys.executable, "-m", "multihead", "predict", model, "-", "--tasks", "slots"]
    with subprocess.Popen(arguments, stdin=stdin, stdout=subprocess.PIPE, stderr=subprocess.PIPE, bufsize=0) as process:
        try:
            yield process
        finally:
            process.kill()


def next_words(process):
    assert select.select([process.stdout], [], [], 120)[0], "The command waits for more input."
    return json.loads(process.stdout.readline())["slots"]["words"]


@pytest.mark.slow
@pytest.mark.parametrize("form", ["{}\n", '{{"text": "{}"}}\n'])
def test_a_program_gets_each_answer_before_it_sends_the_next_line(exported, form):
    with command(exported, subprocess.PIPE) as process:
        for word in ("a", "b", "c"):
            process.stdin.write(form.format(word).encode())
            assert next_words(process) == [word]
        out, err = process.communicate(timeout=120)
    assert (process.returncode, out) == (0, b"")
    assert err.startswith(b"Inputs answered: 3 ")


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(os, "openpty"), reason="needs a terminal")
def test_a_person_gets_each_answer_as_they_type(exported):
    keyboard, terminal = os.openpty()
    with command(exported, terminal) as process:
        for line, words in ((b"a, b\n", ["a", ",", "b"]), (b"\n", []), (b"c\td\n", ["c", "d"])):
            os.write(keyboard, line)
            assert next_words(process) == words
        os.write(keyboard, b"\x04")
        assert process.wait(120) == 0
    os.close(keyboard)
    os.close(terminal)
