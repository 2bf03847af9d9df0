"""Two processes with a card each."""

import json
import shutil

import pytest

import multihead as mh
from multihead.engine import devices
from tests.distributed.mix import TEXTS, alike, largest_gap
from tests.gpu import simulated
from tests.micro import history, run_command, write_config

pytestmark = [
    pytest.mark.filterwarnings("ignore::multihead.MultiheadWarning"),
    pytest.mark.skipif(len(devices.cards()) < 2, reason="It takes two cards."),
]

# Says, for each sum that rank 0 starts in its first step, whether the backward pass had reached the embeddings.
WATCH = """
import json
import multihead as mh
from multihead.distributed import collectives, reduction

real_init, real_start, seen = reduction.GradientSum.__init__, collectives._ProcessGroup.start_all_reduce, []

def init(self, world, weights, backbone, layers):
    seen.append((backbone.embedding_table, []))
    real_init(self, world, weights, backbone, layers)

def start(self, tensor):
    seen[-1][1].append(seen[-1][0].grad is not None)
    return real_start(self, tensor)

reduction.GradientSum.__init__, collectives._ProcessGroup.start_all_reduce = init, start

@mh.register_hook("watch")
class Watch(mh.Hook):
    def on_step_end(self, run, record):
        if record.step == 1:
            (run.folder / "sums.json").write_text(json.dumps(seen[0][1]))
"""


def succeeds(*arguments, **options):
    done = run_command(*arguments, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def cards_used(log):
    """Those of each process that used any."""
    by_process = {}
    for process, card in map(str.split, log.read_text().splitlines() if log.exists() else ()):
        by_process.setdefault(process, []).append(int(card))
    return sorted(by_process.values())


def test_two_cards_give_the_weights_of_one_and_sum_layers_during_the_backward_pass(mix, tmp_path):
    (tmp_path / "watch.py").write_text(WATCH)
    run, log, watch = tmp_path / "run", tmp_path / "log", ("hooks=[watch]", "--plugin", tmp_path / "watch.py")
    succeeds("train", mix, f"output={run}", "devices=[1,0]", *watch, env={"SIMULATED_LOG": str(log)})
    assert largest_gap(run, mix.parent / "card") < 1e-4
    assert alike(history(run), history(mix.parent / "card"))
    first, *_, last = json.loads((run / "sums.json").read_text())
    assert (first, last) == (False, True)
    assert cards_used(log) == ([[0], [1]] if simulated.is_in_use() else [])


def test_one_cards_checkpoint_resumes_on_two_that_recompute_micro_batches(mix, tmp_path):
    run, whole = shutil.copytree(mix.parent / "card", tmp_path / "run"), mix.parent / "card"
    shutil.rmtree(run / "checkpoints" / f"step-{len(history(whole))}")
    succeeds(
        "train", mix, f"output={run}", "micro_batch_size=2", "gradient_checkpointing=true", "--resume", "--nproc", 2
    )
    assert 0 < largest_gap(run, whole) < 1e-4


def test_two_cards_predict_as_one_does(mix):
    run = mix.parent / "card"
    lines = succeeds("predict", run, "-", "--tasks", "intent,slots", "--nproc", 2, input="\n".join(TEXTS)).splitlines()
    assert alike(list(map(json.loads, lines)), mh.load(run).predict(TEXTS, tasks=["intent", "slots"]))


@pytest.mark.simulated
def test_a_run_on_the_cpu_opens_no_card(micro, tmp_path):
    config, log = write_config(tmp_path, micro, max_steps=2), tmp_path / "log"
    succeeds("train", config, "devices=cpu", env={"SIMULATED_LOG": str(log)})
    assert cards_used(log) == []
