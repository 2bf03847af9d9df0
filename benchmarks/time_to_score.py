"""The time that transformers and multihead each need to reach the dev score that transformers ends with.

    python benchmarks/time_to_score.py snips clinc150

The peer is that of peer_quality.py, for 3 epochs. multihead has no settings. A score is the mean of the tasks' main
metrics, taken every 50 steps. The clock starts as the encoder and the data are opened, and stops while dev is scored.
Both sides stay alive and take turns of 50 steps, so that a machine's changing load falls on both.
"""

import argparse
import itertools
import json
import os
import statistics
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from harness import MINILM, data_folder, take_turns, worker

from multihead.core import machine

PEER_EPOCHS, EVERY = 3, 50
SETS = {
    "snips": ({"intent": "classify", "slots": "sequence_label"}, "dev"),
    "clinc150": ({"intent": "classify"}, "valid"),
}


def paths_of(name: str) -> dict[str, Path]:
    return {"train": data_folder() / name / "train", "dev": data_folder() / name / SETS[name][1]}


def peer_turns(name: str, seed: int) -> Iterator[dict[str, Any]]:
    import peer_quality as peer

    peer.logging.disable_progress_bar()
    began, tokenizer = time.perf_counter(), peer.AutoTokenizer.from_pretrained(MINILM)
    tasks = {task: peer.TASKS[kind](paths_of(name), tokenizer) for task, kind in SETS[name][0].items()}
    peer.torch.manual_seed(seed)
    model = peer.Model(MINILM, tasks)
    for step, total in peer.steps(model, tasks, PEER_EPOCHS, seed):
        if step % EVERY == 0 or step == total:
            seconds = time.perf_counter() - began
            yield turn(step, total, seconds, peer.evaluate(model, tasks, "dev"))
            began = time.perf_counter()


def own_turns(name: str, seed: int) -> Iterator[dict[str, Any]]:
    import multihead as mh

    parts = {
        "classify": (mh.heads.Classify, mh.readers.ClassifyReader),
        "sequence_label": (mh.heads.SequenceLabel, mh.readers.SequenceLabelReader),
    }
    began, paths, kinds = time.perf_counter(), paths_of(name), SETS[name][0]
    encoder = mh.backbones.load(MINILM)
    trainer = mh.MultiHeadTrainer(
        [mh.Trainer(task, encoder, parts[kind][0]()) for task, kind in kinds.items()], seed=seed
    )
    trainer.fit_readers_with_mixratio([parts[kind][1](paths["train"]) for kind in kinds.values()])
    total = trainer.plan.total_steps
    for step in range(1, total + 1):
        trainer.train_one_step(trainer.get_one_batch())
        if step % EVERY == 0 or step == total:
            seconds = time.perf_counter() - began
            yield turn(step, total, seconds, trainer.predictor().evaluate(dict.fromkeys(kinds, paths["dev"])))
            began = time.perf_counter()


def turn(step: int, total: int, seconds: float, scores: dict[str, dict[str, float]]) -> dict[str, Any]:
    score = statistics.fmean(next(iter(metrics.values())) for metrics in scores.values())
    return {"step": step, "is_last": step == total, "seconds": seconds, "score": score}


def arrivals(turns: list[dict[str, Any]], target: float) -> dict[str, int | None]:
    """The seconds until a score first reaches the target, and until none falls below it again."""
    times = [round(seconds) for seconds in itertools.accumulate(turn["seconds"] for turn in turns)]
    reached = [turn["score"] >= target - 1e-9 for turn in turns]
    return {
        "first_there": next((times[at] for at in range(len(turns)) if reached[at]), None),
        "stays_there": next((times[at] for at in range(len(turns)) if all(reached[at:])), None),
    }


def compare(name: str, seed: int) -> dict[str, Any]:
    command = "time_to_score.py", name, "--seed", seed, "--side"
    with worker(*command, "transformers") as peer, worker(*command, "multihead") as own:
        sides, found = {"transformers": peer, "multihead": own}, {"transformers": [], "multihead": []}
        while going := [side for side, turns in found.items() if not (turns and turns[-1]["is_last"])]:
            for side in going:
                found[side].append(sides[side]())
                print(name, side, found[side][-1], file=sys.stderr)
    target = found["transformers"][-1]["score"]
    return {
        side: {
            "final_score": round(100 * turns[-1]["score"], 2),
            "whole_run_seconds": round(sum(turn["seconds"] for turn in turns)),
            **arrivals(turns, target),
        }
        for side, turns in found.items()
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="+", choices=SETS)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--side", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.side:
        take_turns((own_turns if options.side == "multihead" else peer_turns)(options.names[0], options.seed))
        return
    os.environ["MKL_NUM_THREADS"] = os.environ.setdefault("OMP_NUM_THREADS", str(machine.cores()))
    for name in options.names:
        print(json.dumps({name: compare(name, options.seed)}), flush=True)


if __name__ == "__main__":
    main()
