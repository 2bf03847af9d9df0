"""Parts by name. A built-in part is imported when it is first asked for; a user's part never is."""

import importlib
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

from multihead.core.errors import ConfigError, unknown

Part = TypeVar("Part", bound=type)


def module_of(part: type) -> str:
    """The name by which another process would import the part's module."""
    file = getattr(sys.modules.get(part.__module__), "__file__", None)
    return Path(file).stem if part.__module__ in ("__main__", "__mp_main__") and file else part.__module__


# The first release had no parts of these names, so a user's program may have given them to its own. Those come first.
_LATER_NAMES = frozenset(
    ("spans", "relation", "multiple_choice", "lemma", "embedding", "camembert", "electra", "mpnet", "deberta-v2")
) | {"mlflowhook", "wandbhook"}
# The first version of the saved format that says whether such a name is a user's own.
_MARKS_OWN_PARTS = 3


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
        return [*self.built_in_names(), *self._added]

    def built_in_names(self) -> list[str]:
        """Those that no part of a user's has taken."""
        return [name for name in self._built_in if not self._is_taken_over(name)]

    def register(self, name: str) -> Callable[[Part], Part]:
        """A class decorator that makes a user's part known under a name, in any letter case."""
        if not isinstance(name, str):
            raise ConfigError(f'Give the {self.kind} a name: @register_{self.kind}("my_{self.kind}").')

        def add(part: Part) -> Part:
            if not issubclass(part, _imported(self._base)):
                raise ConfigError(f"A {self.kind} must subclass {self._base.partition(':')[2]}; {part} does not.")
            is_free = name.lower() in _LATER_NAMES and not self._is_taken_over(name)
            if name in self and not is_free and _address(self.get(name)) != _address(part):
                raise ConfigError(f"The {self.kind} name {name!r} is taken by {_address(self.get(name))}. Use another.")
            self._added[name] = part
            return part

        return add

    def get(self, name: str) -> Any:
        """The class of that name. A class that was never registered goes by `module:Class`, once it is imported."""
        for known in self.names():
            if known.lower() == str(name).lower():
                return self._added.get(known) or _imported(self._built_in[known])
        if name in self._built_in.values():
            return _imported(name)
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
        named = {self._built_in[name]: name for name in self.built_in_names()}
        named |= {_address(added): name for name, added in self._added.items()}
        return named.get(address, address)

    def entry(self, name: str) -> dict[str, Any]:
        """How a saved model names a part."""
        return {"type": name} | ({"own": True} if self._is_taken_over(name) else {})

    def saved(self, entry: Mapping[str, Any], format_version: int) -> Any:
        """The class of an `entry`. A user's part is never mistaken for a built-in one of the same name."""
        name = entry["type"]
        if str(name).lower() in _LATER_NAMES.intersection(self._built_in):
            is_own = format_version < _MARKS_OWN_PARTS or entry.get("own", False)
            if is_own and not self._is_taken_over(name):
                raise ConfigError(f"The {self.kind} {name!r} is one of your own, and needs its plugin named.")
            if self._is_taken_over(name) and not is_own:
                raise ConfigError(
                    f"The {self.kind} {name!r} is built in, but a plugin has taken its name. Rename that."
                )
        return self.get(name)

    def _is_taken_over(self, name: str) -> bool:
        return name.lower() in self._built_in and name.lower() in map(str.lower, self._added)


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
    "spans": "Spans",
    "relation": "Relation",
    "multiple_choice": "MultipleChoice",
    "lemma": "Lemma",
    "embedding": "Embedding",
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
        "camembert": "multihead.backbones.bert_family:Camembert",
        "electra": "multihead.backbones.bert_family:Electra",
        "mpnet": "multihead.backbones.mpnet:MPNet",
        "deberta-v2": "multihead.backbones.deberta:DebertaV2",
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
        "MLflowHook": "multihead.training.hooks.tracking:MLflowHook",
        "WandbHook": "multihead.training.hooks.tracking:WandbHook",
    },
)
