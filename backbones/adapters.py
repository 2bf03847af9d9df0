"""LoRA (Hu et al., 2021): a dense layer's matrix stays as it is, and a product of two thin matrices is added to it."""

from collections.abc import Collection, Iterator

from multihead.backbones.base import Backbone, LoraState
from multihead.core.errors import ConfigError, unknown
from multihead.core.options import Count, checked
from multihead.core.seeds import derive_seed
from multihead.engine import paddle
from multihead.engine.layer import LoraLinear


def adapt(
    backbone: Backbone,
    *,
    rank: int,
    alpha: float,
    targets: Collection[str] | None,
    lr_scale: float = 1.0,
    seed: int = 0,
) -> None:
    """Gives adapters to the dense layers that `targets` names in each of the backbone's layers, or to them all.

    Every other weight is frozen. Adapters that are there already stay if they are like these, and are merged if not.
    """
    rank = checked("lora.rank", rank, Count)
    form = {"rank": rank, "alpha": alpha, "targets": None if targets is None else sorted(targets)}
    if (state := backbone.lora_state) and state.form == form and (state.seed == seed or has_learned(backbone)):
        state.lr_scale = lr_scale
        return
    merge(backbone)
    found = adaptable_layers(backbone, targets)
    frozen = [name for name, weight in backbone.named_parameters() if not weight.stop_gradient]
    for weight in backbone.parameters():
        weight.stop_gradient = True
    for place, parent, name in found:
        if targets is None or name in targets:
            setattr(parent, name, LoraLinear(getattr(parent, name), rank, alpha / rank, derive_seed(seed, place)))
    backbone.lora_state = LoraState(form, lr_scale, seed, frozen)


def adaptable_layers(backbone: Backbone, targets: Collection[str] | None) -> list[tuple[str, paddle.nn.Layer, str]]:
    """The dense layers of the backbone's layers, which must include all that `targets` names."""
    found = list(_places(backbone.layers, paddle.nn.Linear))
    names = list(dict.fromkeys(name for _, _, name in found))
    if not found:
        raise ConfigError(f"The layers of {type(backbone).__name__} have no paddle.nn.Linear to adapt. Drop `lora`.")
    for target in targets or ():
        if target not in names:
            raise ConfigError(f"lora.targets: {unknown('dense layer', target, names)}")
    return found


def has_learned(part: paddle.nn.Layer) -> bool:
    """Whether any adapter changes its matrix. The second factor starts as zeros."""
    return any(getattr(parent, name).lora_b.numpy().any() for _, parent, name in _places(part, LoraLinear))


def merge(part: paddle.nn.Layer) -> None:
    """Adds each adapter to its matrix for good, and thaws what `adapt` froze."""
    for _, parent, name in list(_places(part, LoraLinear)):
        adapted = getattr(parent, name)
        with paddle.no_grad():
            adapted.dense.weight.set_value(adapted.weight)
        setattr(parent, name, adapted.dense)
    if isinstance(part, Backbone) and part.lora_state:
        weights = dict(part.named_parameters())
        for name in part.lora_state.frozen:
            weights[name].stop_gradient = False
        part.lora_state = None


def merged_weights(part: paddle.nn.Layer) -> dict[str, paddle.Tensor]:
    """The weights that `merge` would leave, by name. The part stays as it is."""
    factors = factor_names(part)
    weights = {name: tensor for name, tensor in part.state_dict().items() if name not in factors}
    with paddle.no_grad():
        return weights | {f"{place}.weight": getattr(up, name).weight for place, up, name in _places(part, LoraLinear)}


def factor_names(part: paddle.nn.Layer) -> set[str]:
    """The names of the adapters' parameters. A user's layer may have some of its own that end alike."""
    return {f"{place}.{factor}" for place, _, _ in _places(part, LoraLinear) for factor in ("lora_a", "lora_b")}


def _places(part: paddle.nn.Layer, kind: type) -> Iterator[tuple[str, paddle.nn.Layer, str]]:
    """Each sublayer of a kind: its dotted name, its parent, and its name there."""
    for prefix, parent in part.named_sublayers(include_self=True):
        for name, child in parent.named_children():
            if isinstance(child, kind):
                yield f"{prefix}.{name}".lstrip("."), parent, name
