"""Fills a folder with `model.onnx`, `model.json` and the tokenizer, and checks the graph against the Paddle model."""

import json
import math
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, replace
from pathlib import Path

import onnx

from multihead import __version__
from multihead.core.batch import Tokens
from multihead.core.errors import ConfigError
from multihead.core.records import Example
from multihead.core.registry import BACKBONES
from multihead.core.saved import GRAPH, MANIFEST
from multihead.core.spec import TOKEN_SPECS, WINDOW_OFFSETS, WindowRule, reader_inputs
from multihead.decoding.graphs import AnswerGraph
from multihead.exporting.answers import add_answers
from multihead.exporting.converting import convert
from multihead.exporting.editing import name_axes, tidy
from multihead.exporting.gating import gate
from multihead.exporting.probes import Probes
from multihead.exporting.quantizing import quantize
from multihead.exporting.tracing import trace
from multihead.heads.base import Head, is_stock
from multihead.inference.onnx_graph import STATES, HeadPorts, port
from multihead.inference.onnx_runtime import OnnxRuntime
from multihead.model.manifest import write_manifest
from multihead.model.network import Network
from multihead.model.task import Task

_MOST_BYTES = 2**31 - 2**22
_PROBE_BYTES = 2**16


def write_onnx(
    folder: Path,
    network: Network,
    tasks: Mapping[str, Task],
    data: Callable[[Task], Sequence[Example]],
    *,
    int8: bool,
    answers: bool,
    samples: Sequence[Tokens] = (),
) -> tuple[OnnxRuntime, float]:
    """Returns the written model's runtime, and the largest difference from the network before any quantizing.

    `data` gives a task's own examples, which serve if its reader cannot take made-up inputs. `samples` of
    real texts set the scales of int8.
    """
    backbone, depth_read = network.backbone, network.unread_layers.start - 1
    network = Network(backbone, {name: network.heads[name] for name in tasks}, network.backend)
    if (size := 4 * sum(math.prod(weight.shape) for weight in network.weights().values())) > _MOST_BYTES:
        raise ConfigError(f"The model takes {size / 2**30:.1f} GiB, but an ONNX file holds 2. Use the run as it is.")
    fields = {name: _fields(network.heads[name], task) for name, task in tasks.items()}
    probes = Probes(network, tasks, fields, data)
    ports = {name: replace(own, windows=_window_rule(network.heads[name], own)) for name, own in probes.ports.items()}
    depths = {"depth": backbone.info.depth, "depth_read": depth_read}
    graphs = {name: graph for name in tasks if answers and (graph := _answer_graph(network.heads[name], tasks[name]))}
    described = {"int8": int8, **depths, "tasks": {name: asdict(p) for name, p in ports.items()}}
    described["answers"] = {name: {"outputs": list(graph.outputs), **graph.facts} for name, graph in graphs.items()}
    with _scratch(folder) as scratch:
        stem = scratch / "traced"
        model = convert(stem, *trace(network, ports, stem))
    model.producer_name, model.producer_version = "multihead", __version__
    tidy(model.graph)
    name_axes(model.graph, ports)

    def saved() -> OnnxRuntime:
        gated = onnx.ModelProto()
        gated.CopyFrom(model)
        groups = [*([port(task, key) for key in head.scores] for task, head in ports.items()), [STATES]]
        gate(gated, groups, [index for index, head in enumerate(ports.values()) if not head.divisible])
        add_answers(gated.graph, graphs)
        (folder / GRAPH).write_bytes(gated.SerializeToString())
        return OnnxRuntime(folder / GRAPH, described)

    runtime = saved()
    difference = probes.check(runtime)
    if int8:
        encoders = [part for part in network.parts().values() if not isinstance(part, Head)]
        names = {weight.name for part in encoders for weight in part.parameters()}
        quantize(model, names, [*samples, *probes.tokens] if samples else ())
        runtime = saved()
        probes.check(runtime, math.inf)

    backbone.tokenizer.save(folder, max_len=max(task.reader.max_len for task in tasks.values()))
    # With no weights to rebuild, the export needs no plugin for its backbone or its heads.
    write_manifest(folder, {"type": BACKBONES.name_of(type(backbone)), "config": backbone.config}, tasks, [])
    add_to_manifest(folder, onnx=described)
    return runtime, difference


def add_to_manifest(folder: Path, **entries: object) -> None:
    manifest = json.loads((folder / MANIFEST).read_bytes()) | entries
    (folder / MANIFEST).write_text(json.dumps(manifest, indent=1) + "\n", encoding="utf-8")


def _answer_graph(head: Head, task: Task) -> AnswerGraph | None:
    """A decoder's `_answer_graph` restates its own `decode`, so a subclass does not inherit it."""
    restate = vars(type(task.decoder)).get("_answer_graph")
    return restate(task.decoder) if restate and is_stock(head, "forward") else None


@contextmanager
def _scratch(parent: Path) -> Iterator[Path]:
    """A folder for Paddle and paddle2onnx, whose C++ cuts a file short without a word when the disk is full.

    Such a file cannot grow either. So trying that brings the true cause to light, in place of what followed from it.
    """
    with tempfile.TemporaryDirectory(dir=parent) as name:
        try:
            yield Path(name)
        finally:
            for path in (*filter(Path.is_file, Path(name).rglob("*")), Path(name, "probe")):
                with path.open("ab") as file:
                    file.write(bytes(_PROBE_BYTES))


def _fields(head: Head, task: Task) -> list[str]:
    """The reader's arrays that the head needs to predict, besides the tokens."""
    specs = reader_inputs(head, task.reader.outputs_attr)
    return [key for key, spec in specs.items() if not spec.target and key not in TOKEN_SPECS]


def _window_rule(head: Head, ports: HeadPorts) -> WindowRule | None:
    return head._window_rule if list(ports.fields) == [WINDOW_OFFSETS] and is_stock(head, "forward") else None
