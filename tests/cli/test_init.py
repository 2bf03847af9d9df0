"""`multihead init` finds the tasks in files, and writes a config that trains."""

import json
import random
import subprocess
import sys

import pytest
from typer.testing import CliRunner

import multihead as mh
from multihead.cli.app import app
from multihead.config.yaml_text import parse_yaml
from tests.conftest import ROOT
from tests.micro import CITIES, requests, reviews, write_rows

pytestmark = pytest.mark.filterwarnings("ignore::multihead.MultiheadWarning")
TEXTS = [row["text"] for row in requests(60)]
INTENTS = [row["label"] for row in requests(60)]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def run(*arguments):
    done = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return done.stdout


def drafted(*paths):
    return parse_yaml(run("init", *paths), "the draft")


def table(path, *columns, header=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    rows = [*([header] if header else []), *zip(*columns, strict=True)]
    path.write_text("".join("\t".join(map(str, row)) + "\n" for row in rows), "utf-8")
    return path


def cycle(*values):
    return [values[row % len(values)] for row in range(len(TEXTS))]


def settings(task):
    return {key: value for key, value in task.items() if key not in ("train", "dev", "test", "dev_fraction")}


@pytest.mark.slow
def test_a_draft_plans_and_trains_from_another_folder(folder, micro, monkeypatch):
    (data := folder / "my data").mkdir()
    for seed, split in enumerate(("train", "valid", "test")):
        rows = [{"words": row["words"], "tags": row["tags"], "intent": row["label"]} for row in requests(40, seed)]
        write_rows(data / f"requests.{split}.jsonl", rows)
    write_rows(folder / "mood.jsonl", reviews(40))
    run("init", "my data", "mood.jsonl", "-o", "configs/new.yaml")
    monkeypatch.chdir(data)
    arguments = folder / "configs" / "new.yaml", f"backbone={micro}", "num_epochs=1", "fused=false", "--json"
    assert json.loads(run("plan", *arguments))["total_steps"] > 0
    assert list(json.loads(run("train", *arguments))) == ["intent", "requests_tags", "mood"]
    assert "train: ../my data/requests.train.jsonl" in arguments[0].read_text()


@pytest.mark.parametrize(
    ("columns", "header", "expected"),
    [
        ([INTENTS, TEXTS], None, {"type": "classify", "text": 1, "label": 0}),
        (
            [range(60), TEXTS, INTENTS],
            ["Ticket id", "Body", "Queue"],
            {"type": "classify", "text": "Body", "label": "Queue"},
        ),
        ([TEXTS, cycle(*range(20))], None, {"type": "classify", "text": 0, "label": 1}),
        ([TEXTS, cycle("Cause(a,b)", "Cause(b,a)", "Other")], None, {"type": "classify", "text": 0, "label": 1}),
        ([TEXTS, cycle("a", "b", "oos")], None, {"type": "classify", "text": 0, "label": 1, "unknown": "oos"}),
        ([TEXTS, cycle("a", "b", "a, b", "b, c")], None, {"type": "multi_label", "text": 0, "label": 1}),
        ([TEXTS, cycle(1, 2, 3, 4, "1,2", "2,3,4")], None, {"type": "multi_label", "text": 0, "label": 1}),
        ([TEXTS, cycle(1, "1,5", 2, "2,5", 5)], None, {"type": "regression", "text": 0, "label": 1}),
        ([TEXTS, cycle(1, 3, 5)], ["text", "stars"], {"type": "regression", "text": "text", "label": "stars"}),
        ([TEXTS, TEXTS[::-1], cycle(0.5, 2, 4.2)], None, {"type": "regression", "text": [0, 1], "label": 2}),
        ([TEXTS, TEXTS[::-1], cycle(0, 1)], None, {"type": "classify", "text": [0, 1], "label": 2}),
        (
            [cycle(*(f"will it rain in {city} today" for city in CITIES)), TEXTS, cycle(0, 0, 1)],
            None,
            {"type": "match", "text": [0, 1], "label": 2},
        ),
        (
            [TEXTS, TEXTS[::-1], sorted(TEXTS)],
            ["query", "positive", "negative"],
            {"type": "match", "text": ["query", "positive"], "text_b_neg": "negative"},
        ),
        ([TEXTS, [" ".join(r["tags"]) for r in requests(60)]], None, {"type": "sequence_label", "text": 0, "label": 1}),
        ([cycle("where"), TEXTS, [t.split()[-1] for t in TEXTS]], ["question", "context", "answer"], {"type": "mrc"}),
        (
            [TEXTS, cycle(0, 1), cycle("no", "yes"), cycle("web", "web", "app")],
            ["text", "label", "label_text", "channel"],
            {"type": "classify", "text": "text", "label": "label_text"},
        ),
    ],
)
def test_a_tables_task_and_columns_are_found_and_read(folder, columns, header, expected):
    [task] = drafted(table(folder / "data.tsv", *columns, header=header))["tasks"].values()
    assert settings(task) == expected and task["dev_fraction"] == 0.2


def test_a_guess_that_the_data_does_not_bear_out_is_refused(folder):
    path = table(folder / "data.tsv", cycle("where"), TEXTS, cycle("mars"), header=["question", "context", "answer"])
    with pytest.raises(mh.DataError, match="no answer is in its context"):
        drafted(path)


def test_a_treebank_gives_a_parser_and_a_tagger_and_nothing_else(folder):
    tree = "1\tIt\tit\tPRON\tPRP\t_\t2\tnsubj\t_\t_\n2\trains\train\tVERB\tVBZ\tTense=Pres\t0\troot\t_\t_\n\n"
    (folder / "tiny.conllu").write_text(tree * 30)
    tasks = drafted("tiny.conllu")["tasks"]
    assert {name: task["type"] for name, task in tasks.items()} == {
        "upos": "sequence_label",
        "parse": "dependency",
        "lemmas": "lemma",
    }


def test_a_folders_files_are_paired_by_name_and_a_test_file_with_no_labels_is_left_out(folder):
    for name in ("toytrain.tsv", "other.dev.tsv"):
        table(folder / "toy" / name, TEXTS, cycle(0, 1, 2))
    table(folder / "toy" / "test.tsv", TEXTS)
    table(folder / "toy" / "labels.txt", ["book", "taxi", "weather"])
    assert drafted("toy")["tasks"] == {
        "toy": {"type": "classify", "train": "toy/toytrain.tsv", "dev": "toy/other.dev.tsv"}
        | {"text": 0, "label": 1, "labels": "toy/labels.txt"}
    }


def test_a_file_of_texts_that_are_out_of_scope_joins_the_others(folder):
    table(folder / "intents.tsv", TEXTS, INTENTS)
    table(folder / "other.tsv", TEXTS, cycle("out_of_scope"))
    [task] = drafted("intents.tsv", "other.tsv")["tasks"].values()
    assert (task["train"], task["unknown"]) == (["intents.tsv", "other.tsv"], "out_of_scope")


@pytest.mark.parametrize(
    ("words", "expected"), [(50, {}), (200, {"max_len": 256}), (900, {"max_len": 256, "windows": True})]
)
def test_long_texts_get_more_room(folder, words, expected):
    texts = [" ".join(random.Random(row).choices(["the", "stay", "is", "lovely"], k=words)) for row in range(60)]
    [task] = drafted(table(folder / "data.tsv", texts, INTENTS))["tasks"].values()
    assert settings(task) == {"type": "classify", "text": 0, "label": 1} | expected


@pytest.mark.parametrize(
    ("text", "multilingual"),
    [
        ("book a table at the Café Zürich", False),
        ("cheap red running shoes", False),
        ("ich brauche ein Taxi zum Bahnhof", True),
        ("Суп был холодный", True),
        ("房间很干净服务也很好", True),
        ("saya ingin memesan meja untuk dua orang malam ini", True),
    ],
)
def test_only_text_that_is_plainly_not_english_gets_the_multilingual_backbone(folder, text, multilingual):
    config = drafted(table(folder / "data.tsv", [f"{text} {row}" for row in range(60)], INTENTS))
    assert ("multilingual" in config["backbone"]) == multilingual


def test_names_and_labels_cannot_break_the_yaml(folder):
    path = write_rows(
        folder / "a: #b.jsonl", [{"text": t, "no": x} for t, x in zip(TEXTS, cycle("x\ny: [", "z"), strict=True)]
    )
    assert drafted(path.name)["tasks"]["no"] | {"dev_fraction": None} == {
        "type": "classify",
        "train": "a: #b.jsonl",
        "dev_fraction": None,
        "text": "text",
        "label": "no",
    }


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ([TEXTS], "no labels to learn from"),
        ([[]], "has no records"),
        ([TEXTS, cycle("same")], "No task was recognised"),
        ([TEXTS, TEXTS[::-1], sorted(TEXTS), INTENTS], "look like text: 0, 1, 2"),
    ],
)
def test_data_with_no_clear_task_is_refused_and_nothing_is_written(folder, columns, message):
    with pytest.raises(mh.DataError, match=message):
        run("init", table(folder / "data.txt", *columns), "-o", "config.yaml")
    assert not (folder / "config.yaml").exists()


