"""Stores the encoder's matrices in 8 bits, and has its products computed in integers.

onnxruntime's own quantizer gives a whole batch one scale, so that an answer changes with its batch mates. Here each
token has its own, in standard ops. The heads stay as they are.
"""

from collections.abc import Collection

import numpy as np
import onnx
from onnx import helper, numpy_helper

from multihead.exporting.editing import set_nodes

# Processors without VNNI add two products in 16 bits, which the full range of the weights would overflow.
_MATRIX_STEPS, _STEPS = 63, 127
_LEAST_TABLE_ROWS = 1024
_FLOAT = onnx.TensorProto.FLOAT


def quantize(graph: onnx.GraphProto, names: Collection[str]) -> None:
    """`names` are the weights that may be changed."""
    weights = {weight.name: weight for weight in graph.initializer if weight.name in names and len(weight.dims) == 2}
    added: dict[str, np.ndarray | np.generic] = {
        "int8:step": np.float32(1 / _STEPS),
        "int8:flat": np.array([-1]),
        "int8:zero": np.uint8(128),
        "int8:floor": np.float32(1e-20),
    }
    nodes: list[onnx.NodeProto] = []
    tables = []
    for node in graph.node:
        if node.op_type == "MatMul" and (name := node.input[1]) in weights:
            if f"{name}:int8" not in added:
                whole, scales = _rounded(numpy_helper.to_array(weights[name]), 0, _MATRIX_STEPS)
                added |= {
                    f"{name}:int8": whole,
                    f"{name}:scales": scales[0],
                    f"{name}:zeros": np.zeros(whole.shape[1], np.int8),
                }
            nodes += _product(node.input[0], name, node.output[0])
        elif _looks_up(node) and (name := node.input[0]) in weights and weights[name].dims[0] >= _LEAST_TABLE_ROWS:
            if name not in tables:
                whole, scales = _rounded(numpy_helper.to_array(weights[name]), 1, _STEPS)
                added |= {f"{name}:rows": whole, f"{name}:row_scales": scales}
                tables.append(name)
            nodes += _lookup(name, node.input[1], node.output[0])
        else:
            nodes.append(node)
    for name in tables:
        # A head that is tied to the table gets it back in floats as the model loads.
        graph.initializer.remove(weights[name])
        nodes[:0] = _scaled(f"{name}:rows", f"{name}:row_scales", name)
    graph.initializer.extend(numpy_helper.from_array(np.asarray(array), name) for name, array in added.items())
    set_nodes(graph, nodes)


def _rounded(weight: np.ndarray, axis: int, steps: int) -> tuple[np.ndarray, np.ndarray]:
    scales = np.maximum(np.abs(weight).max(axis, keepdims=True), np.float32(1e-20)) / np.float32(steps)
    return np.round(weight / scales).astype(np.int8), scales


def _looks_up(node: onnx.NodeProto) -> bool:
    return node.op_type == "Gather" and not any(attribute.i for attribute in node.attribute)


def _product(x: str, weight: str, out: str) -> list[onnx.NodeProto]:
    """A runtime makes one integer product of a `MatMul` and the two `DequantizeLinear` before it."""
    matrix = [f"{weight}:int8", f"{weight}:scales", f"{weight}:zeros"]
    return [
        helper.make_node("Abs", [x], [f"{out}:sizes"]),
        helper.make_node("ReduceMax", [f"{out}:sizes"], [f"{out}:largest"], axes=[-1]),
        helper.make_node("Max", [f"{out}:largest", "int8:floor"], [f"{out}:peak"]),
        *_to_bytes(x, f"{out}:peak", f"{out}:bytes"),
        helper.make_node("DequantizeLinear", [f"{out}:bytes", "int8:step", "int8:zero"], [f"{out}:unit"]),
        helper.make_node("DequantizeLinear", matrix, [f"{out}:matrix"], axis=1),
        helper.make_node("MatMul", [f"{out}:unit", f"{out}:matrix"], [f"{out}:per_unit"]),
        helper.make_node("Mul", [f"{out}:per_unit", f"{out}:peak"], [out]),
    ]


def _to_bytes(x: str, peak: str, out: str) -> list[onnx.NodeProto]:
    """Divides each token by its peak and rounds it, in one pass. That takes a matrix, with a zero for each row."""
    return [
        helper.make_node("Reshape", [peak, "int8:flat"], [f"{out}:peaks"]),
        helper.make_node("Mul", [f"{out}:peaks", "int8:step"], [f"{out}:steps"]),
        helper.make_node("Shape", [f"{out}:steps"], [f"{out}:count"]),
        helper.make_node("Expand", ["int8:zero", f"{out}:count"], [f"{out}:zeros"]),
        helper.make_node("Flatten", [x], [f"{out}:floats"], axis=-1),
        helper.make_node("QuantizeLinear", [f"{out}:floats", f"{out}:steps", f"{out}:zeros"], [f"{out}:rows"], axis=0),
        helper.make_node("Shape", [x], [f"{out}:shape"]),
        helper.make_node("Reshape", [f"{out}:rows", f"{out}:shape"], [out]),
    ]


def _lookup(table: str, ids: str, out: str) -> list[onnx.NodeProto]:
    return [
        helper.make_node("Gather", [f"{table}:rows", ids], [f"{out}:bytes"]),
        helper.make_node("Gather", [f"{table}:row_scales", ids], [f"{out}:scales"]),
        *_scaled(f"{out}:bytes", f"{out}:scales", out),
    ]


def _scaled(whole: str, scales: str, out: str) -> list[onnx.NodeProto]:
    return [
        helper.make_node("Cast", [whole], [f"{out}:floats"], to=_FLOAT),
        helper.make_node("Mul", [f"{out}:floats", scales], [out]),
    ]
