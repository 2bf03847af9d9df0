"""Computes an exported model's scores in onnxruntime."""

import os
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np

from multihead.core.batch import Batch, TaskBatch, Tokens
from multihead.core.errors import ConfigError, MultiheadError, missing_extra
from multihead.core.machine import thread_count
from multihead.core.saved import DamagedError, checksum
from multihead.core.spec import WINDOW_OFFSETS, WindowRule
from multihead.inference.onnx_graph import STATES, WANTED, HeadPorts, padded, port
from multihead.model.manifest import rebuilding

# Attention pads a pass to its longest sequence. So many pairs of places at a time, and so many tokens for each thread,
# stay near the processor's cache.
_PAIRS, _TOKENS = 1 << 16, 400
_NO_TELEMETRY = "ORT_DISABLE_TELEMETRY"
_starting = threading.Lock()


class OnnxRuntime:
    """`described` is the `onnx` entry of the model's manifest."""

    def __init__(self, file: Path, described: Mapping[str, Any], threads: int | None = None) -> None:
        with rebuilding(file.parent, {}):
            self._ports = {name: HeadPorts(**entry) for name, entry in described["tasks"].items()}
            self._depth = described["depth"]
            self.unread_layers = range(described.get("depth_read", self._depth) + 1, self._depth + 1)
        self.threads = threads or thread_count()
        self._file, self._described, self._stamp = file, described, _stamp(file)
        self._session = _open(file, self.threads)
        self._by_threads, self._opening = dict[int, OnnxRuntime | None](), threading.Lock()
        self._gated = any(given.name == WANTED for given in self._session.get_overridable_initializers())
        self._unused = {given.name: _empty(given) for given in self._session.get_inputs()}
        promised = {STATES, *(port(task, key) for task, ports in self._ports.items() for key in ports.scores)}
        promised |= {port(task, key) for task, own in described.get("answers", {}).items() for key in own["outputs"]}
        if promised != {output.name for output in self._session.get_outputs()}:
            raise DamagedError(f"{file} has other tasks than the model.json beside it. Export the model again.")

    @property
    def size(self) -> int:
        return self._file.stat().st_size

    def fingerprint(self) -> str:
        return checksum(self._file)

    def scores(self, batch: Batch, threads: int | None = None) -> dict[str, dict[str, np.ndarray]]:
        if threads:
            return self._on_threads(threads).scores(batch)
        rigid = [name for name in batch.tasks if not self._ports[name].divisible]
        if not rigid:
            return self._picked(batch)
        if not batch.is_large and all(pick is None for pick in batch.picks.values()):
            return self._run(batch.tokens, list(batch.tasks), batch)
        # A reader's fields count places among its own tokens, so its head cannot take part in a wider pass.
        found = {name: self._alone(name, batch) for name in rigid}
        others = {name: task for name, task in batch.tasks.items() if name not in found}
        return found | (self._picked(Batch.merge(others)) if others else {})

    def states(self, tokens: Tokens, layer: int) -> np.ndarray:
        if layer not in (-1, self._depth):
            raise ConfigError(f"An export has only the last layer, -1. For layer {layer}, load the run itself.")
        parts, _, places = _in_passes(tokens, self.threads)
        feeds = [self._feed(part, [False] * len(self._ports) + [True]) for part in parts]
        return _joined([self._session.run([STATES], feed)[0][feed["attention_mask"] > 0] for feed in feeds], places)

    def _on_threads(self, threads: int) -> "OnnxRuntime":
        """A session's threads are fixed, so this opens another, unless a new export has taken the file's place."""
        with self._opening:
            if threads not in self._by_threads:
                self._by_threads[threads] = None
                with suppress(DamagedError):
                    other = OnnxRuntime(self._file, self._described, threads)
                    self._by_threads[threads] = other if _stamp(self._file) == self._stamp else None
            return self._by_threads[threads] or self

    def _alone(self, name: str, batch: Batch) -> dict[str, np.ndarray]:
        """The windows of a large batch go through the graph as documents of their own, and are combined here."""
        task, rule = batch.tasks[name], self._ports[name].windows
        if rule is None or not batch.is_large:
            return self._run(task.tokens, [name], batch)[name]
        parts, order, _ = _in_passes(task.tokens, self.threads)
        singles = (TaskBatch([], part, {WINDOW_OFFSETS: np.arange(len(part.offsets))}) for part in parts)
        passes = [self._run(own.tokens, [name], Batch.merge({name: own}))[name] for own in singles]
        offsets = task.fields[WINDOW_OFFSETS]
        return {key: _combined(_joined([found[key] for found in passes], order), offsets, rule) for key in passes[0]}

    def _picked(self, batch: Batch) -> dict[str, dict[str, np.ndarray]]:
        """Every head scores all the pass's sequences, and each task then takes its own."""
        parts, sequences, tokens = _in_passes(batch.tokens, self.threads)
        passes = [self._run(part, list(batch.tasks), batch) for part in parts]
        found: dict[str, dict[str, np.ndarray]] = {name: {} for name in batch.tasks}
        for name, pick in batch.picks.items():
            rows = {"tokens": tokens, "sequences": sequences}
            if pick is not None:
                picked = np.searchsorted(batch.tokens.offsets, pick[batch.tasks[name].tokens.offsets[:-1]])
                rows = {"tokens": _through(tokens, pick), "sequences": _through(sequences, picked)}
            for key, form in self._ports[name].scores.items():
                arrays = [scores[name][key] for scores in passes]
                found[name][key] = arrays[0] if form == "constant" else _joined(arrays, rows[form])
        return found

    def _run(self, tokens: Tokens, names: Sequence[str], batch: Batch) -> dict[str, dict[str, np.ndarray]]:
        feed = self._feed(tokens, [*(name in names for name in self._ports), False])
        feed |= {port(name, key): batch.tasks[name].fields[key] for name in names for key in self._ports[name].fields}
        forms = {name: self._ports[name].scores for name in names}
        arrays = iter(self._session.run([port(name, key) for name in names for key in forms[name]], feed))
        real = feed["attention_mask"] > 0
        return {
            name: {key: next(arrays)[real] if form == "tokens" else next(arrays) for key, form in forms[name].items()}
            for name in names
        }

    def _feed(self, tokens: Tokens, wanted: list[bool]) -> dict[str, np.ndarray]:
        return self._unused | padded(tokens) | ({WANTED: np.array(wanted)} if self._gated else {})