def test_a_file_is_replaced_only_on_request_and_never_if_it_is_data(folder):
    path, config = table(folder / "data.tsv", TEXTS, INTENTS), folder / "config.yaml"
    config.write_text("mine")
    with pytest.raises(mh.ConfigError, match="--overwrite"):
        run("init", path, "-o", config)
    with pytest.raises(mh.ConfigError, match="not a YAML file"):
        run("init", path, "-o", path, "--overwrite")
    assert config.read_text() == "mine"
    assert run("init", path, "-o", config, "--overwrite") == config.read_text() == run("init", path)


@pytest.mark.slow
def test_drafting_needs_no_paddle():
    code = "import sys; sys.modules['paddle'] = None; from multihead.cli import main; main()"
    done = subprocess.run([sys.executable, "-c", code, "init", ROOT / "multihead" / "demo"], capture_output=True)
    tasks = parse_yaml(done.stdout, "the draft")["tasks"]
    assert [task["type"] for task in tasks.values()] == ["classify", "sequence_label", "classify"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "types"),
    {
        "atis": ["classify", "sequence_label"],
        "chnsenticorp": ["classify"],
        "goemotions": ["multi_label"],
        "squad2": ["mrc"],
        "stsb": ["regression"],
        "wikiqa": ["match"],
        "wnut17": ["sequence_label"],
    }.items(),
)
def test_a_public_sets_folder_gives_its_usual_tasks(data, name, types):
    assert [task["type"] for task in drafted(data / name)["tasks"].values()] == types


