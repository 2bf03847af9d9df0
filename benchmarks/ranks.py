"""Training speed on SNIPS with two heads: several processes of one thread each, against one such process."""

import argparse
import json
import os
import statistics

from harness import ROOT, alternate, data_folder, median, multihead


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backbone", default="google-bert/bert-base-uncased")
    parser.add_argument("--nproc", type=int, default=2)
    parser.add_argument("--steps", type=int, default=10)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()

    data_folder()
    os.environ["OMP_NUM_THREADS"] = "1"
    settings = f"backbone={options.backbone}", "devices=cpu", "defaults=1", f"--steps={options.steps}", "--json"
    command = multihead("benchmark", ROOT / "demo" / "snips.yaml", *settings)
    results = alternate({f"{n} ranks": [*command, f"--nproc={n}"] for n in (1, options.nproc)}, options.rounds)
    alone = median(results["1 ranks"], "examples_per_second")
    summary = {
        runs[0]["processes"]: {
            "examples_per_second": round(median(runs, "examples_per_second"), 1),
            "speedup": round(median(runs, "examples_per_second") / alone, 2),
            "peak_memory_mb": round(median(runs, "peak_memory_mb")),
            "seconds_per_step": {
                part: round(statistics.median(run["seconds_per_step"][part] for run in runs), 3)
                for part in runs[0]["seconds_per_step"]
            },
        }
        for runs in results.values()
    }
    print(json.dumps(summary, indent=1))


if __name__ == "__main__":
    main()
