"""Whole runs on an embedding table so large that its gradient is in reused pages and its idle rows decay in turns."""

import json

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import multihead as mh
from tests.micro import StopAt, history, same, saved_weights, three_tasks, write_backbone

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:config.yaml cannot repeat")]
ROWS, IDLE = 17_000, slice(100, None)


@pytest.fixture(scope="module")
def table():
    return np.random.default_rng(0).normal(0, 0.1, (ROWS, 16)).astype(np.float32)


@pytest.fixture(scope="module")
def train(table, tmp_path_factory):
    folder = write_backbone(tmp_path_factory.mktemp("large"))
    weights, config = load_file(folder / "model.safetensors"), json.loads((folder / "config.json").read_text())
    save_file(weights | {"embeddings.word_embeddings.weight": table}, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(config | {"vocab_size": ROWS}))
    settings = {
        "optimizer": {"lr": 2e-4, "schedule": "constant", "ema": 0.9},
        "frozen_layers": mh.Scheduler({0: 0, 1: 1, 2: 0}),
        "balancing": "pcgrad",  # which holds one task's gradient while it works out the next one's
        "epochs": 5,
    }

    def run(output, **options):
        three_tasks(folder, **settings | options).train(output, resume=True)
        return output

    return run


@pytest.fixture(scope="module")
def unbroken(train, tmp_path_factory):
    return train(tmp_path_factory.mktemp("unbroken"))


def test_a_resume_between_two_turns_changes_nothing(train, unbroken, tmp_path):
    for hooks in ([StopAt(5)], [StopAt(27)], []):
        train(tmp_path, hooks=hooks)
    assert same(saved_weights(tmp_path), saved_weights(unbroken))
    assert history(tmp_path) == history(unbroken)


def test_the_saved_table_is_that_of_the_reference_path(train, table, unbroken, tmp_path):
    ours, reference = (
        next(weight for weight in saved_weights(run).values() if weight.shape == table.shape)
        for run in (unbroken, train(tmp_path, fused=False))
    )
    assert np.abs(ours - reference).max() < 1e-4
    gap, decay = (np.abs(one[IDLE] / reference[IDLE] - 1).max() for one in (ours, table))
    assert 0 < gap < 2e-5 < decay
