"""What a finished model costs to serve."""

import math
import time
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from multihead.core.errors import MultiheadWarning
from multihead.core.saved import MANIFEST, MODEL, WEIGHTS, read_versioned
from multihead.inference.predictor import Predictor
from multihead.model.manifest import rebuild_tasks
from multihead.model.network import Network
from multihead.model.store import read_network
from multihead.model.task import Task
from multihead.text.tokenizer import Tokenizer

_ROUNDS = 3


@dataclass(frozen=True)
class Serving:
    """`answer_ms` is the time for each of the comparison's inputs, in batches."""

    parameters: int
    megabytes: float
    answer_ms: float


def open_model(run: Path, *, fused: bool) -> tuple[Network, dict[str, Task]]:
    folder = run / MODEL
    manifest, tokenizer = read_versioned(folder / MANIFEST), Tokenizer.from_folder(folder)
    tasks = rebuild_tasks(manifest, tokenizer)
    return read_network(folder, manifest, tokenizer, tasks, fused=fused), tasks


def serving(run: Path, names: Sequence[str], inputs: Sequence[Mapping[str, Any]], *, fused: bool) -> Serving:
    """Each of these tasks answers every input that it can use. The fastest round counts, after one to warm up."""
    network, tasks = open_model(run, fused=fused)
    readers = [tasks[name].reader for name in names]
    usable = [one for one in inputs if any(reader.take(reader.prepare(one)) is not None for reader in readers)]
    predictor, times = Predictor(network, {name: tasks[name] for name in names}), []
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", MultiheadWarning)  # no one sees these answers, so it matters not what is cut
        for _ in range(1 + _ROUNDS):
            began = time.perf_counter()
            predictor.predict(usable)
            times.append(time.perf_counter() - began)
    parameters = sum(math.prod(weight.shape) for weight in network.weights().values())
    return Serving(parameters, (run / MODEL / WEIGHTS).stat().st_size / 1e6, 1000 * min(times[1:]) / len(inputs))
