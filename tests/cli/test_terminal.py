"""Nothing from a user's data or config steers the terminal, and a full disk gives a message."""

import csv
import json
import random
import resource
import subprocess
import unicodedata
import warnings
from pathlib import Path

import pytest

import multihead as mh
from multihead import readers
from multihead.core.printable import printable, printable_json, printable_line
from tests.micro import command, requests, run_command, write_rows
from tests.runs.parts import invoke

TITLE, CLEAR = "\x1b]0;title\x07", "\x9b2J\u202e"
INTENT, SLOTS = f"in{TITLE}\ntent", f"slo\r\n\tts{CLEAR}"
needs_full_device = pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")


def steering(text):
    return {char for char in text if unicodedata.category(char) in ("Cc", "Zl", "Zp") or char == "\u202e"} - {"\n"}


@pytest.fixture(scope="module")
def project(micro, tmp_path_factory):
    """A folder with data, a config and its run, and what training printed and warned of."""
    folder = tmp_path_factory.mktemp("project")
    rows = [row | {"label": TITLE + row["label"] + CLEAR, "text": row["text"] + CLEAR} for row in requests(24)]
    write_rows(folder / "train.jsonl", rows)
    write_rows(folder / "dev.jsonl", [*rows[:7], rows[7] | {"label": f"only{TITLE}dev"}])
    files = {"train": "train.jsonl", "dev": "dev.jsonl"}
    tasks = {INTENT: {"type": "classify", **files}, SLOTS: {"type": "sequence_label", **files}}
    config = {"backbone": str(micro), "output": "run", "num_epochs": 1, "hooks": ["LoggingTensorHook"], "tasks": tasks}
    (folder / "config.yml").write_text(json.dumps(config))
    with warnings.catch_warnings(record=True, action="always") as caught:
        printed = invoke("train", folder / "config.yml")
    return folder, printed + "".join(str(warning.message) for warning in caught)


@pytest.fixture
def folder(project, monkeypatch):
    monkeypatch.chdir(project[0])
    return project[0]


def test_training_spells_out_what_would_steer_the_terminal(project):
    assert not steering(project[1]) and r"only\x1b]0;title\x07dev" in project[1]
    assert any(line.startswith(r"in\x1b]0;title\x07\ntent ") and "accuracy" in line for line in project[1].splitlines())


@pytest.mark.filterwarnings("ignore::multihead.MultiheadWarning")
@pytest.mark.parametrize(
    "arguments",
    [
        "plan config.yml",
        "plan config.yml --json",
        "inspect config.yml",
        "inspect config.yml --batches 1",
        "evaluate run --per-label",
        "evaluate run --per-label --json",
        "predict run dev.jsonl",
        "init train.jsonl",
    ],
)
def test_no_command_prints_an_escape_sequence(folder, arguments):
    printed = invoke(*arguments.split())
    assert "title" in printed and not steering(printed)


def test_an_error_spells_out_the_names_that_it_lists(folder):
    with pytest.raises(mh.ConfigError, match=r"in\\x1b]0;title") as caught:
        mh.load("run").predict("oslo", tasks=["other"])
    assert not steering(str(caught.value).replace("\t", ""))


def test_a_line_break_in_a_tasks_name_leaves_conll_and_tables_whole(folder):
    right = mh.load("run").predict([{"words": row["words"], "text": row["text"]} for row in requests(8)])
    for name in ("out.conll", "out.conllu", "out.tsv"):
        invoke("predict", "run", "dev.jsonl", "-o", name)
    tagged = readers.SequenceLabelReader("out.conll").read()
    assert [list(example.target) for example in tagged] == [answer[SLOTS]["tags"] for answer in right]
    assert {line.count("\t") for line in Path("out.conllu").read_text().splitlines() if line[:1] not in "#"} == {9}
    table = list(csv.reader(Path("out.tsv").read_text().splitlines(), delimiter="\t", quoting=csv.QUOTE_NONE))
    assert len(table) == 9 and len(set(map(len, table))) == 1


def test_any_text_comes_out_harmless_and_json_reads_back_the_same():
    draw, alphabet = random.Random(0), [*map(chr, range(0xA1)), *'é北😀\u2028\u202e\ud800\\"']
    for text in ("".join(draw.choices(alphabet, k=12)) for _ in range(500)):
        assert steering(printable(text)) <= {"\t"} and printable(printable(text)) == printable(text)
        assert all(not steering(line) and "\n" not in line for line in (printable_line(text), printable_json(text)))
        assert json.loads(printable_json({text: [text]})) == {text: [text]}
    assert printable("naïve 北京 👩‍🔬 שלום\n") == "naïve 北京 👩‍🔬 שלום\n"


@pytest.mark.slow
@needs_full_device
@pytest.mark.parametrize("arguments", ["--version", "init train.jsonl", "predict run dev.jsonl"])
def test_standard_output_on_a_full_disk_gives_a_message(folder, arguments):
    with Path("/dev/full").open("w") as full:
        done = subprocess.run(command(*arguments.split()), stdout=full, stderr=subprocess.PIPE, text=True)
    assert done.returncode == 2 and "Traceback" not in done.stderr and "Exception" not in done.stderr
    assert "standard output" in done.stderr and "No space left" in done.stderr


@pytest.mark.slow
def test_an_export_that_the_system_cuts_short_blames_the_disk_and_not_the_model(folder):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, 10_000))

    done = run_command("export", "run", "-o", "onnx", preexec_fn=limit)
    assert done.returncode == 2 and "Free some disk space" in done.stderr and " op" not in done.stderr
    assert not list(folder.glob("*onnx*"))
