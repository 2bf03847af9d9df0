"""Adds the decoders' answers to a graph's outputs."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper, parser

from multihead.decoding.graphs import AnswerGraph
from multihead.exporting.editing import reads, rename
from multihead.exporting.gating import optional
from multihead.inference.onnx_graph import port

_MASK = "attention_mask"


def add_answers(graph: onnx.GraphProto, by_task: Mapping[str, AnswerGraph]) -> None:
    """Answers by word are worked out only if the attention mask marks some word, and are otherwise empty.

    So are those of a task that is skipped. Outside a branch, onnxruntime would reuse their empty buffers.
    """
    if by_task:
        _read_word_marks(graph)
    scores = {value.name for value in graph.output}
    for task, answers in by_task.items():
        outputs = ", ".join(f"{kind} {name}" for name, kind in answers.outputs.items())
        own = parser.parse_graph(f"answers () => ({outputs}) {{ {answers.nodes} }}")
        used, prefix = {name for node in own.node for name in reads(node)}, port(task, "answer:")
        ports = {name: port(task, name) for name in used | answers.outputs.keys()}
        names = {name: prefix + name for name in (*_defined_in(own), *answers.constants)}
        rename(own, names | {name: to for name, to in ports.items() if to in scores or name in answers.outputs})
        graph.initializer.extend(
            _tensor(answers.constants[key], names[key]) for key in sorted(used & answers.constants.keys())
        )
        graph.output.extend(own.output)
        size, asked = f"{prefix}:size", f"{prefix}:scored"
        graph.node.append(helper.make_node("Size", [port(task, "logits")], [size]))
        graph.node.append(helper.make_node("Cast", [size], [asked], to=onnx.TensorProto.BOOL))
        if answers.by_word:
            scored, asked = asked, f"{prefix}:asked"
            graph.node.append(helper.make_node("And", [scored, f"{_MASK}:has_words"], [asked]))
        graph.node.append(optional(own.node, {value.name: value.type for value in own.output}, asked))


def _read_word_marks(graph: onnx.GraphProto) -> None:
    """The encoder goes on getting a mask of 0 and 1."""
    rename(graph, {_MASK: f"{_MASK}:real"})
    next(value for value in graph.input if value.name == f"{_MASK}:real").name = _MASK
    graph.initializer.append(_tensor(1, f"{_MASK}:one"))
    graph.node.insert(0, helper.make_node("Min", [_MASK, f"{_MASK}:one"], [f"{_MASK}:real"]))
    graph.node.append(helper.make_node("ReduceMax", [_MASK], [f"{_MASK}:highest"], keepdims=0))
    graph.node.append(helper.make_node("Greater", [f"{_MASK}:highest", f"{_MASK}:one"], [f"{_MASK}:has_words"]))


def _defined_in(graph: onnx.GraphProto) -> Iterator[str]:
    yield from (value.name for value in graph.input)
    for node in graph.node:
        yield from node.output
        for attribute in node.attribute:
            yield from _defined_in(attribute.g)


def _tensor(value: Any, name: str) -> onnx.TensorProto:
    array = np.asarray(value)
    return numpy_helper.from_array(array.astype({"f": np.float32, "i": np.int64, "b": bool}[array.dtype.kind]), name)
