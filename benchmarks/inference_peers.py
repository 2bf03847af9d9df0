"""The peers' side of inference.py: a run's very weights in onnxruntime, OpenVINO and transformers.

Each tokenizes all the texts in one call, runs length-sorted batches of 32, and takes each word's best tag.
"""

import json
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from tokenizers import Tokenizer

BATCH_SIZE = 32
INPUTS = ("input_ids", "attention_mask", "token_type_ids")
Predict = Callable[[list[str]], list[dict[str, Any]]]
# From the three padded inputs to each task's logits.
Forward = Callable[[Sequence[np.ndarray]], Sequence[np.ndarray]]

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")


def tasks_of(run: Path) -> dict[str, Any]:
    return json.loads((run / "model" / "model.json").read_text("utf-8"))["tasks"]


def spelled_out(encoder: Any, ids: Any, mask: Any, segments: Any) -> Any:
    """BERT's states. The optimizer does not recognize attention as transformers 5 traces it, and does in these ops."""
    hidden = (1.0 - mask.unsqueeze(1).unsqueeze(2).float()) * -10000.0
    states = encoder.embeddings(input_ids=ids, token_type_ids=segments)
    for layer in encoder.encoder.layer:
        own = layer.attention.self
        heads, size = own.num_attention_heads, own.attention_head_size
        query, key, value = (
            dense(states).reshape(*states.shape[:2], heads, size) for dense in (own.query, own.key, own.value)
        )
        scores = query.permute(0, 2, 1, 3) @ key.permute(0, 2, 3, 1) / size**0.5 + hidden
        mixed = (scores.softmax(-1) @ value.permute(0, 2, 1, 3)).permute(0, 2, 1, 3)
        states = layer.attention.output(mixed.reshape(*states.shape[:2], heads * size), states)
        states = layer.output(layer.intermediate(states), states)
    return states


def torch_model(run: Path, encoder: Path, *, to_trace: bool) -> Any:
    """The encoder that `export --format transformers` wrote, under the run's linear heads."""
    import torch
    from safetensors.torch import load_file
    from transformers import AutoModel, logging

    logging.disable_progress_bar()
    weights, tasks = load_file(run / "model" / "model.safetensors"), tasks_of(run)

    class Model(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.encoder = AutoModel.from_pretrained(encoder, add_pooling_layer=False)

        def forward(self, ids: Any, mask: Any, segments: Any) -> tuple[Any, ...]:
            inputs = ids, mask, segments
            states = spelled_out(self.encoder, *inputs) if to_trace else self.encoder(*inputs).last_hidden_state
            mean = (states * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)
            features = {None: states, "first": states[:, 0], "mean": mean}
            return tuple(
                features[task["head"]["options"].get("pooling")] @ weights[f"heads.{name}.classifier.weight"]
                + weights[f"heads.{name}.classifier.bias"]
                for name, task in tasks.items()
            )

    return Model().eval()


def write_graphs(run: Path, encoder: Path, work: Path) -> None:
    """`plain.onnx`, `fused.onnx` after onnxruntime's transformer optimizer, and `int8.onnx` after its quantizer."""
    import onnx
    import torch
    from onnxruntime.quantization import quantize_dynamic
    from onnxruntime.transformers.optimizer import optimize_model

    model, outputs = torch_model(run, encoder, to_trace=True), list(tasks_of(run))
    sample, axes = tuple(torch.ones(3, 2, 8, dtype=torch.int64)), {name: {0: "batch", 1: "length"} for name in INPUTS}
    names = {"input_names": list(INPUTS), "output_names": outputs, "dynamic_axes": axes}
    torch.onnx.export(model, sample, work / "plain.onnx", **names, opset_version=17, dynamo=False)
    config = model.encoder.config
    fused = optimize_model(str(work / "plain.onnx"), "bert", config.num_attention_heads, config.hidden_size)
    counts = fused.get_fused_operator_statistics()
    if (
        counts["Attention"] != config.num_hidden_layers
        or not counts["BiasGelu"]
        or not counts["SkipLayerNormalization"]
    ):
        raise SystemExit(f"The optimizer fused only {counts}, so this would be no fair peer.")
    fused.save_model_to_file(str(work / "fused.onnx"))
    floats = {"DefaultTensorType": onnx.TensorProto.FLOAT}
    quantize_dynamic(work / "fused.onnx", work / "int8.onnx", extra_options=floats)


def in_onnxruntime(graph: Path, threads: int) -> Forward:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])
    return lambda inputs: session.run(None, dict(zip(INPUTS, inputs, strict=True)))


def in_openvino(graph: Path, threads: int) -> Forward:
    """In float32. Left to itself, it computes in bfloat16 on a processor that has that."""
    import openvino

    options = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": threads}
    request = openvino.Core().compile_model(graph, "CPU", options).create_infer_request()
    return lambda inputs: request.infer(list(inputs), share_outputs=True).to_tuple()


def in_transformers(run: Path, encoder: Path) -> Forward:
    import torch

    model = torch.inference_mode()(torch_model(run, encoder, to_trace=False))
    return lambda inputs: [logits.numpy() for logits in model(*map(torch.from_numpy, inputs))]


def predictor(run: Path, forward: Forward) -> Predict:
    tokenizer = Tokenizer.from_file(str(run / "model" / "tokenizer.json"))
    labels = {name: task["schema"]["labels"] for name, task in tasks_of(run).items()}

    def predict(texts: list[str]) -> list[dict[str, Any]]:
        encodings = tokenizer.encode_batch(texts)
        order = sorted(range(len(texts)), key=lambda index: len(encodings[index]))
        answers: list[dict[str, Any]] = [{} for _ in texts]
        for start in range(0, len(texts), BATCH_SIZE):
            rows = order[start : start + BATCH_SIZE]
            width = len(encodings[rows[-1]])
            ids = np.array([encodings[row].ids + [0] * (width - len(encodings[row])) for row in rows])
            for name, logits in zip(labels, forward([ids, np.sign(ids), np.zeros_like(ids)]), strict=True):
                scores = 1 / np.exp(logits - logits.max(-1, keepdims=True)).sum(-1)
                for row, best, score in zip(rows, logits.argmax(-1).tolist(), scores.tolist(), strict=True):
                    if logits.ndim == 2:
                        answers[row][name] = {"label": labels[name][best], "score": score}
                    else:
                        tags = [labels[name][tag] for tag in best]
                        answers[row][name] = {"spans": spans_of(texts[row], encodings[row].offsets, tags, score)}
        return answers

    return predict


def spans_of(text: str, offsets: list[tuple[int, int]], tags: list[str], shares: list[float]) -> list[dict[str, Any]]:
    """A word's first piece has its tag."""
    spans: list[dict[str, Any]] = []
    tag = "O"
    for (start, end), piece_tag, share in zip(offsets[1:-1], tags[1:], shares[1:], strict=False):
        if start == 0 or text[start - 1] == " ":
            if piece_tag != "O" and (piece_tag[0] == "B" or piece_tag[2:] != tag[2:]):
                spans.append({"start": start, "label": piece_tag[2:], "score": share})
            tag = piece_tag
        if tag != "O":
            spans[-1] |= {"end": end, "text": text[spans[-1]["start"] : end]}
    return spans
