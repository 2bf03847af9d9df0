"""No output replaces an input, a part of a model or a run, or another tool's model, however its path is spelt."""

import json
import os
import shutil
from pathlib import Path

import pytest

import multihead as mh
from tests.micro import reviews, three_tasks, write_rows
from tests.runs.parts import contents, invoke, train


@pytest.fixture(autouse=True)
def folder(run, micro, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(micro, "bert")
    write_rows(Path("in.jsonl"), reviews(16))
    Path("link").symlink_to("run/model")
    Path("loop").symlink_to("loop")
    return tmp_path


def assert_refused(message, *arguments):
    before = contents(Path())
    with pytest.raises(mh.MultiheadError, match=message):
        invoke(*arguments)
    assert contents(Path()) == before and not Path("nodir").exists()


@pytest.mark.parametrize(
    ("output", "message"),
    [
        ("nodir/../in.jsonl", "is the input|other than mistakes"),
        ("link/../../in.jsonl", "is the input|other than mistakes"),
        ("run/model/model.json", "part of the model"),
        ("nodir/../link/tokenizer.json", "part of the model"),
        ("run/checkpoints/step-8/state.json", "part of the model"),
        ("bert/vocab.txt", "part of the model"),
        ("run/metrics.jsonl", "part of the run"),
        ("run/.lock", "part of the run"),
        ("nodir/../run", "is a folder"),
    ],
)
def test_predictions_and_mistakes_spare_inputs_models_and_runs(output, message):
    assert_refused(message, "predict", "run", "in.jsonl", "-o", output)
    assert_refused(message, "evaluate", "run", "in.jsonl", "--mistakes", output)


def test_predictions_spare_the_files_of_a_folder_that_is_the_input():
    Path("texts/good").mkdir(parents=True)
    Path("texts/good/1.txt").write_text("what a lovely stay")
    assert_refused("is the input", "predict", "run", "texts", "-o", "texts/good/1.txt")


def test_predictions_spare_the_data_that_the_run_was_trained_on(micro, folder):
    train(micro, folder / "second")
    assert_refused("model was made from", "predict", "second/model", "in.jsonl", "-o", "reviews-40.jsonl")


@pytest.mark.parametrize("output", ["run/model/answers.jsonl", "new/answers.jsonl", "model.json"])
def test_a_name_that_nothing_else_uses_can_be_written_again_and_again(output):
    for _ in range(2):
        invoke("predict", "run", "in.jsonl", "-o", output)
        invoke("evaluate", "run", "in.jsonl", "--mistakes", f"{output}.wrong")
    assert len(Path(output).read_text().splitlines()) == 16 and Path(f"{output}.wrong").read_text()


def test_data_that_only_starts_like_a_list_of_mistakes_is_not_taken_for_one():
    write_rows(Path("odd.jsonl"), [{"task": "mood", "prediction": "good", **row} for row in reviews(8)])
    assert_refused("other than mistakes", "evaluate", "run", "odd.jsonl", "--mistakes", "odd.jsonl")


def test_mistakes_go_into_a_pipe_and_do_not_replace_it():
    os.mkfifo("pipe")
    with os.fdopen(os.open("pipe", os.O_RDONLY | os.O_NONBLOCK)) as pipe:
        invoke("evaluate", "run", "in.jsonl", "--mistakes", "pipe")
        assert json.loads(pipe.readline())["task"] == "mood" and Path("pipe").is_fifo()


def test_a_draft_spares_a_config_and_never_replaces_a_runs():
    Path("mine.yaml").write_text("mine")
    assert_refused("--overwrite", "init", "in.jsonl", "-o", "nodir/../mine.yaml")
    assert_refused("part of the run", "init", "in.jsonl", "-o", "run/config.yaml", "--overwrite")


@pytest.mark.parametrize("others", [(), ("tokenizer.json", "tokenizer_config.json")])
def test_another_tools_model_is_not_taken_for_an_earlier_export_or_model(micro, others):
    for place, weights in (("theirs", "model.onnx"), ("saved", "model.safetensors")):
        Path(place).mkdir()
        for name in ("model.json", weights, *others):
            Path(place, name).write_text('{"format": "layers-model"}')
    assert_refused("is there already", "export", "run", "-o", "nodir/../theirs", "--format", "transformers")
    before, trainer = contents(Path("saved")), three_tasks(micro, defaults=1)
    for place in ("saved", "nodir/../saved"):
        with pytest.raises(mh.ConfigError, match="other than a model"):
            trainer.save(place, overwrite=True)
    assert contents(Path("saved")) == before


def test_an_export_spares_its_input_and_an_export_that_was_trained_further():
    export = ("--format", "transformers", "--tasks", "mood")
    for _ in range(2):
        invoke("export", "run", "-o", "out", *export)
    assert_refused("is being exported", "export", "out", "-o", "nodir/../out", "--format", "transformers")
    config = Path("out/config.json")
    config.write_text(json.dumps(json.loads(config.read_text()) | {"transformers_version": "5.0.0"}))
    assert_refused("is there already", "export", "run", "-o", "out", *export)


@pytest.mark.parametrize("path", ["x" * 300, "loop", "nodir/../loop/x"])
@pytest.mark.parametrize(
    "command",
    [
        "predict {} in.jsonl",
        "predict run {}",
        "predict run in.jsonl -o {}",
        "predict run in.jsonl --plugin {}",
        "evaluate {} --checkpoint best",
        "evaluate run {}",
        "evaluate run {}=in.jsonl",
        "evaluate run --mistakes {}",
        "export {} -o out --format transformers",
        "export run -o {} --format transformers",
        "init {}",
        "init in.jsonl -o {}",
        "plan {}",
        "plan run/config.yaml backbone=./{}",
        "plan run/config.yaml backbone=null start_from={}",
        "plan run/config.yaml tasks.mood.train={}",
        "plan run/config.yaml tasks.mood.labels={}",
        "train run/config.yaml output={}",
        "demo -o {}",
    ],
)
def test_a_path_that_the_system_cannot_look_up_is_named(command, path):
    assert_refused(r"x{20}|loop", *command.format(path).split())