def test_a_mark_for_no_label_is_not_counted_as_a_class(folder):
    names = ["entailment", "neutral", "contradiction"]
    columns = TEXTS, TEXTS[::-1], cycle(0, 1, 2, 0, 1, 2, -1)
    (folder / "labels.txt").write_text("\n".join(names))
    train = table(folder / "train.tsv", *columns, header=["premise", "hypothesis", "label"])
    test = table(folder / "test.tsv", *columns[:2], cycle(-1), header=["premise", "hypothesis", "label"])
    draft = run("init", train, test)
    assert "# 3 labels: 0, 1, 2; -1 marks a row with no label" in draft
    [task] = parse_yaml(draft, "the draft")["tasks"].values()
    assert (task["labels"], "test" in task) == ("labels.txt", False)


@pytest.mark.parametrize(
    ("kind", "flags"),
    [("multi_label", [(1, 0), (1, 0), (0, 0, 1)]), ("classify", [(1, 0, 0), (0, 1, 0), (0, 0, 1)])],
)
def test_a_column_for_each_label_makes_one_task(folder, kind, flags):
    path = table(folder / "a.tsv", TEXTS, *(cycle(*some) for some in flags), header=["body", "food", "time", "staff"])
    [task] = drafted(path)["tasks"].values()
    assert settings(task) == {"type": kind, "text": "body", "label": ["food", "time", "staff"]}


def test_fasttext_files_and_folders_of_classes_are_drafted(folder):
    for split in ("train", "test"):
        for row, (text, intent) in enumerate(zip(TEXTS, INTENTS, strict=True)):
            table(folder / "mail" / split / intent / f"{row}.txt", [text])
    lines = [f"__label__{intent} {text}" for text, intent in zip(TEXTS, INTENTS, strict=True)]
    table(folder / "one.train", lines)
    table(folder / "several.train", [*lines, f"__label__urgent {lines[0]}"])
    tasks = drafted("mail", "one.train", "several.train")["tasks"]
    assert [(task["type"], task["train"], task.get("test")) for task in tasks.values()] == [
        ("classify", "mail/train", "mail/test"),
        ("classify", "one.train", None),
        ("multi_label", "several.train", None),
    ]
