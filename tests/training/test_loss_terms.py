"""A loss may have named terms, and may couple the examples of a batch."""

from pathlib import Path

import pytest

from tests.distributed.mix import alike, largest_gap
from tests.distributed.parts import train_here
from tests.micro import history, run_command, write_config

pytestmark = pytest.mark.filterwarnings("ignore::multihead.MultiheadWarning")


def config_with(head, folder, backbone):
    task = {"type": "classify", "train": "requests.train.jsonl", "head": {"type": head, "dropout": 0.0}}
    plugins = [str(Path(__file__).with_name("loss_parts.py"))]
    options = {"plugins": plugins, "num_epochs": 1, "tasks": {"intent": task}}
    return write_config(folder, backbone, **options), {"backbone.dropout": 0.0}


@pytest.fixture(scope="module")
def undivided(micro, tmp_path_factory):
    folder = tmp_path_factory.mktemp("undivided")
    config, overrides = config_with("summed_by_hand", folder, micro)
    return train_here(config, folder / "run", **overrides).output


def losses(run):
    return [line["losses"] for line in history(run)]


@pytest.mark.parametrize("head", ["two_terms", "summed_by_hand"])
def test_micro_batches_give_the_loss_and_the_weights_of_the_whole_batch(head, undivided, micro, tmp_path):
    config, overrides = config_with(head, tmp_path, micro)
    run = train_here(config, tmp_path / "run", micro_batch_size=3, **overrides).output
    assert alike(losses(run), losses(undivided)) and largest_gap(run, undivided) < 1e-4


@pytest.mark.slow
@pytest.mark.parametrize("head", ["two_terms", "summed_by_hand"])
def test_two_ranks_give_the_loss_and_the_weights_of_the_whole_batch(head, undivided, micro, tmp_path):
    config, _ = config_with(head, tmp_path, micro)
    done = run_command("train", config, "backbone.dropout=0.0", "--nproc", 2)
    assert done.returncode == 0, done.stderr
    assert alike(losses(tmp_path / "run"), losses(undivided)) and largest_gap(tmp_path / "run", undivided) < 1e-4
