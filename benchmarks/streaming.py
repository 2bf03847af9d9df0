"""The peak memory of `multihead predict` on 100,000 lines and on a million.

    python benchmarks/streaming.py [RUN]

The lines are SNIPS texts, each with its own number so that no two are alike. With no RUN, it trains an intent and
slots for one step on a random encoder of one layer, 16 wide, so that a leak cannot hide behind the weights.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from itertools import cycle, islice
from pathlib import Path
from typing import Any

from harness import ROOT, data_folder, multihead

WIDTH = 16


def tiny_run(folder: Path, texts: list[str]) -> Path:
    import numpy as np
    from safetensors.numpy import save_file

    digits = [*"0123456789", *(f"##{digit}" for digit in range(10))]
    words = sorted({word for text in texts for word in text.lower().split()} - set(digits))
    vocabulary = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *digits, *words]
    tables = {"word": len(vocabulary), "position": 128, "token_type": 2}
    shapes = {f"embeddings.{name}_embeddings.weight": (rows, WIDTH) for name, rows in tables.items()}
    dense = [f"attention.self.{name}" for name in ("query", "key", "value")]
    dense += ["attention.output.dense", "intermediate.dense", "output.dense"]
    parts = {f"encoder.layer.0.{name}": (WIDTH, WIDTH) for name in dense}
    norms = ("embeddings", "encoder.layer.0.attention.output", "encoder.layer.0.output")
    for name, shape in (parts | {f"{name}.LayerNorm": (WIDTH,) for name in norms}).items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": (WIDTH,)}
    config = {"model_type": "bert", "vocab_size": len(vocabulary), "max_position_embeddings": 128}
    config |= {"hidden_size": WIDTH, "intermediate_size": WIDTH, "num_hidden_layers": 1, "num_attention_heads": 1}

    backbone, random = folder / "backbone", np.random.default_rng(0)
    backbone.mkdir()
    (backbone / "vocab.txt").write_text("\n".join(vocabulary) + "\n", "utf-8")
    (backbone / "config.json").write_text(json.dumps(config))
    weights = {name: random.normal(0, 0.3, shape).astype(np.float32) for name, shape in shapes.items()}
    save_file(weights, backbone / "model.safetensors")
    changes = (f"backbone={backbone}", f"output={folder / 'run'}", "max_steps=1")
    subprocess.run(multihead("train", ROOT / "demo" / "snips.yaml", *changes), stdout=sys.stderr, check=True)
    return folder / "run"


def measure(run: Path, texts: list[str], count: int, folder: Path) -> dict[str, Any]:
    source = folder / "lines.txt"
    with source.open("w", encoding="utf-8") as file:
        file.writelines(f"{text} {number}\n" for number, text in enumerate(islice(cycle(texts), count)))
    start = time.perf_counter()
    with subprocess.Popen(multihead("predict", run, source), stdout=subprocess.PIPE) as process:
        answers = sum(1 for _ in process.stdout)
        _, status, usage = os.wait4(process.pid, 0)
    if status or answers != count:
        sys.exit(f"predict ended with the status {status}, after {answers:,} answers to {count:,} lines.")
    return {"lines": count, "peak_memory_mb": usage.ru_maxrss / 1024, "seconds": time.perf_counter() - start}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("run", type=Path, nargs="?", help="a run or an export")
    parser.add_argument("--lines", type=int, default=1_000_000, help="the larger file's; the smaller has a tenth")
    options = parser.parse_args()
    texts = (data_folder() / "snips" / "train" / "seq.in").read_text("utf-8").splitlines()
    with tempfile.TemporaryDirectory() as scratch:
        run = options.run or tiny_run(Path(scratch), texts)
        small, large = (measure(run, texts, count, Path(scratch)) for count in (options.lines // 10, options.lines))
    print(json.dumps({"small": small, "large": large, "ratio": large["peak_memory_mb"] / small["peak_memory_mb"]}))


if __name__ == "__main__":
    main()
