"""Parts by name. A built-in part is imported when it is first asked for; a user's part never is."""

import importlib
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from multihead.core.errors import ConfigError, unknown

Part = TypeVar("Part", bound=type)


def module_of(part: type) -> str:
    """The name by which another process would import the part's module."""
    file = getattr(sys.modules.get(part.__module__), "__file__", None)
    return Path(file).stem if part.__module__ in ("__main__", "__mp_main__") and file else part.__module__


class Registry:
    def __init__(self, kind: str, base: str, built_in: dict[str, str]) -> None:
        """`base` and the values of `built_in` are written `module:Class`."""
        self.kind = kind
        self._base = base
        self._built_in = built_in
        self._added: dict[str, type] = {}

    def __contains__(self, name: str) -> bool:
        return name.lower() in map(str.lower, self.names())

    def names(self) -> list[str]:
        return [*self._built_in, *self._added]

    def built_in_names(self) -> list[str]:
        return list(self._built_in)

    def register(self, name: str) -> Callable[[Part], Part]:
        """A class decorator that makes a user's part known under a name, in any letter case."""
        if not isinstance(name, str):
            raise ConfigError(f'Give the {self.kind} a name: @register_{self.kind}("my_{self.kind}").')

        def add(part: Part) -> Part:
            if not issubclass(part, _imported(self._base)):
                raise ConfigError(f"A {self.kind} must subclass {self._base.partition(':')[2]}; {part} does not.")
            if name in self and _address(self.get(name)) != _address(part):
                raise ConfigError(f"The {self.kind} name {name!r} is taken by {_address(self.get(name))}. Use another.")
            self._added[name] = part
            return part

        return add

    def get(self, name: str) -> Any:
        """The class of that name. A class that was never registered goes by `module:Class`, once it is imported."""
        for known in self.names():
            if known.lower() == str(name).lower():
                return self._added.get(known) or _imported(self._built_in[known])
        if ":" in str(name):
            for part in reversed(_descendants(_imported(self._base))):
                if _address(part) == name:
                    return part
        raise ConfigError(f"{unknown(self.kind, name, self.names())} A {self.kind} of your own needs its plugin named.")

    def holds(self, part: object) -> bool:
        """Whether the object is of this registry's kind."""
        return any(_address(base) == self._base for base in type(part).__mro__)

    def name_of(self, part: type) -> str:
        address = _address(part)
        named = {target: name for name, target in self._built_in.items()}
        named |= {_address(added): name for name, added in self._added.items()}
        return named.get(address, address)


def _address(part: type) -> str:
    return f"{module_of(part)}:{part.__qualname__}"


def _imported(address: str) -> Any:
    module, _, name = address.partition(":")
    return getattr(importlib.import_module(module), name)


def _descendants(base: type) -> list[type]:
    children: list[type] = base.__subclasses__()
    return [part for child in children for part in (child, *_descendants(child))]


_TASKS = {
    "classify": "Classify",
    "multi_label": "MultiLabel",
    "regression": "Regression",
    "match": "Match",
    "sequence_label": "SequenceLabel",
    "mrc": "MRC",
    "mask_lm": "MaskLM",
    "dependency": "Dependency",
}


def _per_task(package: str, suffix: str) -> dict[str, str]:
    return {task: f"multihead.{package}.{task}:{stem}{suffix}" for task, stem in _TASKS.items()}


READERS = Registry("reader", "multihead.readers.base:Reader", _per_task("readers", "Reader"))
HEADS = Registry("head", "multihead.heads.base:Head", _per_task("heads", ""))
DECODERS = Registry("decoder", "multihead.decoding.base:Decoder", _per_task("decoding", "Decoder"))
BACKBONES = Registry(
    "backbone",
    "multihead.backbones.base:Backbone",
    {
        "bert": "multihead.backbones.bert:Bert",
        "ernie": "multihead.backbones.bert_family:Ernie",
        "roberta": "multihead.backbones.bert_family:Roberta",
        "xlm-roberta": "multihead.backbones.bert_family:XLMRoberta",
        "distilbert": "multihead.backbones.bert_family:DistilBert",
        "albert": "multihead.backbones.bert_family:Albert",
        "modernbert": "multihead.backbones.modernbert:ModernBert",
    },
)
OPS = Registry(
    "op",
    "multihead.readers.ops.base:Op",
    {
        "lowercase": "multihead.readers.ops.builtin:Lowercase",
        "normalize": "multihead.readers.ops.builtin:Normalize",
        "replace": "multihead.readers.ops.builtin:Replace",
        "join": "multihead.readers.ops.builtin:Join",
        "map_labels": "multihead.readers.ops.builtin:MapLabels",
        "length_filter": "multihead.readers.ops.builtin:LengthFilter",
        "drop_labels": "multihead.readers.ops.builtin:DropLabels",
        "split_sentences": "multihead.readers.ops.builtin:SplitSentences",
        "word_dropout": "multihead.readers.ops.builtin:WordDropout",
        "typos": "multihead.readers.ops.builtin:Typos",
    },
)
HOOKS = Registry(
    "hook",
    "multihead.training.hooks.base:Hook",
    {
        "ExamplesPerSecondHook": "multihead.training.hooks.logging:ExamplesPerSecondHook",
        "LoggingTensorHook": "multihead.training.hooks.logging:LoggingTensorHook",
        "ProfilerHook": "multihead.training.hooks.logging:ProfilerHook",
        "TensorBoardHook": "multihead.training.hooks.tensorboard:TensorBoardHook",
    },
)
