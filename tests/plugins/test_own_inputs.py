"""A reader that writes only `columns`, `parse` and `collate` works wherever a built-in one does."""

import csv
import json

import numpy as np
import pytest
from typer.testing import CliRunner

import multihead as mh
from multihead import heads, readers
from multihead.cli.app import app
from tests.inference.models import LABELLED, near, write_random
from tests.plugins import own_inputs
from tests.server.processes import Server
from tests.server.test_page import BROWSER, fill, shown

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:Task .* is repeated very often")]

PLUGIN = "tests.plugins.own_inputs"
TASKS = ("pick", "mention", "plain_pick", "plain_mention")
# The two rows of a text differ only in their other inputs, so a task that lost those could get only half right.
ROWS = [
    {"text": text, "choices": choices, "span": span, "label": label}
    for text in ("taxi oslo", "book rome")
    for choices, span, label in ((["good", "bad"], [0, 4], 0), (["bad", "good", "bad"], [5, 9], 1))
]
INPUTS = [{key: row[key] for key in ("text", "choices", "span")} for row in ROWS]
LABELS = [row["label"] for row in ROWS]


def command(*arguments):
    result = CliRunner().invoke(app, [*map(str, arguments), "--plugin", PLUGIN], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def json_lines(*arguments):
    return list(map(json.loads, command(*arguments).splitlines()))


def write_csv(path, rows):
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([rows[0], *(row.values() for row in rows)])
    return path


@pytest.fixture(scope="module")
def folder(tiny, tmp_path_factory):
    """The readers that declare kinds are trained from CSV, and the others from JSONL."""
    folder = tmp_path_factory.mktemp("own_inputs")
    write_csv(folder / "rows.csv", ROWS)
    (folder / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in ROWS))
    files = {name: "rows.jsonl" if name.startswith("plain") else "rows.csv" for name in TASKS}
    tasks = {
        name: {"type": name, "head": {"type": name.removeprefix("plain_")}, "train": file, "test": file}
        for name, file in files.items()
    }
    config = {"backbone": tiny, "output": str(folder / "run"), "num_epochs": 40, "optimizer": {"lr": 1e-3}}
    (folder / "config.yaml").write_text(json.dumps(config | {"tasks": tasks}))
    command("train", folder / "config.yaml")
    return folder


@pytest.fixture(scope="module")
def model(folder):
    return mh.load(folder / "run")


@pytest.fixture(scope="module")
def served(folder):
    with Server(folder / "run", folder, "--plugin", PLUGIN) as running:
        yield running


def test_each_task_learns_from_its_own_inputs(model):
    answers = model.predict(INPUTS)
    assert {task: [answer[task]["answer"] for answer in answers] for task in TASKS} == dict.fromkeys(TASKS, LABELS)


def test_only_the_tasks_whose_columns_are_given_answer(model):
    assert list(model.predict({"text": "taxi", "span": np.array([0, 4])})) == ["mention", "plain_mention"]
    assert list(model.predict({"words": ["taxi"], "choices": ("a", "b")})) == ["pick", "plain_pick"]
    with pytest.raises(mh.DataError, match=r"has only: text\..*'plain_pick' reads text, choices"):
        model.predict("taxi")


@pytest.mark.parametrize(
    ("task", "given", "message"),
    [
        ("pick", {"choices": "good"}, "Input 0: `choices` is 'good'. Give a list of strings"),
        ("pick", {"choices": ["a", None]}, "Give a list of strings"),
        *((task, {"choices": ["a"]}, "input 0: give two choices") for task in ("pick", "plain_pick")),
        *(("mention", {"span": span}, r"Give \[start, end\]") for span in ([1], [2, 1], [-1, 2], [0, 1.5], 3, "a")),
        *((task, {"span": [0, 99]}, "the span is not in the text") for task in ("mention", "plain_mention")),
    ],
)
def test_a_bad_input_is_refused_by_its_kind_or_by_parse(model, task, given, message):
    with pytest.raises(mh.DataError, match=message):
        model.predict({"text": "taxi", **given}, tasks=[task])


def test_a_file_gets_the_answers_of_python(folder, model):
    assert json_lines("predict", folder / "run", folder / "rows.jsonl") == near(model.predict(INPUTS))
    from_csv = json_lines("predict", folder / "run", folder / "rows.csv", "--tasks", "pick,mention")
    assert from_csv == near(model.predict(INPUTS, tasks=["pick", "mention"]))


