"""Training speed and peak memory, beside transformers and PyTorch on random and on length-grouped batches.

The sides stay alive in processes of their own, and take short turns. A ratio compares the real tokens a second of
one round, and the table gives the median of the rounds.
"""

import argparse
import json
import os
import statistics
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from typing import Any

from harness import data_folder, worker
from training_rows import ROWS

from multihead.core import machine

PEERS = ("random", "grouped")
Turns = Sequence[Mapping[str, float]]


def measure(arguments: Sequence[object], rounds: int, products: Callable[[], Any]) -> dict[str, Turns]:
    with ExitStack() as stack:
        sides = {"multihead": stack.enter_context(worker("own_training.py", *arguments, rounds))}
        sides |= {peer: stack.enter_context(worker("peer_training.py", *arguments, rounds, peer)) for peer in PEERS}
        sides["products"] = products
        with ThreadPoolExecutor(len(sides)) as pool:  # A side's first turn is its start and its warm-up.
            list(pool.map(lambda turn: turn(), sides.values()))
        found: dict[str, list] = {name: [] for name in sides}
        for number in range(rounds):
            for name in reversed(sides) if number % 2 else sides:
                time.sleep(0.05)  # The last side's threads stop spinning.
                found[name].append(sides[name]())
            seconds = ", ".join(f"{name} {found[name][-1]['seconds']:.2f} s" for name in ("multihead", *PEERS))
            print(f"{arguments[0]}, round {number + 1}: {seconds}", file=sys.stderr)
    return found


def summary(found: Mapping[str, Turns]) -> dict[str, Any]:
    """`padding` is padded over real tokens: in the batches that were timed, and in a whole epoch."""

    def rates(side: str, key: str) -> list[float]:
        return [turn[key] / turn["seconds"] for turn in found[side]]

    def whole(side: str, key: str) -> float:
        return sum(turn[key] for turn in found[side])

    length, result = found["random"][0]["mean_length"], {}
    for side in ("multihead", *PEERS):
        result[side] = {
            "examples_per_second": round(statistics.median(rates(side, "tokens")) / length, 1),
            "peak_memory_mb": round(found[side][-1]["peak_memory_mb"]),
        }
    for peer in PEERS:
        ratios = [
            ours / theirs for ours, theirs in zip(rates("multihead", "tokens"), rates(peer, "tokens"), strict=True)
        ]
        result[peer] |= {
            "multihead_is_faster_by": round(statistics.median(ratios), 2),
            "least_and_most": [round(min(ratios), 2), round(max(ratios), 2)],
            "padding": round(whole(peer, "padded") / whole(peer, "tokens"), 2),
            "epoch_padding": round(found[peer][0]["epoch_padding"], 2),
            "mean_length": round(length, 1),
        }
    ours, best = statistics.median(rates("multihead", "flops")), max(rates("products", "flops"))
    result["multihead"] |= {
        "mean_length": round(whole("multihead", "tokens") / whole("multihead", "sequences"), 1),
        "gflops": round(ours / 1e9),
        "best_product_gflops": round(best / 1e9),
        "share_of_product_rate": round(ours / best, 2),
    }
    return result


def table(results: Mapping[str, Any]) -> str:
    head = "row", "examples a second", "against random", "against grouped", "peak MB: ours, random, grouped"
    lines = [(*head, "share of the product rate"), ("---",) * 6]
    for name, sides in results.items():
        ours = sides["multihead"]
        ratios = ["{multihead_is_faster_by} ({} to {})".format(*sides[p]["least_and_most"], **sides[p]) for p in PEERS]
        memory = ", ".join(str(side["peak_memory_mb"]) for side in sides.values())
        share = "{share_of_product_rate:.0%} ({gflops} of {best_product_gflops} GFLOP/s)".format(**ours)
        lines.append((name, str(ours["examples_per_second"]), *ratios, memory, share))
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"some of {', '.join(ROWS)}; all by default")
    parser.add_argument("--backbone", help="in place of each row's own")
    parser.add_argument("--steps", type=int, help="in a turn, in place of each row's own")
    parser.add_argument("--rounds", type=int, default=7)
    options = parser.parse_args()
    if unknown := [name for name in options.rows if name not in ROWS]:
        parser.error(f"there is no row {unknown[0]}; choose from {', '.join(ROWS)}")

    data_folder()
    os.environ["MKL_NUM_THREADS"] = os.environ.setdefault("OMP_NUM_THREADS", str(machine.cores()))
    results = {}
    with worker("product_rate.py") as products:
        for name in options.rows or ROWS:
            arguments = name, options.backbone or ROWS[name].backbone, options.steps or ROWS[name].steps
            results[name] = summary(measure(arguments, options.rounds, products))
            print(json.dumps({name: results[name]}), flush=True)
    print(table(results))


if __name__ == "__main__":
    main()
