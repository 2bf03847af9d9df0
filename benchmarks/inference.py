"""Prediction speed beside onnxruntime, OpenVINO and transformers, from raw text to answers, and what int8 costs.

    python benchmarks/inference.py RUN

RUN is a run of demo/snips.yaml, with max_len=384 if a long row is to be timed. The peers get its very weights;
multihead has its defaults. Each side stays in a process of its own, and they take turns. A ratio is the median of those
of the rounds. The peers need `pip install ml_dtypes` and `pip install --no-deps openvino`.
"""

import argparse
import json
import os
import random
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import inference_peers as peers
from harness import data_folder, median, multihead, run_json, take_turns, worker

from multihead.core import machine

TEXTS, SINGLES, LONG_ROWS, LONG_TOKENS = 3200, 100, 7, 384
# Each of our sides, and the peer that it is held to.
PEER_OF = {"run": "onnxruntime", "export": "onnxruntime", "export_int8": "onnxruntime_int8"}
SIDES = (*PEER_OF, "onnxruntime", "onnxruntime_int8", "openvino", "transformers")
Turns = Mapping[str, Sequence[Mapping[str, Any]]]


def write_models(run: Path, work: Path) -> None:
    """Our exports and the peers' graphs, unless an earlier call left them in `work`."""
    if not (work / "int8.onnx").exists():
        for name, options in {"export": (), "export_int8": ("--int8",), "encoder": ("--format=transformers",)}.items():
            run_json(multihead("export", run, "-o", work / name, *options, "--json"))
        peers.write_graphs(run, work / "encoder", work)


def int8_changes(run: Path, work: Path) -> dict[str, float]:
    """In points of each task's main metric."""
    changes = {}
    for split in ("dev", "test"):
        files = data_folder() / "snips" / split
        full, small = (run_json(multihead("evaluate", model, files, "--json")) for model in (run, work / "export_int8"))
        for task, metrics in full.items():
            metric, before = next(iter(metrics.items()))
            changes[f"{split} {task} {metric}"] = round(100 * (small[task][metric] - before), 2)
    return changes


def open_side(side: str, run: Path, work: Path) -> peers.Predict:
    if side in PEER_OF:
        import multihead as mh

        return mh.load(run if side == "run" else work / side).predict
    if side == "transformers":
        return peers.predictor(run, peers.in_transformers(run, work / "encoder"))
    if side == "openvino":
        return peers.predictor(run, peers.in_openvino(work / "plain.onnx", machine.thread_count()))
    graph = work / ("int8.onnx" if side.endswith("int8") else "fused.onnx")
    return peers.predictor(run, peers.in_onnxruntime(graph, machine.thread_count()))


def seconds(predict: peers.Predict, texts: list[str]) -> float:
    start = time.perf_counter()
    predict(texts)
    return time.perf_counter() - start


def turns(predict: peers.Predict, file: Path, max_len: int) -> Iterator[dict[str, Any]]:
    """The first turn warms up, and gives the labels and the spans' texts that the sides are compared by."""
    lines = file.read_text("utf-8").splitlines()
    texts = [" ".join(line.split()) for line in random.Random(0).sample(lines, TEXTS)]
    answers = [answer.values() for answer in predict(texts[:512])]
    yield {"answers": [[one.get("label") or [span["text"] for span in one["spans"]] for one in row] for row in answers]}
    long = " ".join(islice(cycle(["play", "the", "song"]), LONG_TOKENS - 2))  # a token each
    while True:
        turn = {"texts_per_second": TEXTS / seconds(predict, texts)}
        turn["one_text_ms"] = 1000 * statistics.median(seconds(predict, [text]) for text in texts[:SINGLES])
        if max_len >= LONG_TOKENS:
            turn["long_row_ms"] = 1000 * statistics.median(seconds(predict, [long]) for _ in range(LONG_ROWS))
        yield turn


def measure(sides: Mapping[str, tuple[str, Path, Path]], texts: Path, rounds: int) -> Turns:
    """Each side is a kind of side, a run and the folder of its exports. The first of its turns has the answers."""
    os.environ.setdefault("OMP_NUM_THREADS", str(machine.cores()))
    with ExitStack() as stack:
        workers = {
            name: stack.enter_context(worker("inference.py", run, "--work", work, "--side", side, "--texts", texts))
            for name, (side, run, work) in sides.items()
        }
        found = {name: [turn()] for name, turn in workers.items()}
        for number in range(rounds):
            for name in reversed(workers) if number % 2 else workers:
                time.sleep(0.3)  # The last side's threads stop spinning.
                found[name].append(workers[name]())
            rates = ", ".join(f"{name} {own[-1]['texts_per_second']:.0f}" for name, own in found.items())
            print(f"round {number + 1}: {rates}", file=sys.stderr)
    return found


def speed_up(found: Turns, side: str, peer: str) -> list[float]:
    """The median, the least and the most."""
    pairs = zip(found[side][1:], found[peer][1:], strict=True)
    ratios = [ours["texts_per_second"] / theirs["texts_per_second"] for ours, theirs in pairs]
    return [round(pick(ratios), 2) for pick in (statistics.median, min, max)]


def summary(found: Turns, side: str) -> dict[str, Any]:
    figures = {key: round(median(found[side][1:], key), 1) for key in found[side][1] if key != "peak_memory_mb"}
    pairs = zip(found[side][0]["answers"], next(iter(found.values()))[0]["answers"], strict=True)
    figures["answers_as_the_first_side"] = round(statistics.mean(ours == first for ours, first in pairs), 3)
    peers_run = [peer for peer in (PEER_OF.get(side), "openvino", "transformers") if side in PEER_OF and peer in found]
    return figures | {f"against_{peer}": speed_up(found, side, peer) for peer in peers_run}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("run", type=Path)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--sides", nargs="+", choices=SIDES, default=SIDES)
    parser.add_argument("--work", type=Path, help="a folder that keeps this run's exports for another call")
    parser.add_argument("--side", choices=SIDES, help=argparse.SUPPRESS)
    parser.add_argument("--texts", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.side:
        max_len = min(task["max_len"] for task in peers.tasks_of(options.run).values())
        take_turns(turns(open_side(options.side, options.run, options.work), options.texts, max_len))
        return
    with tempfile.TemporaryDirectory() as scratch:
        work = options.work or Path(scratch)
        write_models(options.run, work)
        sides = {side: (side, options.run, work) for side in options.sides}
        found = measure(sides, data_folder() / "snips" / "train" / "seq.in", options.rounds)
        for side in sides:
            print(json.dumps({side: summary(found, side)}), flush=True)
        if "export_int8" in sides:
            print(json.dumps({"int8_changes": int8_changes(options.run, work)}))


if __name__ == "__main__":
    main()
