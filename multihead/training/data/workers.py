"""Turns a step's rows into batches, here or in worker processes, which never import Paddle themselves."""

import copy
import multiprocessing
import os
import pickle
import signal
import threading
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager
from dataclasses import replace

from multihead.core.batch import Batch, TaskBatch
from multihead.core.errors import ConfigError
from multihead.core.plugins import import_plugins, loaded_files
from multihead.core.records import Example, TaughtExample
from multihead.core.scheduler import Scheduler
from multihead.model.task import Task
from multihead.text.tokenizer import original

# By task, some examples and a seed for each.
Rows = Mapping[str, tuple[Sequence[Example], Sequence[int]]]
Tasks = Mapping[str, Scheduler[Task]]

_in_this_worker: dict[str, Scheduler[Task]] = {}


def collate(tasks: Tasks, epoch: int, micro_batches: Sequence[Rows]) -> list[Batch]:
    """Augments and tokenizes the rows of each micro-batch."""

    def task_batch(name: str, examples: Sequence[Example], seeds: Sequence[int]) -> TaskBatch:
        task = tasks[name].at(epoch)
        # A teacher's target is for the text that the teacher saw.
        varied = examples if isinstance(examples[0], TaughtExample) else task.reader.augment(examples, seeds)
        return task.collate(varied, "train", seeds)

    return [Batch.merge({name: task_batch(name, *chosen) for name, chosen in rows.items()}) for rows in micro_batches]


def collate_in_worker(epoch: int, micro_batches: Sequence[Rows]) -> list[Batch]:
    return collate(_in_this_worker, epoch, micro_batches)


def start(tasks: Tasks, count: int) -> ProcessPoolExecutor:
    try:
        sent = pickle.dumps({name: schedule.map(_without_data) for name, schedule in tasks.items()})
    except (pickle.PicklingError, AttributeError, TypeError) as error:
        raise ConfigError(
            f"num_workers needs readers and ops that can be sent to another process: {error}.\n"
            "Define each function at the top of a module, not as a lambda, or set num_workers to 0."
        ) from None
    # A forked child would inherit the thread pools' locks without their threads.
    return ProcessPoolExecutor(count, multiprocessing.get_context("spawn"), _initialize, (loaded_files(), sent))


@contextmanager
def explain_crash() -> Iterator[None]:
    try:
        yield
    except BrokenProcessPool:
        raise ConfigError(
            'A data worker died. A script that sets num_workers must keep its work under `if __name__ == "__main__":`, '
            "and a notebook must import its ops from a module. Or set num_workers to 0."
        ) from None


def _without_data(task: Task) -> Task:
    reader = copy.copy(task.reader)
    reader.source, reader.tokenizer = None, original(reader.tokenizer)  # all tasks then share one tokenizer there too
    vars(reader)["_arguments"] = reader.get_config() | {"source": None}
    return replace(task, reader=reader)


def _initialize(plugins: Sequence[str], sent: bytes) -> None:
    # A signal may reach the whole process group, and it is for the trainer to finish its step first.
    if hasattr(os, "setpgrp"):
        os.setpgrp()
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_follow_parent, daemon=True).start()
    import_plugins(plugins)
    _in_this_worker.update(pickle.loads(sent))


def _follow_parent() -> None:
    """A trainer that is killed outright cannot shut its workers down."""
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)
