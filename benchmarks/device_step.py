"""Counts what a training step asks of a card: ops, reads and uploads. Without a card it uses the tests' simulated one.

The counts do not depend on a model's width, so the encoders are narrow, with random weights.
"""

import argparse
import json
import os
import sys
import tempfile
import warnings
from pathlib import Path

from harness import ROOT


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--precision", default="bf16", choices=["fp32", "bf16", "fp16"])
    parser.add_argument("--layers", type=int, default=12)
    options = parser.parse_args()

    sys.path.insert(0, str(ROOT))
    from tests.gpu import simulated

    if not simulated.paddle_has_cards():
        os.environ.update(simulated.environment())
    import multihead as mh
    from multihead.config.file import ConfigFile
    from tests.gpu.parts import classifier_step, count_step, write_every_kind
    from tests.micro import fitted_trainer, write_backbone

    with tempfile.TemporaryDirectory() as name, warnings.catch_warnings(action="ignore"):
        folder = Path(name)
        backbone = write_backbone(folder / "backbone", depth=options.layers)
        for fused in (True, False):
            counts = classifier_step(mh.backbones.load(backbone), precision=options.precision, fused=fused)
            print(json.dumps({"model": "classifier", "fused": fused, **counts}))
        settings = {"precision": options.precision, "defaults": 1, "progress": False}
        trainer = fitted_trainer(ConfigFile(write_every_kind(folder, backbone), settings))
        _, *steps = (count_step(trainer) for _ in range(trainer.plan.total_steps))
        most = {key: max(counts[key] for counts in steps) for key in ("reads", "uploads")}
        print(json.dumps({"model": "every kind of task", "steps": len(steps), **most}))


if __name__ == "__main__":
    main()
