"""Runs a network on tensors of unknown size, which records it as a Paddle program."""

import os
import re
import sys
import tempfile
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from multihead.backbones.branch import Branch
from multihead.core.errors import CheckpointError
from multihead.core.plugins import plugins_of
from multihead.core.spec import TOKEN_STATES, reader_inputs
from multihead.engine import devices, paddle
from multihead.engine.backend import Backend, Relative
from multihead.engine.layout import Layout
from multihead.heads.base import Head
from multihead.inference.onnx_graph import STATES, TOKEN_INPUTS, HeadPorts, port
from multihead.model.network import Network

_LOG_LINE = re.compile(rb"[IW]\d{4} |WARNING: Logging before")
_ENCODER = "/encoder"  # no task can have this name

functional = paddle.nn.functional


def trace(network: Network, ports: Mapping[str, HeadPorts], stem: Path) -> tuple[list[str], list[str]]:
    """Writes `stem.json` and `stem.pdiparams`, and returns the names that the inputs and the outputs should get.

    The program gives its inputs back as further outputs.
    The network is of no further use if it has parts from plugins, since Paddle rewrites their code.
    """
    specs: dict[str, tuple[str, list[int | None]]] = {name: ("int64", [None, None]) for name in TOKEN_INPUTS}
    for task, head_ports in ports.items():
        for key in head_ports.fields:
            spec = reader_inputs(network.heads[task], head_ports.fields)[key]
            specs[port(task, key)] = spec.dtype, [axis if isinstance(axis, int) else None for axis in spec.axes]
    given = [paddle.static.InputSpec(shape, dtype, f"input_{n}") for n, (dtype, shape) in enumerate(specs.values())]
    whole = _Whole(network, ports, list(specs))
    try:
        with _quiet(), devices.portable_ops():
            paddle.jit.save(paddle.jit.to_static(whole, [given], full_graph=True, backend=None), str(stem))
    except OSError:
        raise
    except Exception as error:  # A user's own code fails in ways of its own.
        cause = str(error).strip().rpartition("\n")[2].strip().removeprefix(f"{type(error).__name__}: ")
        raise CheckpointError(
            f"{whole.at} cannot be traced ({type(error).__name__}: {cause:.400}).\nIts `forward` must keep to "
            "Paddle's ops, and never read a tensor's values. Mend it, or export the other tasks with --tasks."
        ) from error
    return list(specs), [*(port(task, key) for task, head_ports in ports.items() for key in head_ports.scores), STATES]


class _Whole(paddle.nn.Layer):
    """`at` names the part that is running."""

    def __init__(self, network: Network, ports: Mapping[str, HeadPorts], names: Sequence[str]) -> None:
        super().__init__()
        encoder = _Encoder()
        encoder.layers_read = (network.backbone.info.depth,)
        heads = {task: network.heads[task] for task in ports}
        self.network = Network(network.backbone, heads | {_ENCODER: encoder}, _TracedBackend())
        self.parts = paddle.nn.LayerList(self.network.parts().values())
        self.ports, self.names, self.at = ports, names, "The backbone"
        self.eval()

    # Paddle's rewriting of Python source is slow and trips over plain code, so only plugins get it: they may take
    # sizes from `shape`.
    @paddle.jit.not_to_static
    def forward(self, tensors: Sequence[paddle.Tensor]) -> list[paddle.Tensor]:
        for part in self.parts:
            if plugins_of([self.network.backbone if isinstance(part, Branch) else part]):
                part.forward = paddle.jit.dy2static.Call(part.forward)
        given = dict(zip(self.names, tensors, strict=True))
        layout = Layout.of_padded(*tensors[:3])
        common = {"token_ids": layout.token_ids, "segment_ids": layout.segment_ids, "offsets": layout.offsets}
        encoded = self.network.backbone_inputs(layout, dict.fromkeys(self.network.heads))
        outputs = []
        for task, head_ports in self.ports.items():
            head = self.network.heads[task]
            self.at = f"The head {type(head).__name__} of task {task!r}"
            scores = head(common | {key: given[port(task, key)] for key in head_ports.fields} | encoded[task])
            outputs += [
                _in_rows(scores[k], layout) if form == "tokens" else scores[k] for k, form in head_ports.scores.items()
            ]
        self.at = "The model"
        outputs.append(_in_rows(encoded[_ENCODER]["token_states"], layout))
        # Paddle refuses an input that no output needs, such as DistilBERT's segments, and merges outputs that are one.
        return [paddle.assign(output) for output in (*outputs, *tensors)]


class _Encoder(Head):
    """Asks for the last layer's states."""

    inputs_attrs = {"backbone": {"token_states": TOKEN_STATES}}


class _TracedBackend(Backend):
    """Attention with no dropout. One look-up both pads the tokens and sorts them by head, at places that all layers
    share, where the reference's transposes and splits would cost onnxruntime a tenth of its time.
    """

    def attention(
        self,
        qkv: paddle.Tensor,
        layout: Layout,
        *,
        heads: int,
        dropout: float,
        seed: int | None,
        window: int | None = None,
        relative: Relative | None = None,
    ) -> paddle.Tensor:
        grid, width = layout.grid, qkv.shape[-1] // 3
        size, batch = width // heads, paddle.shape(grid.real)[0]
        slices, stride = qkv.reshape([-1, size]), paddle.full([1], 3 * heads, "int64")
        places = (grid.tokens.unsqueeze(1) * stride + paddle.arange(heads).reshape([1, heads, 1])).reshape([-1])
        query, key, value = (
            paddle.gather(slices, places + paddle.full([1], part * heads, "int64")).reshape([batch, heads, -1, size])
            for part in range(3)
        )
        hidden = 1.0 - grid.real.astype("float32").unsqueeze([1, 2])
        if window is not None:
            order = grid.tokens.astype("float32")
            hidden = hidden + ((order.unsqueeze([1, 3]) - order.unsqueeze([1, 2])).abs() > window).astype("float32")
        scores = paddle.matmul(query, key, transpose_y=True)
        scores = (scores if relative is None else scores + relative.scores(layout)) * size**-0.5
        mixed = paddle.matmul(functional.softmax(scores + -1e30 * hidden), value)
        numbers = paddle.arange(paddle.shape(places)[0], dtype="int64").reshape([batch, heads, -1])
        back = paddle.gather(numbers.transpose([0, 2, 1]).reshape([-1, heads]), grid.cells).reshape([-1])
        return paddle.gather(mixed.reshape([-1, size]), back).reshape([-1, width])


def _in_rows(packed: paddle.Tensor, layout: Layout) -> paddle.Tensor:
    """From [tokens, ...] to [batch, length, ...]."""
    return paddle.gather_nd(packed, layout.grid.tokens.unsqueeze(2))


@contextmanager
def _quiet() -> Iterator[None]:
    """Paddle's C++ logs straight to the descriptor. Whatever else is written there meanwhile is passed on."""
    sys.stderr.flush()
    with tempfile.TemporaryFile() as held, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        saved = os.dup(2)
        try:
            os.dup2(held.fileno(), 2)
            yield
        finally:
            os.dup2(saved, 2)
            os.close(saved)
            held.seek(0)
            os.write(2, b"".join(line for line in held if not _LOG_LINE.match(line)))
