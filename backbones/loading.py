"""From a name to a backbone with its pretrained weights."""

import functools
import os
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import Field
from safetensors import SafetensorError, safe_open

from multihead.backbones.adapters import adapt, merge
from multihead.backbones.base import Backbone
from multihead.backbones.checkpoints.emulation import EMULATED, without_averaging_layers, without_linear_pooler
from multihead.backbones.checkpoints.sources import Source, locate, read_config, read_json
from multihead.backbones.checkpoints.weights import PDPARAMS, Checkpoint, weights_file
from multihead.core.encoder import OwnHead
from multihead.core.errors import CheckpointError, ConfigError, listing
from multihead.core.options import Count, Rate, checked
from multihead.core.registry import BACKBONES
from multihead.core.saved import MANIFEST, WEIGHTS, DamagedError, read_trained, weight_shapes
from multihead.engine import paddle
from multihead.engine.allowance import held_to
from multihead.text.tokenizer import Tokenizer
from multihead.text.vocabularies import FILES

Word = Annotated[str, Field(min_length=1)]
_POOLING_CONFIG = "1_Pooling/config.json"
_POOLINGS = {
    "cls": "first",
    "cls_token": "first",
    "mean": "mean",
    "mean_tokens": "mean",
    "max": "max",
    "max_tokens": "max",
}
_TOKENIZER_SETTINGS = ("tokenizer_config.json", "special_tokens_map.json")


def load(
    name: str | os.PathLike[str],
    *,
    revision: str | None = None,
    dropout: float | None = None,
    type: str | None = None,
    layers: int | None = None,
) -> Backbone:
    """The encoder in a local folder, under a name on the Hugging Face hub, or in a finished run.

    `revision` is a branch, tag or commit on the hub. `dropout` replaces every dropout rate of the encoder. `type`
    names a registered backbone to build, in place of the one that the config's `model_type` names. `layers` keeps
    only that many of the encoder's layers, the lowest ones.
    """
    return open_backbone(name, revision=revision, dropout=dropout, type=type, layers=layers, weights=True)


def open_backbone(
    name: str | os.PathLike[str],
    *,
    revision: str | None = None,
    dropout: float | None = None,
    type: str | None = None,
    layers: int | None = None,
    weights: bool,
    tokenizer: Tokenizer | None = None,
) -> Backbone:
    """Without `weights`, only the config and the tokenizer are read. Such a backbone serves to plan, and cannot run.

    A `tokenizer` takes the place of a pretrained checkpoint's own.
    """
    given = Path(name) if isinstance(name, os.PathLike) else checked("The backbone's name", name, Word)
    revision = checked("The backbone's revision", revision, Word | None)
    dropout = checked("The backbone's dropout", dropout, Rate | None)
    layers = checked("The backbone's layers", layers, Count | None)
    chosen = None if checked("The backbone's type", type, Word | None) is None else BACKBONES.get(str(type))

    source = locate(given, revision)
    if folder := source.saved_model():
        backbone = _trained(folder, chosen, dropout, weights)
    else:
        backbone = _pretrained(source, chosen, dropout, weights, tokenizer)
    origin = {"name": source.name, "revision": source.revision, "dropout": dropout, "type": type}
    if layers not in (None, backbone.info.depth):
        backbone, origin = _lowest_layers(backbone, layers, source, weights), origin | {"layers": layers}
    backbone.origin = origin
    return backbone


def _lowest_layers(whole: Backbone, depth: int, source: Source, weights: bool) -> Backbone:
    if depth > whole.info.depth:
        raise ConfigError(f"layers is {depth}, but {source.name} has {whole.info.depth}. Keep that many or fewer.")
    backbone = _built(type(whole), whole.shallower_config(depth), whole.tokenizer, source, allocate=weights)
    if weights:
        kept = whole.state_dict()
        for name, weight in backbone.state_dict().items():
            weight.set_value(kept[name].detach())
    backbone.saved_in, backbone.sentence_pooling = whole.saved_in, whole.sentence_pooling
    # A fine-tuned head read the layer that is gone, so it is no start for a new one.
    backbone.own_head = whole.own_head if whole.own_head.kind in (None, "mlm") else OwnHead()
    return backbone


def _pretrained(
    source: Source, chosen: Any, dropout: float | None, weights: bool, tokenizer: Tokenizer | None
) -> Backbone:
    config = read_config(source)
    cls = chosen or _class_for(config, source)
    if weights:
        weights_file(source)  # a source with none should say so before anything else is fetched
    tokenizer = tokenizer or _tokenizer(source)
    if not chosen and _is_bert_called_roberta(source, config, tokenizer):
        cls, config["model_type"] = BACKBONES.get("bert"), "bert"
    checkpoint = Checkpoint.open(source) if weights and EMULATED in config else None
    if cls.names is not None:
        config, checkpoint = without_averaging_layers(config, checkpoint, cls.names)
    emulated = config.pop(EMULATED, None)
    # Weights are fetched only once the config has been accepted. A user's backbone may have parameters beyond them.
    opened = functools.cache(lambda: checkpoint or Checkpoint.open(source))
    is_held = weights and _is_built_in(cls)
    with held_to(source.name, lambda: map(opened().shape, opened().names())) if is_held else nullcontext():
        backbone = _built(cls, _with_dropout(config, cls, dropout), tokenizer, source, allocate=weights)
    backbone.sentence_pooling = _sentence_pooling(source)
    if weights:
        backbone.load_pretrained(opened())
        _restore_exported_head(backbone, emulated)
    return backbone


