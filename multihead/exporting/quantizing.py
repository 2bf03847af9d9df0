"""Stores the encoder's matrices in 8 bits, and has its products computed in integers.

onnxruntime's own quantizer scales each batch by its peak, so that an answer changes with its batch mates. Here a
product's input has one fixed scale if its tokens are of like size in the user's data, and else a scale for each token,
which is slower. It is all in standard ops. The heads stay as they are.
"""

from collections.abc import Collection, Sequence

import numpy as np
import onnx
from onnx import helper, numpy_helper

from multihead.core.batch import Tokens
from multihead.core.machine import thread_count
from multihead.exporting.editing import set_nodes
from multihead.inference.onnx_graph import TOKEN_INPUTS, padded
from multihead.inference.onnx_runtime import open_session

# Processors without VNNI add two products in 16 bits, which the full range of the weights would overflow.
_MATRIX_STEPS, _STEPS = 63, 127
_LEAST_TABLE_ROWS = 1024
# Under a fixed scale, a typical token loses at most so many times its precision.
_MOST_SPREAD = 4.0
_FLOAT = onnx.TensorProto.FLOAT


def quantize(model: onnx.ModelProto, names: Collection[str], samples: Sequence[Tokens]) -> None:
    """`names` are the weights that may be changed. With no `samples`, no scale is fixed."""
    graph = model.graph
    stored = {weight.name: weight for weight in graph.initializer if weight.name in names}
    weights = {name: weight for name, weight in stored.items() if len(weight.dims) == 2}
    products = {node.output[0]: node for node in graph.node if node.op_type == "MatMul" and node.input[1] in weights}
    biases = {node.input[0]: node for node in graph.node if node.op_type == "Add" and node.input[1] in stored}
    dense_inputs = [node.input[0] for out, node in products.items() if out in biases]
    peaks = _fixed_peaks(model, dense_inputs, samples) if samples and dense_inputs else {}
    added: dict[str, np.ndarray | np.generic] = {
        "int8:step": np.float32(1 / _STEPS),
        "int8:flat": np.array([-1]),
        "int8:zero": np.uint8(128),
        "int8:floor": np.float32(1e-20),
    }
    nodes: list[onnx.NodeProto] = []
    tables, replaced = [], set[str]()
    for node in graph.node:
        if not products.keys().isdisjoint(node.output):
            (x, name), out = node.input, node.output[0]
            if f"{name}:int8" not in added:  # ALBERT's layers share their matrices
                whole, scales = _rounded(numpy_helper.to_array(weights[name]), 0, _MATRIX_STEPS)
                added |= {f"{name}:int8": whole, f"{name}:scales": scales[0], f"{name}:zeros": np.zeros_like(whole[0])}
            nodes += _product(x, name, out)  # `set_nodes` drops it again if nothing reads it
            if x in peaks and out in biases:
                bias, biased = numpy_helper.to_array(stored[biases[out].input[1]]), biases[out].output[0]
                if constants := _fixed_constants(biased, peaks[x], np.asarray(added[f"{name}:scales"]), bias):
                    added, replaced = added | constants, replaced | {biased}
                    nodes += _fixed_product(x, name, biased)
        elif _looks_up(node) and (name := node.input[0]) in weights and weights[name].dims[0] >= _LEAST_TABLE_ROWS:
            if name not in tables:
                whole, scales = _rounded(numpy_helper.to_array(weights[name]), 1, _STEPS)
                added |= {f"{name}:rows": whole, f"{name}:row_scales": scales}
                tables.append(name)
            nodes += _lookup(name, node.input[1], node.output[0])
        elif replaced.isdisjoint(node.output):
            nodes.append(node)
    for name in tables:
        # A head that is tied to the table gets it back in floats as the model loads.
        graph.initializer.remove(weights[name])
        nodes[:0] = _scaled(f"{name}:rows", f"{name}:row_scales", name)
    graph.initializer.extend(numpy_helper.from_array(np.asarray(array), name) for name, array in added.items())
    set_nodes(graph, nodes)


