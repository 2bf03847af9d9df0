"""Lets a caller skip the costly parts that only some outputs need. A runtime otherwise runs all of a graph."""

import math
from collections.abc import Collection, Sequence

import numpy as np
import onnx
from onnx import helper, numpy_helper

from multihead.exporting.editing import reads, rename, set_nodes
from multihead.inference.onnx_graph import WANTED

# A part with fewer weights than either is not worth a branch, which not every runtime can take.
_LEAST_SHARE, _LEAST_WEIGHTS = 0.02, 50_000

Users = frozenset[int]


def gate(model: onnx.ModelProto, groups: Sequence[Collection[str]], always: Collection[int]) -> bool:
    """Adds the optional input `wanted`, with a flag for each group of outputs, if any part is worth skipping.

    What only the groups in `always` need is skipped whatever it costs. The outputs of a skipped part are empty.
    """
    graph = model.graph
    parts = _parts(graph, groups)
    sizes = {weight.name: math.prod(weight.dims) for weight in graph.initializer}
    costs = {users: sum(map(_cost, nodes, [sizes] * len(nodes))) for users, nodes in parts.items()}
    least = max(_LEAST_WEIGHTS, _LEAST_SHARE * sum(costs.values()))
    costly = {users for users in parts if len(users) < len(groups) and (costs[users] >= least or users <= {*always})}
    if not costly:
        return False
    inferred = onnx.shape_inference.infer_shapes(model).graph
    types = {value.name: value.type for value in (*inferred.value_info, *graph.output)}
    nodes: list[onnx.NodeProto] = []
    skippable: set[str] = set()
    for users, part in parts.items():
        if users in costly or any(name in skippable for node in part for name in reads(node)):
            outside = {name for other in parts if other != users for node in parts[other] for name in reads(node)}
            outside |= {value.name for value in graph.output}
            given = {name: types[name] for node in part for name in node.output if name in outside}
            part = _branch(graph, part, given, users)
            skippable |= given.keys()
        nodes += part
    graph.input.append(helper.make_tensor_value_info(WANTED, onnx.TensorProto.BOOL, [len(groups)]))
    graph.initializer.append(numpy_helper.from_array(np.ones(len(groups), bool), WANTED))
    set_nodes(graph, nodes)
    return True


def _parts(graph: onnx.GraphProto, groups: Sequence[Collection[str]]) -> dict[Users, list[onnx.NodeProto]]:
    """The nodes by the groups that need them. Those that more need come first, which is an order that can run."""
    needed: dict[str, Users] = {name: frozenset([index]) for index, names in enumerate(groups) for name in names}
    parts: dict[Users, list[onnx.NodeProto]] = {}
    for node in reversed(graph.node):
        users = frozenset(index for name in node.output for index in needed.get(name, ()))
        needed |= {name: needed.get(name, users) | users for name in reads(node)}
        parts.setdefault(users, []).append(node)
    return {users: parts[users][::-1] for users in sorted(parts, key=len, reverse=True)}


def _cost(node: onnx.NodeProto, sizes: dict[str, int]) -> int:
    """Work per token goes with the size of the weights, unless rows are only looked up in them."""
    return 0 if node.op_type in ("Gather", "Identity") else sum(sizes.get(name, 0) for name in reads(node))


def _branch(
    graph: onnx.GraphProto, nodes: Sequence[onnx.NodeProto], given: dict[str, onnx.TypeProto], users: Users
) -> list[onnx.NodeProto]:
    stem = f"{WANTED}:{'-'.join(map(str, sorted(users)))}"
    graph.initializer.append(numpy_helper.from_array(np.array(sorted(users), np.int64), f"{stem}:places"))
    return [
        helper.make_node("Gather", [WANTED, f"{stem}:places"], [f"{stem}:flags"]),
        helper.make_node("Cast", [f"{stem}:flags"], [f"{stem}:counts"], to=onnx.TensorProto.INT32),
        helper.make_node("ReduceSum", [f"{stem}:counts"], [f"{stem}:count"], keepdims=0),
        helper.make_node("Cast", [f"{stem}:count"], [stem], to=onnx.TensorProto.BOOL),
        optional(nodes, given, stem),
    ]


def optional(nodes: Sequence[onnx.NodeProto], given: dict[str, onnx.TypeProto], condition: str) -> onnx.NodeProto:
    """One node that runs these if the condition holds, and else leaves what they give empty."""
    values = [helper.make_value_info(name, kind) for name, kind in given.items()]
    run = helper.make_graph(nodes, f"{condition}:run", [], values)
    rename(run, {name: f"{name}:run" for name in given})
    empties = [helper.make_node("Constant", [], [name], value=_empty(kind)) for name, kind in given.items()]
    skip = helper.make_graph(empties, f"{condition}:skip", [], values)
    rename(skip, {name: f"{name}:skip" for name in given})
    return helper.make_node("If", [condition], list(given), then_branch=run, else_branch=skip)


def _empty(kind: onnx.TypeProto) -> onnx.TensorProto:
    """Zeros, with no room along the axes that vary."""
    tensor = kind.tensor_type
    shape = [max(axis.dim_value, 0) for axis in tensor.shape.dim] if tensor.HasField("shape") else [0]
    return numpy_helper.from_array(np.zeros(shape, helper.tensor_dtype_to_np_dtype(tensor.elem_type)))
