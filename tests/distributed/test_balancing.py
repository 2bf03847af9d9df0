"""Balancing on two real processes."""

import shutil

import pytest

from tests.distributed.mix import alike, largest_gap, write_mix
from tests.distributed.parts import train_here
from tests.micro import history, run_command

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::multihead.MultiheadWarning")]


@pytest.mark.parametrize("balancing", ["uncertainty", "pcgrad"])
def test_two_ranks_resume_a_balanced_run_and_end_as_one_process_does(micro, tmp_path, balancing):
    options = {"balancing": balancing, "batches_per_step": 4, "checkpoint": {"every": 3, "keep": 9}}
    config, one, two = write_mix(tmp_path, micro, **options), tmp_path / "one", tmp_path / "two"
    train_here(config, one)
    shutil.copytree(one, two, ignore=lambda _, names: [n for n in names if n.startswith("step-") and n != "step-3"])
    done = run_command("train", config, f"output={two}", "--resume", "--nproc", 2)
    assert done.returncode == 0 and "Resuming from step 3." in done.stderr, done.stderr
    assert 0 < largest_gap(two, one) < 1e-4
    assert alike(history(two), history(one))
