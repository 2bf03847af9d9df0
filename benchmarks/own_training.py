"""multihead's side of training.py: the steps of a config under demo/, with their batches built on the clock."""

import itertools
import time
from collections.abc import Iterator
from typing import Any

import numpy as np
from harness import ROOT, data_folder, take_turns
from training_rows import ROWS, WARM_STEPS, Row, side_parser

from multihead.config.file import ConfigFile
from multihead.training.from_config import start_config


def useful_flops(backbone: Any, lengths: np.ndarray, first_only: bool) -> float:
    """Those of the layers' products, forward and backward, without padding and without what is computed twice."""
    flops, width = 0.0, backbone.info.width
    for number in range(1, backbone.info.depth + 1):
        layer = backbone.layer_at(number)
        queries = np.ones_like(lengths) if first_only and number == backbone.info.depth else lengths
        for_each_query = 2 * width * width + int(layer.up.weight.size) + int(layer.down.weight.size)
        flops += 6.0 * (2 * width * width * lengths + (for_each_query + 2 * width * lengths) * queries).sum()
    return flops


def turns(row: Row, backbone: str, steps: int) -> Iterator[dict[str, float]]:
    data_folder()
    settings = {"backbone": backbone, "batch_size": row.batch_size, "devices": "cpu", "defaults": 1}
    session = start_config(ConfigFile(ROOT / "demo" / f"{row.data}.yaml", settings))
    with session.feeder.prefetching(range(session.setup.plan.total_steps)) as batches:
        for count in itertools.chain([WARM_STEPS], itertools.repeat(steps)):
            offsets, start = [], time.perf_counter()
            for batch in itertools.islice(batches, count):
                session.stepper.step(batch)
                offsets += [part.batch.tokens.offsets for part in batch.micro_batches]
            seconds, lengths = time.perf_counter() - start, np.concatenate([np.diff(bounds) for bounds in offsets])
            flops = useful_flops(session.setup.network.backbone, lengths, row.first_only)
            yield {"seconds": seconds, "sequences": len(lengths), "tokens": int(lengths.sum()), "flops": flops}


if __name__ == "__main__":
    options = side_parser(__doc__).parse_args()
    take_turns(turns(ROWS[options.row], options.backbone, options.steps))
