"""Training speed and peak memory on SNIPS with two heads, beside transformers and PyTorch."""

import argparse
import json
import sys

from harness import MINILM, ROOT, alternate, data_folder, median, multihead


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backbone", default=MINILM)
    parser.add_argument("--steps", type=int, default=30)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--grouped", action="store_true", help="also time the peer on length-grouped batches")
    options = parser.parse_args()

    steps, config = f"--steps={options.steps}", ROOT / "demo" / "snips.yaml"
    peer = [sys.executable, str(ROOT / "benchmarks" / "peer_training.py"), str(data_folder() / "snips" / "train")]
    peer += [steps, f"--backbone={options.backbone}"]
    sides = {"multihead": multihead("benchmark", config, f"backbone={options.backbone}", steps, "--json"), "peer": peer}
    results = alternate(sides | ({"peer, grouped": [*peer, "--grouped"]} if options.grouped else {}), options.rounds)
    ours = median(results["multihead"], "examples_per_second")
    summary = {
        name: {
            "examples_per_second": round(median(runs, "examples_per_second"), 1),
            "peak_memory_mb": round(median(runs, "peak_memory_mb")),
            "multihead_is_faster_by": round(ours / median(runs, "examples_per_second"), 2),
        }
        for name, runs in results.items()
    }
    print(json.dumps(summary, indent=1))


if __name__ == "__main__":
    main()
