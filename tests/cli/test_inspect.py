import json
import re
import subprocess
import sys

import pytest
from rich.cells import cell_len
from typer.testing import CliRunner

import multihead as mh
from multihead.cli.app import app
from multihead.cli.inspection.summary import lined_up
from multihead.config.file import ConfigFile
from tests.micro import fitted_trainer

pytestmark = pytest.mark.filterwarnings("ignore::multihead.MultiheadWarning")

TEXTS = ["good", "very good", "so very good", "bad \x1b[2J[bold]", "bad " * 20, "good"]
LABELS = ["up", "up", "up", "down", "down", "up"]
SENTENCES = [(["北京", "is", "unaffable"], ["B-city", "O", "B-mood"]), (["go"] * 30, ["O"] * 30)]


@pytest.fixture
def config(tiny, tmp_path):
    def write(name, rows):
        (tmp_path / name).write_text("".join(json.dumps(row) + "\n" for row in rows))

    write("train.jsonl", [{"text": text, "label": label} for text, label in zip(TEXTS, LABELS, strict=True)])
    write("dev.jsonl", [{"text": "very  good", "label": "up"}, {"text": "odd", "label": "sideways"}])
    write("test.jsonl", [{"text": "who knows"}])
    write("tags.jsonl", [{"words": words, "tags": tags} for words, tags in SENTENCES])
    write("stars.jsonl", [{"text": f"{at} stars", "label": at} for at in range(21)])
    (tmp_path / "config.yaml").write_text(
        f"backbone: {tiny}\nnum_epochs: 3\nbatch_size: 2\nmax_len: 16\nfused: false\ntasks:\n"
        "  mood: {type: classify, train: train.jsonl, dev: dev.jsonl}\n"
        "  tags: {type: sequence_label, train: tags.jsonl}\n"
    )
    return tmp_path / "config.yaml"


@pytest.fixture
def inspect(config):
    def run(arguments, *more):
        result = CliRunner().invoke(app, ["inspect", str(config), *more, *arguments.split()], catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return list(map(json.loads, result.stdout.splitlines())) if "--json" in arguments else result.stdout

    return run


def row(text, name):
    return re.split(r"\s{2,}", next(line for line in text.splitlines() if line.startswith(name)).strip())[1:]


def test_json_gives_every_example_in_order_without_paddle_or_the_backbone(config):
    command = [sys.executable, "-X", "importtime", "-m", "multihead", "inspect", config, "backbone=./absent"]
    done = subprocess.run([*command, "--task", "mood", "--json"], capture_output=True, text=True, check=True)
    assert list(map(json.loads, done.stdout.splitlines())) == [
        {"text": text, "label": label} for text, label in zip(TEXTS, LABELS, strict=True)
    ]
    assert "multihead.readers" in done.stderr and not re.search(r"\| +paddle\b", done.stderr)


def test_json_follows_the_split_the_epoch_and_named_sets(inspect):
    assert inspect("--task tags --json") == [{"words": words, "tags": tags} for words, tags in SENTENCES]
    named = inspect("--task mood --split dev --json", "tasks.mood.dev={a: dev.jsonl, b: train.jsonl}")
    assert [(one["set"], one["label"]) for one in named[1:3]] == [("a", "sideways"), ("b", "up")]
    later = inspect("--task mood --epoch 1 --json", "tasks.mood.train={0: train.jsonl, 1: dev.jsonl}")
    assert [one["label"] for one in later] == ["up", "sideways"]
    held_out = inspect("tasks.tags.dev_fraction=0.5 --task tags --split dev --json")
    assert len(held_out) == 1 and held_out[0] in inspect("tasks.tags.dev_fraction=0.5 --task tags --json")


def test_a_test_set_with_no_labels_is_shown_with_a_warning(inspect):
    with pytest.warns(mh.MultiheadWarning, match="without labels"):
        shown = inspect("tasks.mood.test=test.jsonl --task mood --split test --json")
    assert shown == inspect("tasks.mood.train=test.jsonl --task mood --mode predict --json")
    assert shown == [{"text": "who knows", "label": None}]
    with pytest.raises(mh.DataError, match="label"):
        inspect("tasks.mood.train=test.jsonl --task mood --json")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--json", "Choose it with --task: mood, tags"),
        ("--task mod", "Did you mean 'mood'"),
        ("--task mood --split valid --json", "Unknown split"),
        ("--task tags --split dev --json", "no dev data for tags"),
        ("--batches 1 --mode test", "Unknown mode"),
        ("--batches 1 --epoch 3", "last is 2"),
        ("--batches 1 --mode train --split dev", "Nothing trains"),
    ],
)
def test_a_request_that_cannot_be_met_says_why(inspect, arguments, message):
    with pytest.raises(mh.ConfigError, match=message):
        inspect(arguments)


