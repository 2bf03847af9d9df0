"""Edits that leave a graph's results as they are."""

from collections.abc import Iterable, Mapping
from typing import Any

import onnx
from onnx import numpy_helper

from multihead.inference.onnx_graph import STATES, TOKEN_INPUTS, HeadPorts, port

_NEUTRAL = {"Add": 0, "Mul": 1}
_SMALL = 1024


def reads(node: onnx.NodeProto) -> list[str]:
    """The values that a node uses, in its branches too."""
    inner = (name for attribute in node.attribute for child in attribute.g.node for name in reads(child))
    return [name for name in (*node.input, *inner) if name]


def rename(graph: onnx.GraphProto, names: Mapping[str, str]) -> None:
    for value in (*graph.input, *graph.output, *graph.value_info):
        value.name = names.get(value.name, value.name)
    for node in graph.node:
        node.output[:] = [names.get(name, name) for name in node.output]
        _redirect(node, names)


def set_nodes(graph: onnx.GraphProto, nodes: Iterable[onnx.NodeProto]) -> None:
    """Keeps those of the nodes, and of the graph's weights, that an output depends on."""
    needed, kept = {value.name for value in graph.output}, []
    for node in reversed(list(nodes)):
        if not needed.isdisjoint(node.output):
            kept.append(node)
            needed.update(reads(node))
    del graph.node[:]
    graph.node.extend(reversed(kept))
    for index in reversed(range(len(graph.initializer))):
        if graph.initializer[index].name not in needed:
            del graph.initializer[index]


def tidy(graph: onnx.GraphProto) -> None:
    """Makes constants weights, and drops copies, repeats and idle arithmetic, which keep a runtime from fusing ops."""
    outputs = {value.name for value in graph.output}
    same: dict[str, str] = {}
    known: dict[Any, list[str]] = {}
    scalars: dict[str, float] = {}
    nodes = []
    for node in graph.node:
        _redirect(node, same)
        value = node.attribute[0].t if node.op_type == "Constant" and node.attribute[0].name == "value" else None
        if value is not None:
            value.name = ""
        small = value is None or value.ByteSize() <= _SMALL
        settings = [attribute.SerializeToString() for attribute in node.attribute] if small else node.output
        key = node.op_type, len(node.output), *node.input, *settings
        idle = node.op_type in _NEUTRAL and scalars.get(node.input[1]) == _NEUTRAL[node.op_type]
        if not outputs.isdisjoint(node.output) or node.op_type.startswith("Random"):
            nodes.append(node)
        elif node.op_type == "Identity" or idle:
            same[node.output[0]] = node.input[0]
        elif key in known:
            same |= zip(node.output, known[key], strict=True)
        elif value is not None:
            known[key], value.name = list(node.output), node.output[0]
            graph.initializer.append(value)
            scalars |= {} if value.dims else {value.name: numpy_helper.to_array(value).item()}
        else:
            known[key] = list(node.output)
            nodes.append(node)
    set_nodes(graph, nodes)


def name_axes(graph: onnx.GraphProto, ports: Mapping[str, HeadPorts]) -> None:
    leading = {"tokens": ("batch", "length"), "sequences": ("batch",)}
    axes = dict.fromkeys((*TOKEN_INPUTS, STATES), leading["tokens"])
    for task, head in ports.items():
        axes |= {port(task, key): leading.get(form, ()) for key, form in head.scores.items()}
    for value in (*graph.input, *graph.output):
        names = dict(enumerate(axes.get(value.name, ())))
        for axis, dimension in enumerate(value.type.tensor_type.shape.dim):
            if dimension.dim_value <= 0:
                dimension.dim_param = names.get(axis, f"{value.name}:{axis}")


def _redirect(node: onnx.NodeProto, names: Mapping[str, str]) -> None:
    node.input[:] = [names.get(name, name) for name in node.input]
    for attribute in node.attribute:
        if attribute.HasField("g"):
            rename(attribute.g, names)
