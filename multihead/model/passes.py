"""Runs a batch that is too long for one pass in several, with the scores and the gradient of the whole.

No pass keeps its activations. The heads and their losses see the joined outputs, so a loss may tie a text's windows
together, as a CRF's does. The backward pass then runs each pass again, with its share of the outputs' gradient.
"""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, TypeVar

from multihead.engine import paddle
from multihead.engine.setup import release_freed_memory

Key = TypeVar("Key", bound=Hashable)


def joined(runs: Sequence[Callable[[], Mapping[Key, paddle.Tensor]]]) -> dict[Key, paddle.Tensor]:
    """The runs' outputs of each key, end to end. A run must give the same outputs every time that it is called."""
    with paddle.no_grad():
        parts = [run() for run in runs]
        outputs = {key: paddle.concat([part[key] for part in parts]) for key in parts[0]}
    del parts
    release_freed_memory()
    if not paddle.is_grad_enabled():
        return outputs
    # Paddle goes back into a layer only for an input that needs a gradient.
    anchor = paddle.zeros([1])
    anchor.stop_gradient = False
    found = _Rerun.apply(anchor, runs, outputs)
    return dict(zip(outputs, [found] if isinstance(found, paddle.Tensor) else found, strict=True))


class _Rerun(paddle.autograd.PyLayer):
    @staticmethod
    def forward(context: Any, _anchor: paddle.Tensor, runs: Any, outputs: Any) -> tuple[paddle.Tensor, ...]:
        context.set_materialize_grads(False)  # a head that is given a gradient of zeros would still be updated
        context.runs, context.keys = runs, list(outputs)
        return tuple(outputs.values())

    @staticmethod
    def backward(context: Any, *grads: paddle.Tensor | None) -> paddle.Tensor:
        wanted = {key: grad for key, grad in zip(context.keys, grads, strict=True) if grad is not None}
        ends = dict.fromkeys(wanted, 0)
        release_freed_memory()
        for run in context.runs:
            with paddle.enable_grad():
                outputs, shares = run(), {}
                for key, grad in wanted.items():
                    start, ends[key] = ends[key], ends[key] + outputs[key].shape[0]
                    if not outputs[key].stop_gradient:
                        shares[key] = grad[start : ends[key]].detach()
                if not shares:
                    break
                paddle.autograd.backward([outputs[key] for key in shares], list(shares.values()))
        release_freed_memory()
        return paddle.zeros([1])
