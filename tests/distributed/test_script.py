"""One script, on three real processes under `paddle.distributed.launch`."""

import json
import shutil
from pathlib import Path

import pytest

import multihead as mh
from tests.distributed.mix import TEXTS, alike, largest_gap
from tests.distributed.parts import norms_with_a_layer_in_two_heads, paddle_launch, running
from tests.micro import history

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::multihead.MultiheadWarning")]


@pytest.fixture(scope="module")
def folder(mix, micro, tmp_path_factory):
    folder = tmp_path_factory.mktemp("script")
    shutil.copytree(mix.parent / "run", folder / "resumed", ignore=shutil.ignore_patterns("model"))
    for checkpoint in (folder / "resumed" / "checkpoints").iterdir():
        if int(checkpoint.name.removeprefix("step-")) > 40:
            shutil.rmtree(checkpoint)
    command = paddle_launch(3, folder / "logs", Path(__file__).with_name("script.py"), mix, micro, folder)
    with running(command, without=["OMP_NUM_THREADS"], cwd=folder) as launcher:
        said = launcher.communicate(timeout=900)
    assert launcher.returncode == 0, "".join(said)
    return folder


@pytest.fixture(scope="module")
def seen(folder):
    return [json.loads((folder / f"{rank}.json").read_text()) for rank in range(3)]


def agreed(seen, key):
    assert seen[0][key] == seen[1][key] == seen[2][key]
    return seen[0][key]


def test_three_ranks_give_the_weights_losses_and_scores_of_one(mix, folder, seen):
    one = mix.parent / "run"
    assert 0 < largest_gap(folder / "whole", one) < 1e-4
    assert alike(history(folder / "whole"), history(one))
    assert alike(agreed(seen, "scores"), json.loads((one / "scores.json").read_text())["dev"])
    assert any("mood" in line["tasks"] and not line["losses"] for line in history(one)), "some step has no label"


def test_a_checkpoint_of_one_resumes_on_three_of_which_only_rank_0_sees_it(mix, folder):
    assert 0 < largest_gap(folder / "resumed", mix.parent / "run") < 1e-4
    assert history(folder / "resumed")[:40] == history(mix.parent / "run")[:40]
    assert not (folder / "unseen").exists()


def test_each_rank_builds_only_its_rows_and_with_dropout_all_keep_the_very_same_weights(seen):
    for step, rows in enumerate(agreed(seen, "all rows")):
        shares = [own["own rows"][step] for own in seen]
        assert all(shares) and sorted(row for share in shares for row in share) == sorted(rows)
    assert agreed(seen, "weights") and all(agreed(seen, "losses"))


def test_ranks_that_share_memory_sum_a_weight_that_two_heads_hold_only_once(micro, seen):
    assert agreed(seen, "shares memory")
    assert agreed(seen, "tied") == pytest.approx(norms_with_a_layer_in_two_heads(micro), rel=1e-4)


def test_a_run_is_saved_although_only_rank_0_names_a_folder(folder, seen):
    assert (folder / "one output" / "checkpoints" / f"step-{agreed(seen, 'one output')}").is_dir()


def test_the_rendezvous_is_confined_to_loopback_and_the_launchers_thread_count_stands(seen):
    assert [own["listeners"] for own in seen] == [["lo"], [], []]
    assert agreed(seen, "threads") == "OMP_NUM_THREADS"


def test_hooks_run_in_rank_0_and_all_stop_together(seen):
    assert [own["stopped"] for own in seen] == [[3, 3], [3, 0], [3, 0]]
    assert agreed(seen, "patience") == 4


def test_an_error_in_one_rank_is_raised_in_all_and_they_can_go_on(seen):
    assert "DataError: The loss at step 1" in agreed(seen, "not finite")
    assert (
        seen[0]["not finite"].splitlines()[1].startswith("Task 'size', rows: [")
        and seen[0]["not finite"].count("[") == 1
    )
    assert seen[0]["hook"] == "ZeroDivisionError: a hook's own bug"
    assert seen[1]["hook"] == seen[2]["hook"] == "RankError: Rank 0 failed with ZeroDivisionError: a hook's own bug"
    assert agreed(seen, "missing").startswith("DataError") and "no.tsv" in seen[0]["missing"]
    assert "Rank 1 differs from rank 0 in: tasks.mood.train" in agreed(seen, "unlike")
    assert "different inputs" in agreed(seen, "other inputs")


def test_a_sharded_predictor_answers_each_input_once_and_in_order(mix, folder, seen):
    model = mh.load(mix.parent / "run")
    assert agreed(seen, "predicted") == model.predict(TEXTS, tasks=["intent", "slots", "trees"], batch_size=4)
    assert any("cut to fit" in said and "input 5" in said for said in agreed(seen, "warnings"))
    assert agreed(seen, "evaluated") == model.evaluate({"intent": mix.parent / "requests.dev.jsonl"})
    assert [path.name for path in folder.glob("*.wrong")] == ["0.wrong"]
    for name, file in {"mood": "reviews", "answers": "questions"}.items():
        batches = model.merge_inference_readers({name: mix.parent / f"{file}.dev.jsonl"})(name)
        assert alike(agreed(seen, name), [one for batch in batches for one in model.predict_one_batch(name, batch)])
    for key, total in {"texts evaluated": 150, "texts merged": 21}.items():
        assert sum(own[key] for own in seen) == total and max(own[key] for own in seen) < total
    assert all(own["texts predicted"] for own in seen)


def test_a_plain_predictor_works_in_one_rank_alone(mix, seen):
    assert seen[1]["alone"] == mh.load(mix.parent / "run").predict("book oslo", tasks=["intent"])
