"""From a name to a backbone with its pretrained weights."""

import os
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from multihead.backbones.base import Backbone
from multihead.backbones.checkpoints.configs import read_config
from multihead.backbones.checkpoints.sources import Hub, Source, locate
from multihead.backbones.checkpoints.weights import PDPARAMS, Checkpoint, weights_file
from multihead.backbones.saved import load_trained, read_trained
from multihead.core.errors import CheckpointError, ConfigError, listing
from multihead.core.options import Rate, checked
from multihead.core.registry import BACKBONES
from multihead.core.saved import model_in
from multihead.text.tokenizer import Tokenizer
from multihead.text.vocabularies import FILES

Word = Annotated[str, Field(min_length=1)]
_TOKENIZER_SETTINGS = ("tokenizer_config.json", "special_tokens_map.json")


def load(
    name: str | os.PathLike[str], *, revision: str | None = None, dropout: float | None = None, type: str | None = None
) -> Backbone:
    """The encoder in a local folder, under a name on the Hugging Face hub, or in a finished run.

    `revision` is a branch, tag or commit on the hub. `dropout` replaces every dropout rate of the encoder. `type`
    names a registered backbone to build, in place of the one that the config's `model_type` names.
    """
    given = Path(name) if isinstance(name, os.PathLike) else checked("The backbone's name", name, Word)
    revision = checked("The backbone's revision", revision, Word | None)
    dropout = checked("The backbone's dropout", dropout, Rate | None)
    chosen = None if checked("The backbone's type", type, Word | None) is None else BACKBONES.get(str(type))

    source = locate(given, revision)
    folder = None if isinstance(source, Hub) or source.has("config.json") else model_in(Path(source.name))
    backbone = _pretrained(source, chosen, dropout) if folder is None else _trained(folder, chosen, dropout)
    backbone.origin = {"name": source.name, "revision": revision, "dropout": dropout, "type": type}
    return backbone


def _pretrained(source: Source, chosen: Any, dropout: float | None) -> Backbone:
    config = read_config(source)
    cls = chosen or _class_for(config, source)
    from_paddle = weights_file(source) == PDPARAMS or "paddlenlp_version" in config
    tokenizer = _tokenizer(source)
    if from_paddle and not chosen and config["model_type"] == "roberta" and not _starts_at_zero(config, tokenizer):
        cls, config["model_type"] = BACKBONES.get("bert"), "bert"
    backbone = _built(cls, _with_dropout(config, cls, dropout), tokenizer, source)
    backbone.load_pretrained(Checkpoint.open(source))
    return backbone


def _trained(folder: Path, chosen: Any, dropout: float | None) -> Backbone:
    manifest, source = read_trained(folder), Source(str(folder))
    cls = chosen or BACKBONES.get(manifest["backbone"]["type"])
    backbone = _built(cls, _with_dropout(manifest["backbone"]["config"], cls, dropout), _tokenizer(source), source)
    load_trained(backbone, folder, manifest)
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


def _starts_at_zero(config: dict[str, Any], tokenizer: Tokenizer) -> bool:
    """PaddleNLP shifts RoBERTa's positions only if a sequence opens with the id 0. Its Chinese ones are BERTs."""
    return config.get("cls_token_id") == 0 or tokenizer.frame(np.zeros(0, np.int64)).ids[:1].tolist() == [0]


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def _built(cls: Any, config: dict[str, Any], tokenizer: Tokenizer, source: Source) -> Backbone:
    try:
        backbone = cls(config, tokenizer)
    except ConfigError as error:
        raise CheckpointError(f"The config of {source.name} cannot be used: {error}") from None
    except MemoryError:
        raise CheckpointError(f"{source.name} does not fit in memory. Check the sizes in its config.") from None
    if tokenizer.vocab_size > backbone.info.vocab_size:
        raise CheckpointError(
            f"The tokenizer of {source.name} has {tokenizer.vocab_size} tokens, but its encoder has embeddings for "
            f"{backbone.info.vocab_size}. Use the tokenizer that the weights were trained with."
        )
    return backbone
