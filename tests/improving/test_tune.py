import json

import pytest
import yaml

import multihead as mh
from multihead.improving import search
from tests.micro import write_config

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::multihead.MultiheadWarning")]


@pytest.fixture
def config(micro, tmp_path):
    """Its rate is too low, and its test files cannot be read."""
    file = write_config(tmp_path, micro, optimizer={"lr": 3e-4}, num_epochs=2, batch_size=16, defaults=1)
    for test in tmp_path.glob("*.test.jsonl"):
        test.rename(test.with_suffix(".kept"))
    return file


def merit_of(invoke, *arguments):
    scores = invoke("train", *arguments, "--json")
    return sum(next(iter(metrics.values())) for metrics in scores.values()) / len(scores)


def test_the_best_config_trains_to_its_trials_score_and_an_interrupted_search_ends_alike(invoke, config, monkeypatch):
    options = ("--trials", 7, "--json")
    found = invoke("tune", config, "evaluation.every=3", *options)
    first, *others = found["trials"]
    assert first["settings"] == {"optimizer.lr": 3e-4, "num_epochs": 2, "tasks.mood.mix_ratio": 0.5}
    assert len(others) == 6 and None in [trial["score"] for trial in others]
    assert found["best"]["score"] == max(trial["score"] or 0 for trial in others) > first["score"]

    steps = iter(range(30))
    with monkeypatch.context() as patched, pytest.raises(StopIteration):
        patched.setattr(search._Referee, "on_step_end", lambda *_: next(steps))
        invoke("tune", config, "evaluation.every=3", "-o", config.parent / "again", *options)
    resumed = invoke("tune", config, "evaluation.every=3", "-o", config.parent / "again", "--trials", 4, "--json")
    assert resumed["trials"] == found["trials"][:4]

    for kept in config.parent.glob("*.kept"):
        kept.rename(kept.with_suffix(".jsonl"))
    assert merit_of(invoke, found["config"]) == pytest.approx(found["best"]["score"])
    assert "test" in yaml.safe_load((config.parent / "run-tune" / "best" / "config.yaml").read_text())["tasks"]["mood"]
    assert merit_of(invoke, config, "evaluation.every=3") == pytest.approx(first["score"])


def test_folds_serve_where_there_is_no_dev_data_and_other_data_starts_another_study(invoke, config):
    no_dev = [f"tasks.{name}.dev=null" for name in ("intent", "slots", "mood")]
    with pytest.raises(mh.ConfigError, match="use --folds"):
        invoke("tune", config, *no_dev)
    found = invoke("tune", config, *no_dev, "batch_size=4", "--folds", 2, "--trials", 2, "--json")
    assert all(0 < trial["score"] < 1 for trial in found["trials"])
    best = yaml.safe_load((config.parent / "run-tune" / "best.yaml").read_text())
    assert best["tasks"]["intent"]["dev_fraction"] in (None, 0)

    with (config.parent / "reviews.train.jsonl").open("a") as file:
        file.write(json.dumps({"text": "such an awful table", "label": "bad"}) + "\n")
    said = invoke("tune", config, *no_dev, "batch_size=4", "--folds", 2, "--trials", 1).stdout
    assert "The best of 1 trials" in said and "multihead train" in said


def test_trials_share_one_teacher(invoke, micro, tmp_path):
    tasks = {
        "mood": {"type": "classify", "train": "reviews.dev.jsonl", "dev_fraction": 0.3, "teacher": {"num_epochs": 1}}
    }
    config = write_config(tmp_path, micro, tasks=tasks, unlabelled_epochs=1, defaults=1)
    assert all(trial["score"] for trial in invoke("tune", config, "--trials", 2, "--json")["trials"])
    assert len(list((tmp_path / "run-tune").glob("trial/teachers/*/model"))) == 1


def test_the_time_budget_ends_a_trial(invoke, config):
    with pytest.raises(mh.ConfigError, match="Raise --minutes"):
        invoke("tune", config, "num_epochs=5000", "--minutes", 0.01)
