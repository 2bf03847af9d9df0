"""What each release saved must still open. A fixture is a run that was stopped at step 20 of its plan.

That of format 1 has every kind of task. That of format 2 has private layers, adapters and carried tasks. That of
format 3 has fitted heads, a stratified split, windows, calibration and an unknown label.
"""

import json
import shutil

import pytest

import multihead as mh
from multihead.config.file import ConfigFile
from multihead.core.jsonable import to_jsonable
from multihead.core.registry import READERS
from multihead.core.saved import FORMAT_VERSION
from multihead.runs.fingerprints import unchanged
from tests.conftest import ROOT
from tests.distributed.mix import alike
from tests.micro import fitted_trainer, history


@pytest.fixture(params=range(1, FORMAT_VERSION + 1))
def saved(request, tmp_path):
    return shutil.copytree(ROOT / "tests" / "fixtures" / f"format-{request.param}", tmp_path / "saved")


@pytest.mark.parametrize("place", ["run", "run/checkpoints/step-20", "export"])
def test_a_saved_model_predicts_as_it_did(saved, place):
    expected, model = json.loads((saved / "expected.json").read_text()), mh.load(saved / place)
    # Thresholds were tuned on dev after the checkpoint, for the final model alone.
    tasks = [name for name in expected["predictions"][0] if "checkpoints" not in place or name != "flags"]
    assert alike(model.predict(expected["inputs"], tasks=tasks), [{n: expected["predictions"][0][n] for n in tasks}])


@pytest.mark.filterwarnings("ignore::multihead.MultiheadWarning")
def test_a_saved_run_resumes_from_its_own_config(saved):
    recipe = ConfigFile(saved / "run" / "config.yaml")
    fitted_trainer(recipe).train(recipe.output, dev=recipe.readers("dev"), resume=True)
    expected = json.loads((saved / "expected.json").read_text())["losses"]
    assert len(expected) > 20 and alike([line["losses"] for line in history(saved / "run")], expected, 1e-3)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::multihead.MultiheadWarning")
@pytest.mark.parametrize("saved", [2], indirect=True)
def test_an_earlier_releases_run_whose_data_reads_otherwise_is_refused_with_a_way_on(saved):
    file = saved / "requests.train.jsonl"
    file.write_text("".join(reversed(file.read_text().splitlines(keepends=True))))
    recipe = ConfigFile(saved / "run" / "config.yaml")
    with pytest.raises(mh.ConfigError, match=r"read them differently.*`start_from: .*checkpoints.step-20`"):
        fitted_trainer(recipe).train(recipe.output, dev=recipe.readers("dev"), resume=True)


def test_a_readers_options_from_the_first_release_are_still_the_same_options():
    """A resume compares the options of each later phase's reader whole, so a new option needs its old value listed."""
    manifest = json.loads((ROOT / "tests" / "fixtures" / "format-1" / "run" / "model" / "model.json").read_text())
    for saved in (task["reader"] for task in manifest["tasks"].values()):
        now = to_jsonable(READERS.get(saved["type"])(**saved["options"]).get_config())
        assert unchanged(saved["options"] | {"source": None}, now), saved["type"]
