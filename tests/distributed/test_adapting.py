import pytest
import yaml

from tests.distributed.mix import alike, largest_gap
from tests.distributed.parts import train_here
from tests.micro import history, requests, run_command, write_rows

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::multihead.MultiheadWarning")]


def test_two_ranks_train_adapters_and_private_layers_on_a_finished_run_as_one_does(mix, tmp_path):
    data = {"train": str(write_rows(tmp_path / "rows.jsonl", requests(21))), "head": {"dropout": 0.0}}
    tasks = {"kinds": {"type": "classify", **data}, "cities": {"type": "sequence_label", "private_layers": 1, **data}}
    config = {"start_from": str(mix.parent / "run"), "old_tasks": "drift", "lora": 2, "tasks": tasks}
    config |= {"num_epochs": 1, "batch_size": 7, "optimizer": {"lr": 1e-3, "eps": 1e-4}}
    (tmp_path / "config.yml").write_text(yaml.safe_dump(config))
    train_here(tmp_path / "config.yml", tmp_path / "one")
    done = run_command("train", tmp_path / "config.yml", f"output={tmp_path / 'two'}", "--nproc", 2)
    assert done.returncode == 0, done.stderr
    assert 0 < largest_gap(tmp_path / "two", tmp_path / "one") < 1e-4
    assert alike(history(tmp_path / "two"), history(tmp_path / "one"))