def _restore_exported_head(backbone: Backbone, pooling: str | None) -> None:
    """Gives one of our own exports for transformers its plain classifier back, which can be trained further."""
    head, moved = without_linear_pooler(backbone.own_head, backbone.info)
    backbone.own_head = replace(head, pooling=pooling or head.pooling)
    for name, values in moved.items():
        backbone.state_dict()[name].set_value(values)


def _trained(folder: Path, chosen: Any, dropout: float | None, weights: bool) -> Backbone:
    manifest, source = read_trained(folder), Source(str(folder))
    cls = chosen or BACKBONES.saved(manifest["backbone"], manifest["format_version"])
    config = _with_dropout(manifest["backbone"]["config"], cls, dropout)
    with held_to(source.name, lambda: weight_shapes(folder / WEIGHTS).values()) if weights else nullcontext():
        backbone = _built(cls, config, _tokenizer(source), source, allocate=weights)
        if weights:
            _read_trained_weights(backbone, folder, manifest)
    backbone.saved_in, backbone.sentence_pooling = folder.resolve(), manifest["backbone"].get("sentence_pooling")
    return backbone


def _with_dropout(config: dict[str, Any], cls: Any, dropout: float | None) -> dict[str, Any]:
    rates = [key for key, value in config.items() if "dropout" in key and _is_number(value)]
    return config if dropout is None else config | dict.fromkeys([*rates, *cls.dropout_keys], dropout)


def _class_for(config: dict[str, Any], source: Source) -> Any:
    found = config.get("model_type")
    if isinstance(found, str) and found in BACKBONES:
        return BACKBONES.get(found)
    fault = f"has the architecture {found!r}, which is not supported" if found else "has no model_type in its config"
    raise CheckpointError(
        f"{source.name} {fault}. The supported ones are: {listing(BACKBONES.names())}. "
        "If it is built as one of them, or as a backbone of your own, name that with the backbone's `type`."
    )


def _tokenizer(source: Source) -> Tokenizer:
    wanted = ("tokenizer.json", *_TOKENIZER_SETTINGS) if source.has("tokenizer.json") else FILES
    paths = [source.fetch(file) for file in wanted if source.has(file)]
    if all(path.name in _TOKENIZER_SETTINGS for path in paths):
        raise source.lacks("tokenizer. Save one beside the weights: tokenizer.json, vocab.txt or spiece.model.")
    return Tokenizer.from_folder(paths[0].parent)


def _is_bert_called_roberta(source: Source, config: dict[str, Any], tokenizer: Tokenizer) -> bool:
    """PaddleNLP shifts RoBERTa's positions only if a sequence opens with the id 0. Its Chinese ones are BERTs."""
    if config["model_type"] != "roberta" or config.get("cls_token_id") == 0:
        return False
    starts_at_zero = tokenizer.frame(np.zeros(0, np.int64)).ids[:1].tolist() == [0]
    return not starts_at_zero and ("paddlenlp_version" in config or weights_file(source) == PDPARAMS)


def _sentence_pooling(source: Source) -> str | None:
    """The pooling of a sentence-transformers checkpoint, if it is one that our heads have."""
    config = read_json(source.fetch(_POOLING_CONFIG)) if source.has(_POOLING_CONFIG) else {}
    # Older releases write a flag for each mode, and newer ones its name.
    modes = [key.removeprefix("pooling_mode_") for key, on in config.items() if on is True]
    return next((_POOLINGS[mode] for mode in (str(config.get("pooling_mode")), *modes) if mode in _POOLINGS), None)


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def _is_built_in(cls: Any) -> bool:
    return bool(cls.__module__.startswith("multihead."))


def _built(cls: Any, config: dict[str, Any], tokenizer: Tokenizer, source: Source, *, allocate: bool) -> Backbone:
    # A user's own constructor may compute with its parameters, and so always gets their memory.
    lazy = not allocate and _is_built_in(cls)
    try:
        with paddle.LazyGuard() if lazy else nullcontext():
            backbone = cls(config, tokenizer)
    except ConfigError as error:
        raise CheckpointError(f"The config of {source.name} cannot be used: {error}") from None
    except MemoryError:
        raise CheckpointError(f"{source.name} does not fit in memory. Check the sizes in its config.") from None
    check_vocabulary(backbone, tokenizer, source.name)
    return backbone


def check_vocabulary(backbone: Backbone, tokenizer: Tokenizer, place: str) -> None:
    if tokenizer.vocab_size > backbone.info.vocab_size:
        raise CheckpointError(
            f"The tokenizer of {place} has {tokenizer.vocab_size} tokens, but its encoder has embeddings for "
            f"{backbone.info.vocab_size}. Use the tokenizer that the weights were trained with."
        )


def _read_trained_weights(backbone: Backbone, folder: Path, manifest: Mapping[str, Any]) -> None:
    """Sets every weight. A checkpoint's adapters are merged."""
    if "lora" in manifest:
        try:
            adapt(backbone, **manifest["lora"])
        except TypeError as error:
            raise DamagedError(f"{folder / MANIFEST} is damaged ({error}). Restore it from a copy.") from None
    try:
        with safe_open(str(folder / WEIGHTS), "numpy") as file:
            for name, weight in backbone.state_dict().items():
                weight.set_value(file.get_tensor(f"backbone.{name}"))
    except (OSError, SafetensorError, AssertionError, ValueError) as error:  # Paddle asserts that the shape fits
        raise DamagedError(f"{folder / WEIGHTS} is missing or damaged ({error}). Restore it from a copy.") from None
    merge(backbone)