def test_any_column_can_be_chosen(folder, model, tmp_path):
    file = write_csv(tmp_path / "a.csv", [{"body": "taxi oslo", "options": '["good", "bad"]'}])
    arguments = ["predict", folder / "run", file, "--tasks", "pick", "--text", "body", "--column"]
    right = near(model.predict(INPUTS[:1], tasks=["pick"]))
    assert json_lines(*arguments, "choices=options") == json_lines(*arguments, "choices=1") == right
    for choice, message in {"choice=1": "Did you mean 'choices'", "options": "as in text=body"}.items():
        with pytest.raises(mh.ConfigError, match=message):
            command(*arguments, choice)


def test_a_tables_row_with_an_empty_cell_is_left_to_the_other_tasks(folder, tmp_path):
    run = write_random(
        tmp_path / "run",
        {
            "pick": (own_inputs.PickReader(ROWS), own_inputs.Pick()),
            "intent": (readers.ClassifyReader(LABELLED), heads.Classify()),
        },
    )
    file = write_csv(tmp_path / "a.csv", [{"text": "a", "choices": ""}, {"text": "a", "choices": ["b", "c"]}])
    assert [list(answer) for answer in json_lines("predict", run, file)] == [["intent"], ["pick", "intent"]]


def test_a_bad_cell_in_training_data_is_named(tmp_path):
    file = write_csv(tmp_path / "a.csv", [ROWS[0], ROWS[0] | {"span": ""}])
    with pytest.raises(mh.DataError, match=r"line 3: `span` is empty. Give \[start, end\]"):
        own_inputs.MentionReader(file).read()


def test_the_tasks_are_evaluated_on_files_and_on_a_dict_of_columns(folder, model):
    assert json_lines("evaluate", folder / "run", "--json") == [{task: {"accuracy": 1.0} for task in TASKS}]
    columns = {key: [row[key] for row in ROWS] for key in ROWS[0]}
    assert model.evaluate({"mention": columns}) == {"mention": {"accuracy": 1.0}}


def test_the_data_can_be_inspected(folder):
    assert all(task in command("inspect", folder / "config.yaml") for task in TASKS)
    found = json_lines("inspect", folder / "config.yaml", "--task", "mention", "--json")
    assert found == [{key: row[key] for key in ("span", "text", "label")} for row in ROWS]


def test_an_export_answers_as_the_run_does(folder, model, tmp_path):
    mh.export(folder / "run", tmp_path / "onnx")
    assert mh.load(tmp_path / "onnx").predict(INPUTS) == near(model.predict(INPUTS), 1e-3)


def test_a_reader_that_declares_no_kinds_exports_from_records_in_memory(tmp_path):
    run = write_random(tmp_path / "run", {"mention": (own_inputs.PlainMentionReader(ROWS), own_inputs.Mention())})
    assert mh.load(mh.export(run, tmp_path / "onnx").path).predict(INPUTS) == near(mh.load(run).predict(INPUTS))


def test_the_server_answers_and_says_what_the_tasks_need(served, model):
    assert served.post({"inputs": INPUTS}) == (200, {"predictions": near(model.predict(INPUTS))})
    status, problem = served.post({"inputs": [INPUTS[0], {"text": "a", "span": [2, 1]}]})
    assert status == 422 and problem["detail"].startswith("Input 1: `span` is [2, 1].")
    health = served.get("/health")[1]
    assert health["needs"]["pick"] == health["needs"]["plain_pick"] == ["text", "choices"]
    assert health["kinds"]["mention"] == {"span": "span", "text": "text"}
    request = served.get("/openapi.json")[1]["components"]["schemas"]["PredictRequest"]
    assert request["properties"]["inputs"]["items"]["anyOf"][1]["properties"]["choices"]["type"] == "array"
    assert served.post(request["examples"][0])[0] == 200


@pytest.mark.skipif(BROWSER is None, reason="The page's tests need chromium on PATH.")
def test_choices_and_offsets_can_be_typed_into_the_page(served, model):
    from playwright.sync_api import sync_playwright

    with sync_playwright() as driver:
        page = driver.chromium.launch(executable_path=BROWSER, args=["--disable-gpu", "--disable-quic"]).new_page()
        page.goto(served.url)
        fill(page, text="taxi oslo", choices="bad\ngood\nbad\n", span="5, 9")
        right = model.predict(INPUTS[1])
        assert {task: json.loads(*shown(page, task, "pre")) for task in TASKS} == near(right)
        assert "good" in "".join(shown(page, "pick", ":not(details, details *)"))


def test_rows_are_grouped_by_their_text_whatever_else_they_hold():
    reader = own_inputs.MentionReader(ROWS)
    assert [reader.family_of(example) for example in reader.read()] == [(row["text"],) for row in ROWS]
    odd = [3, 4, [3, 4], [[3], [4]], np.arange(2000), np.arange(2000) % 1500, {1: [2]}, None]
    assert len({reader.text_of(mh.Example({"text": "a", "other": value})) for value in odd}) == len(odd)