def test_the_summary_has_lengths_cuts_overlap_and_labels(inspect):
    mood, tags = inspect("--examples 6").split("tags (sequence_label)")
    assert row(mood, "examples") == ["6", "2"]
    assert row(mood, "tokens, least") == ["3", "3"]
    assert row(mood, "tokens, most") == ["22", "4"]
    assert row(mood, "cut by max_len 16") == ["1 (16.7%)", "0"]
    assert row(mood, "repeat an earlier") == ["1 (16.7%)", "0"]
    assert row(mood, "also in train") == ["1 (50.0%)"]
    assert row(mood, "up ") == ["4 (66.7%)", "1 (50.0%)"]
    assert row(mood, "sideways (not in train)") == ["0", "1 (50.0%)"]
    assert "text: bad \\x1b[2J[bold]" in mood and "\x1b" not in mood

    assert (row(tags, "tokens, most"), row(tags, "cut by"), row(tags, "read in")) == (["32"], ["0"], ["1 (50.0%)"])
    assert "  北 京   is  una ##ffa ##ble\n  B-city  O   B-mood" in tags


def test_numeric_labels_are_given_as_a_range(inspect):
    shown = inspect("tasks.stars.type=regression tasks.stars.train=stars.jsonl --task stars")
    assert [row(shown, name) for name in ("least", "mean", "most")] == [["0"], ["10"], ["20"]]


def test_tags_start_in_their_words_cells_whatever_the_characters_widths():
    pairs = [(word, f"t{at}.") for at, word in enumerate(["北京大学", "cafe\u0301", "ｗｉｄｅ", "a", "서울"] * 3)]
    lines, seen = list(lined_up(pairs, 30)), []
    for above, below in lines:
        starts = [[cell_len(line[: item.start()]) for item in re.finditer(r"\S+", line)] for line in (above, below)]
        assert starts[0] == starts[1] and cell_len(above) <= 30
        seen += zip(above.split(), below.split(), strict=True)
    assert seen == pairs and len(lines) > 1


def test_training_batches_are_those_that_the_trainer_gets(inspect, config):
    trainer = fitted_trainer(ConfigFile(config))
    real = [trainer.get_one_batch() for _ in range(trainer.plan.total_steps)]
    real = [one for one in real if one.step.epoch == 1 and "mood" in one.tasks][:2]
    shown = inspect("--task mood --batches 2 --epoch 1 --json")
    assert [one["step"] for one in shown] == [one.step.index + 1 for one in real]
    for one, batch in zip(shown, real, strict=True):
        assert one["arrays"] == {
            name: {"shape": list(array.shape), "dtype": str(array.dtype), "values": array.tolist()}
            for name, array in batch.batch.tasks["mood"].arrays.items()
        }


def test_eval_batches_have_targets_and_predict_batches_do_not(inspect):
    scored, asked = (inspect(f"--task mood --batches 1 --mode {mode}") for mode in ("eval", "predict"))
    assert row(scored, "token_ids")[:2] == row(asked, "token_ids")[:2] == ["[7]", "int64"]
    assert "[CLS] very good [SEP]" in scored and "[CLS] odd [SEP]" in asked
    assert row(scored, "label_ids")[0] == "[2]" and "label_ids" not in asked


def test_the_batches_of_one_step_are_shown_apart(inspect):
    single, several = inspect("--batches 6 --json"), inspect("--batches 6 --json", "batches_per_step=3")
    assert [one.pop("step") for one in several] == [1, 1, 1, 2, 2, 2]
    assert several == [{key: value for key, value in one.items() if key != "step"} for one in single]
