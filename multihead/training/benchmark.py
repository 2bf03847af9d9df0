"""Times a trainer's steps, and its data pipeline alone."""

import sys
import time
from collections import defaultdict
from dataclasses import dataclass

from multihead.core.errors import ConfigError
from multihead.engine import devices
from multihead.training.loop import Session

WARM_STEPS = 3
# Waiting for batches for more than this share of the time makes the data the bottleneck.
_DATA_BOUND = 0.1


@dataclass(frozen=True)
class Benchmark:
    """An example that a group shares counts once. `data_wait_share` is the share of time spent waiting for a batch.

    Speeds are those of all `processes` together, and memory is that of the one that took most.
    `seconds_per_step` is by the part of a step, as the first process saw them.
    """

    examples_per_second: float
    pipeline_examples_per_second: float
    peak_memory_mb: float
    tokens_per_second: float
    data_wait_share: float
    bottleneck: str
    steps: int
    path: str
    processes: int
    device: str
    precision: str
    peak_gpu_memory_mb: float | None
    seconds_per_step: dict[str, float]


def benchmark(session: Session, steps: int) -> Benchmark:
    """Trains for `steps` steps after a warm-up, going round a plan that is shorter. Nothing is saved."""
    setup, stepper, feeder = session.setup, session.stepper, session.feeder
    if steps < 1:
        raise ConfigError(f"Cannot time {steps} steps. Ask for 1 or more.")
    order = [index % setup.plan.total_steps for index in range(WARM_STEPS + steps)]
    examples = tokens = 0
    waited = start = 0.0
    parts: defaultdict[str, float] = defaultdict(float)
    with feeder.prefetching(order) as batches:
        for turn, index in enumerate(order):
            if turn == WARM_STEPS:
                devices.synchronize()
                examples, tokens, waited, start = 0, 0, 0.0, time.perf_counter()
            asked = time.perf_counter()
            batch = next(batches)
            waited += time.perf_counter() - asked
            stepper.global_step = index
            record = stepper.step(batch)
            examples, tokens = examples + record.examples, tokens + record.tokens
            for span in record.spans if turn >= WARM_STEPS else ():
                parts[span.name] += (span.end - span.start) / steps
        devices.synchronize()
        seconds = time.perf_counter() - start
    with feeder.prefetching(order) as batches:
        for turn, _ in enumerate(batches, 1):
            if turn == WARM_STEPS:
                start = time.perf_counter()
        feeding = time.perf_counter() - start
    measured = seconds, waited, feeding, peak_memory_mb(), devices.peak_card_memory_mb()
    seconds, waited, feeding, memory, gpu_memory = map(max, zip(*setup.world.all_gather(measured), strict=True))
    return Benchmark(
        examples_per_second=examples / seconds,
        pipeline_examples_per_second=examples / feeding,
        peak_memory_mb=memory,
        tokens_per_second=tokens / seconds,
        data_wait_share=waited / seconds,
        bottleneck="data" if waited / seconds > _DATA_BOUND or feeding > seconds / 2 else "model",
        steps=steps,
        path=setup.network.backend.name,
        processes=setup.world.size,
        device=devices.kind(),
        precision=setup.network.precision.name,
        peak_gpu_memory_mb=gpu_memory or None,
        seconds_per_step=dict(parts),
    )


def peak_memory_mb() -> float:
    """This process's largest resident size, which macOS gives in bytes and Linux in kilobytes. On Windows it is 0."""
    if sys.platform == "win32":
        return 0.0
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
