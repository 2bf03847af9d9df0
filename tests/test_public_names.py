"""The public names and their arguments are a promise. `public_names.txt` lists them, so that none goes unnoticed.

`python -m tests.test_public_names` prints the list as it is now.
"""

import dataclasses
import inspect
import pkgutil
import re
from pathlib import Path

import multihead as mh
from multihead.core.options import Configurable, parameters

PINNED = Path(__file__).with_name("public_names.txt")
# Of their built-in subclasses only the options are public: the rest is how they do their work.
BASES = ("readers.base:Reader", "readers.ops.base:Op", "heads.base:Head", "training.hooks.base:Hook")
# Bases that built-in tasks share, with the members that are promised beyond those of `BASES`.
SHARED_BASES = {
    "SentenceReader": ("label_names", "learn_targets", "parse_target", "targets"),
    "WordReader": ("collate_words", "learn_targets", "parse_words", "sentence", "word_labels"),
    "SentenceHead": ("output_names", "targets"),
}
# Users get these from the library, and never build one.
GIVEN = (
    *(f"planning.plan:{name}" for name in ("Plan", "TaskPlan", "Phase", "Group", "Step", "Draw")),
    *("training.loop:Result", "training.progress:Span", "exporting.run:Export"),
    *("text.tokenizer:Tokenizer", "text.tokenizer:Pieces", "core.notes:Notes", "core.encoder:EncoderInfo"),
    *("text.alignment:Alignment", "text.alignment:Sentence", "core.batch:Framed"),
    "backbones.checkpoints.weights:Checkpoint",
)
# The trainer's own records on a user's parts.
INTERNAL = {"attachment", "first_digest", "lora_state", "saved_in", "sentence_pooling"}
# Users give these as a mapping of their options.
SECTIONS = (
    *("config.sections:Checkpointing", "config.sections:Evaluating"),
    *("config.sections:Mixing", "config.sections:LoRA"),
)


def found(places):
    return [pkgutil.resolve_name(f"multihead.{place}") for place in places]


def arguments(callable_):
    """As a signature, with `=` after each that may be left out."""
    own = list(inspect.signature(callable_).parameters.values())
    if inspect.isclass(callable_) and issubclass(callable_, Configurable):
        by_position = [one for one in own if one.kind is one.POSITIONAL_OR_KEYWORD]
        by_name = [one for one in parameters(callable_).values() if one.name not in [p.name for p in by_position]]
        own = [*by_position, *(one.replace(kind=one.KEYWORD_ONLY) for one in by_name)]
    own.sort(key=lambda one: (one.kind, one.name if one.kind is one.KEYWORD_ONLY else ""))
    bare = [p.replace(annotation=p.empty, default=p.empty if p.default is p.empty else ...) for p in own]
    return str(inspect.Signature([one for one in bare if one.name != "self"])).replace("Ellipsis", "")


def members(prefix, cls):
    """Its methods and attributes, with those that it inherits from our classes and not from Paddle's."""
    names = {field.name for field in dataclasses.fields(cls)} if dataclasses.is_dataclass(cls) else set()
    for base in (one for one in cls.__mro__ if one.__module__.startswith("multihead.")):
        names |= {*vars(base), *inspect.get_annotations(base)}
        if (init := vars(base).get("__init__")) and not dataclasses.is_dataclass(base):
            names |= set(re.findall(r"self\.(\w+)(?=[^=(\n]* = )", inspect.getsource(init)))
    for name in (one for one in names - INTERNAL if not one.startswith("_")):
        member = getattr(cls, name, None)
        yield f"{prefix}.{name}{arguments(member) if inspect.isfunction(member) or inspect.ismethod(member) else ''}"


def exported(prefix, module):
    for name in module.__all__:
        thing, path = getattr(module, name), f"{prefix}.{name}"
        if inspect.ismodule(thing):
            yield from exported(path, thing)
        elif not inspect.isclass(thing):
            yield path + arguments(thing)
        elif issubclass(thing, Exception):
            yield path
        else:
            yield path + arguments(thing)
            if not any(base in thing.__mro__[1:] for base in found(BASES)):
                yield from members(path, thing)
            elif promised := SHARED_BASES.get(name):
                yield from (line for line in members(path, thing) if re.split(r"[.(]", line)[3] in promised)


def surface():
    given = [line for cls in found(GIVEN) for line in members(cls.__name__, cls)]
    return sorted({*exported("mh", mh), *given, *(cls.__name__ + arguments(cls) for cls in found(SECTIONS))})


def test_the_public_names_and_their_arguments_are_the_listed_ones():
    now, pinned = set(surface()), set(PINNED.read_text().splitlines())
    assert sorted(pinned - now) == [], "Programs may use these. Only an optional argument may be added to a line."
    assert sorted(now - pinned) == [], f"These would be promised for ever. Hide them, or list them in {PINNED.name}."


def test_dir_lists_the_names_that_are_imported_on_demand():
    for package in (mh, mh.backbones, mh.heads, mh.hooks, mh.readers):
        assert {*package.__all__, "__name__"} <= set(dir(package))


if __name__ == "__main__":
    print("\n".join(surface()))
