"""A resume must notice any change of the data, also within arrays, which `repr` shortens and rounds."""

import json
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest

import multihead as mh
from multihead import backbones, heads, readers
from multihead.config.file import ConfigFile
from multihead.core.records import digest
from multihead.runs.fingerprints import data_fingerprint
from multihead.training.from_config import train_config
from tests.micro import StopAt, requests, write_rows

pytestmark = pytest.mark.filterwarnings("ignore::multihead.MultiheadWarning")


@dataclass(frozen=True)
class Soft:
    label: str
    weights: object


class SoftReader(readers.ClassifyReader):
    """Its examples carry a large array."""

    def columns(self):
        return [*super().columns(), readers.Column("vector", ("vector",))]

    def parse(self, values, where, notes):
        example = super().parse(values, where, notes)
        return mh.Example({**example.inputs, "vector": np.array(values["vector"])}, example.target)


def with_middle(value):
    array = np.zeros(5000)
    array[2500] = value
    return array


def train(backbone, run, middle, **options):
    task = mh.Trainer("intent", backbones.load(backbone), heads.Classify())
    rows = [row | {"vector": with_middle(middle)} for row in requests(16)]
    task.fit_reader(SoftReader(rows), num_epochs=2, batch_size=8, progress=False, hooks=[StopAt(2)])
    return task.train(run, **options)


@pytest.mark.parametrize(
    "hold",
    [np.asarray, pd.Series, pd.DataFrame, lambda array: {"a": [Soft("x", array)]}, lambda array: array.astype(object)],
)
def test_arrays_that_print_alike_have_different_fingerprints(hold):
    first, second, again = (data_fingerprint([mh.Example({"text": "a"}, hold(with_middle(v)))]) for v in (1, 2, 1))
    assert first == again != second


def test_a_difference_past_the_printed_digits_counts():
    first, second = (data_fingerprint([mh.Example({"text": "a"}, np.array([v]))]) for v in (0.1, 0.1 + 1e-12))
    assert first != second


def test_a_resume_is_refused_when_the_inside_of_an_array_has_changed(micro, tmp_path):
    train(micro, tmp_path, 1.0)
    with pytest.raises(mh.ConfigError, match=r"tasks\.intent\.train"):
        train(micro, tmp_path, 2.0, resume=True)
    assert train(micro, tmp_path, 1.0, resume=True).steps == 4


def test_a_checkpoint_whose_fingerprint_left_the_arrays_out_still_resumes(micro, tmp_path):
    train(micro, tmp_path, 1.0)
    file = tmp_path / "checkpoints" / "step-2" / "state.json"
    state = json.loads(file.read_text())
    by_repr = digest((row["text"], with_middle(1.0), row["label"]) for row in requests(16))
    state["identity"]["tasks.intent.train"] = f"16 examples, digest {by_repr}"
    del state["checksum"]
    file.write_text(json.dumps(state))
    assert train(micro, tmp_path, 1.0, resume=True).steps == 4


def test_a_run_whose_data_changes_by_epoch_resumes_from_its_own_config(micro, tmp_path):
    files = {epoch: write_rows(tmp_path / f"{epoch}.jsonl", requests(8, epoch)) for epoch in (0, 1)}
    task = mh.Trainer("intent", backbones.load(micro), heads.Classify())
    task.fit_reader(readers.ClassifyReader(mh.Scheduler(files)), num_epochs=2, progress=False, hooks=[StopAt(1)])
    task.train(tmp_path / "run")

    def resume(**changes):
        config = ConfigFile(tmp_path / "run" / "config.yaml", {"hooks": [], "plugins": [], **changes})
        return train_config(config, resume=True)

    with pytest.raises(mh.ConfigError, match="later phases"):
        resume(**{"tasks.intent.train.1": {"path": str(files[1]), "max_len": 8}})
    assert resume().steps == 2