@contextmanager
def _without_telemetry() -> Iterator[None]:
    """onnxruntime reports to its maker, unless it is told not to as it starts. The user's own setting stands."""
    with _starting:
        unset = _NO_TELEMETRY not in os.environ
        os.environ.setdefault(_NO_TELEMETRY, "1")
        try:
            yield
        finally:
            if unset:
                del os.environ[_NO_TELEMETRY]


@_without_telemetry()
def open_session(graph: str | bytes, threads: int) -> Any:
    """`graph` is a file's path, or its content."""
    try:
        import onnxruntime
    except ImportError:
        raise missing_extra("Predicting from an export", "onnxruntime", "onnx") from None
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 4  # its errors are raised too
    # A plan of memory is made and kept for each shape of input, and here shapes seldom repeat.
    options.enable_mem_pattern = False
    # Its fused op takes longer than the sum and the GELU apart.
    choices = {"enable_fallback": False, "disabled_optimizers": ["BiasGeluFusion"]}
    return onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"], **choices)


def _open(file: Path, threads: int) -> Any:
    try:
        return open_session(str(file), threads)
    except MultiheadError:
        raise
    except Exception as error:  # onnxruntime's errors have no base of their own
        raise DamagedError(f"{file} is missing or damaged ({error!s:.300}). Export the model again.") from None


def _stamp(file: Path) -> tuple[int, int] | None:
    return (file.stat().st_ino, file.stat().st_mtime_ns) if file.is_file() else None


def _empty(given: Any) -> np.ndarray:
    """Stands in for the input of a head that is skipped."""
    kind = given.type.removeprefix("tensor(").removesuffix(")")
    return np.zeros([axis if isinstance(axis, int) else 0 for axis in given.shape], {"float": "f4"}.get(kind, kind))


def _in_passes(tokens: Tokens, threads: int) -> tuple[list[Tokens], np.ndarray | None, np.ndarray | None]:
    """Passes of like length, and where each sequence and each token is among theirs: None if nothing has moved."""
    lengths = tokens.lengths
    if len(lengths) <= _rows_in_a_pass(lengths.max(), threads):
        return [tokens], None, None
    order, sequences = np.argsort(-lengths, kind="stable"), tokens.sequences()
    parts = [Tokens.pack([sequences[index] for index in order[run]]) for run in _runs(lengths[order], threads)]
    ranks = np.argsort(order)
    starts = (np.cumsum(lengths[order]) - lengths[order])[ranks]
    return parts, ranks, np.arange(tokens.offsets[-1]) + np.repeat(starts - tokens.offsets[:-1], lengths)


def _rows_in_a_pass(longest: int, threads: int) -> int:
    return max(1, min(_PAIRS // longest**2, _TOKENS * threads // longest))


def _runs(falling: np.ndarray, threads: int) -> Iterator[slice]:
    start = 0
    while start < len(falling):
        count = _rows_in_a_pass(int(falling[start]), threads)
        yield slice(start, start + count)
        start += count


def _combined(scores: np.ndarray, offsets: np.ndarray, rule: WindowRule) -> np.ndarray:
    """One row for each document, out of one for each window."""
    if rule == "midrange":
        other = np.minimum.reduceat(scores, offsets[:-1])
    else:
        other = np.add.reduceat(scores, offsets[:-1], dtype=np.float64) / np.diff(offsets)[:, None]
    return ((np.maximum.reduceat(scores, offsets[:-1]) + other) / 2).astype(scores.dtype)


def _through(places: np.ndarray | None, chosen: np.ndarray) -> np.ndarray:
    return chosen if places is None else places[chosen]


def _joined(arrays: Sequence[np.ndarray], rows: np.ndarray | None) -> np.ndarray:
    whole = arrays[0] if len(arrays) == 1 else np.concatenate(arrays)
    return whole if rows is None else whole[rows]