def _fixed_peaks(model: onnx.ModelProto, inputs: Sequence[str], samples: Sequence[Tokens]) -> dict[str, float]:
    """The largest size in each of these values, for the matrices in which that is not far above a typical token's."""
    watched, names = onnx.ModelProto(), list(dict.fromkeys(inputs))
    watched.CopyFrom(model)
    graph, outputs = watched.graph, [f"{name}:largest" for name in names]
    del graph.input[:], graph.output[:]
    graph.input.extend(value for value in model.graph.input if value.name in TOKEN_INPUTS)
    graph.output.extend(map(helper.make_empty_tensor_value_info, outputs))
    set_nodes(graph, [*graph.node, *(node for name in names for node in _largest(name, name))])
    session = open_session(watched.SerializeToString(), thread_count())
    by_input = zip(*(session.run(outputs, padded(tokens)) for tokens in samples), strict=True)
    found = {name: np.concatenate(parts) for name, parts in zip(names, by_input, strict=True) if parts[0].ndim == 2}
    return {name: float(own.max()) for name, own in found.items() if own.max() <= _MOST_SPREAD * np.median(own)}


def _fixed_constants(out: str, peak: float, scales: np.ndarray, bias: np.ndarray) -> dict[str, np.ndarray]:
    """None at all if the bias does not fit among the product's integer sums."""
    step = np.array(peak / _STEPS, np.float32)
    if bias.shape != scales.shape or not (np.abs(bias) < 2**30 * step * scales).all():
        return {}
    whole = np.round(bias / (step * scales)).astype(np.int32)
    return {f"{out}:step": step, f"{out}:bias:int32": whole, f"{out}:bias:scales": step * scales}


def _fixed_product(x: str, weight: str, out: str) -> list[onnx.NodeProto]:
    return [
        helper.make_node("QuantizeLinear", [x, f"{out}:step", "int8:zero"], [f"{out}:bytes"]),
        helper.make_node("DequantizeLinear", [f"{out}:bytes", f"{out}:step", "int8:zero"], [f"{out}:rounded"]),
        _matrix(weight, out),
        helper.make_node("DequantizeLinear", [f"{out}:bias:int32", f"{out}:bias:scales"], [f"{out}:bias"], axis=0),
        helper.make_node("Gemm", [f"{out}:rounded", f"{out}:matrix", f"{out}:bias"], [out]),
    ]


def _largest(x: str, out: str) -> list[onnx.NodeProto]:
    return [
        helper.make_node("Abs", [x], [f"{out}:sizes"]),
        helper.make_node("ReduceMax", [f"{out}:sizes"], [f"{out}:largest"], axes=[-1]),
    ]


def _matrix(weight: str, out: str) -> onnx.NodeProto:
    """A runtime makes one integer product of a float one and the `DequantizeLinear` nodes before it."""
    parts = [f"{weight}:int8", f"{weight}:scales", f"{weight}:zeros"]
    return helper.make_node("DequantizeLinear", parts, [f"{out}:matrix"], axis=1)


def _rounded(weight: np.ndarray, axis: int, steps: int) -> tuple[np.ndarray, np.ndarray]:
    scales = np.maximum(np.abs(weight).max(axis, keepdims=True), np.float32(1e-20)) / np.float32(steps)
    return np.round(weight / scales).astype(np.int8), scales


def _looks_up(node: onnx.NodeProto) -> bool:
    return node.op_type == "Gather" and not any(attribute.i for attribute in node.attribute)


def _product(x: str, weight: str, out: str) -> list[onnx.NodeProto]:
    """With a scale for each token."""
    return [
        *_largest(x, out),
        helper.make_node("Max", [f"{out}:largest", "int8:floor"], [f"{out}:peak"]),
        *_to_bytes(x, f"{out}:peak", f"{out}:bytes"),
        helper.make_node("DequantizeLinear", [f"{out}:bytes", "int8:step", "int8:zero"], [f"{out}:unit"]),
        _matrix(weight, out),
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
