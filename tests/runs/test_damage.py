"""A damaged `state.json` or `metrics.jsonl` never leads to other weights, nor to a traceback."""

import json
import shutil

import pytest

import multihead as mh
from tests.micro import StopAt, history, same, saved_weights
from tests.runs.parts import train


@pytest.fixture(scope="module")
def begun(micro, tmp_path_factory):
    run = train(micro, tmp_path_factory.mktemp("begun") / "run", hooks=[StopAt(6)]).output
    shutil.rmtree(run / "model")
    return run


@pytest.fixture
def run(begun, tmp_path):
    return shutil.copytree(begun, tmp_path / "run")


def edit_state(run, old, new, *, checksum):
    """Without `checksum`, the file is as format 2 had it."""
    file = run / "checkpoints" / "step-6" / "state.json"
    state = json.loads(file.read_text())
    if not checksum:
        del state["checksum"]
        state["format_version"] = 2
    assert old in json.dumps(state)
    file.write_text(json.dumps(state).replace(old, new, 1))


@pytest.mark.parametrize(
    ("old", "new", "checksum"),
    [
        ('"step": 6', '"step": 7', True),
        ('weight": 6', 'weight": 5', True),
        ('"checksum"', '"checksun"', True),
        ('"step": 6', '"step": 7', False),
        ('"validation"', '"validaton"', False),
        ('"merit"', '"meirt"', False),
    ],
)
def test_a_changed_state_falls_back_to_the_checkpoint_before(micro, run, finished, old, new, checksum):
    edit_state(run, old, new, checksum=checksum)
    with pytest.warns(mh.MultiheadWarning, match=r"step-6 is not whole, so training resumes from step 4.*state\.json"):
        train(micro, run, resume=True)
    assert same(saved_weights(run), saved_weights(finished)) and history(run) == history(finished)


@pytest.mark.parametrize("key", ["to_beat", "hooks", "heads.mood.classifier.bias"])
def test_a_misspelt_key_deep_in_a_state_with_no_checksum_is_named(micro, run, key):
    edit_state(run, f'"{key}": ', f'"{key}x": ', checksum=False)
    with pytest.raises(mh.CheckpointError, match=rf"state\.json.*{key}"):
        train(micro, run, resume=True)


@pytest.mark.filterwarnings("error:The checkpoint")
def test_a_state_that_was_only_laid_out_anew_is_whole(micro, run, finished):
    file = run / "checkpoints" / "step-6" / "state.json"
    file.write_text(json.dumps(json.loads(file.read_text()), indent=4))
    train(micro, run, resume=True)
    assert same(saved_weights(run), saved_weights(finished))


@pytest.mark.parametrize(
    ("damage", "lost", "message"),
    [
        (lambda log: log.replace(b'{"step": 3', b"\0" * 10), [3], "steps 3,"),
        (lambda log: log[:9] + bytes(50) + log[log.index(b'{"step": 4') :], [1, 2, 3], "steps 1 to 3,"),
        (lambda log: log.replace(b'"losses"', b'"loses"', 1).replace(b': 5, "ep', b"\xff"), [1, 5], "steps 1, 5,"),
        (lambda log: bytes(len(log)), [1, 2, 3, 4, 5, 6], "steps 1 to 6,"),
    ],
)
def test_a_damaged_log_keeps_its_whole_lines(micro, run, finished, damage, lost, message):
    (run / "metrics.jsonl").write_bytes(damage((run / "metrics.jsonl").read_bytes()))
    for _ in range(2):  # the second time, the lines no longer stand at their steps' places
        with pytest.warns(mh.MultiheadWarning, match=message):
            train(micro, run, resume=True)
        assert history(run) == [line for line in history(finished) if line["step"] not in lost]
    assert same(saved_weights(run), saved_weights(finished))
