"""A decoder's declaration of how its predictions are shown and written."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import Literal, get_args

from multihead.core.errors import ConfigError, unknown

ViewKind = Literal[
    "json", "label", "labels", "choice", "number", "probability", "vector", "spans", "excerpt", "masks", "words", "tree"
]
_CONLLU_FIELDS = ("lemma", "upos", "xpos", "feats", "head", "deprel", "deps")


@dataclass(frozen=True)
class View:
    """Says what a prediction is, and which of its keys and which input play which part.

    The server's page, the report and CoNLL output go by this. Set it on a decoder's class, as in
    `view = View("label", "grade", score=None)`. A prediction that does not fit its view is shown as JSON.

    `key` is the key of the answer itself, and `kind` says what is under it:

    - "label": a label, with its probability under `score` unless that is None.
    - "labels": a list of labels, with a list of their probabilities under `score`.
    - "choice": an index into the list that is the input named `input`, with a `score` as for a label.
    - "number", "probability" or "vector": any number, a number from 0 to 1, or a list of numbers.
    - "spans": a list of `{"start", "end", "label"}`, in characters of `input`. They may overlap, and may have a
      `score`. If the list is empty and `tags` is set, each word is marked with its tag at its `offsets` instead.
    - "excerpt": a piece of `input`, or "" for none, with "start", "end" and a `score` beside it.
    - "masks": a list of `{"start", "end", "token", "top_k"}`, one for each gap in `input`.
    - "words": a list with a value for each of the `words`.
    - "tree": a list with the head of each of the `words`, from 1 and with 0 for the root. `tags` labels the arcs.
    - "json": anything else. It needs no `key`.

    Whatever its kind, a prediction that has a list under `words` is word by word. CoNLL output gives a column to
    each of its lists that has one plain value for each word. `conllu` maps a field of CoNLL-U to the key that
    fills it, as in `{"lemma": "lemmas"}`. Unless it says otherwise, "head" and "deprel" are filled by a tree's `key`
    and `tags`, and for the other kinds by "heads" and "relations".
    """

    kind: ViewKind = "json"
    key: str | None = None
    _: KW_ONLY
    score: str | None = "score"
    input: str = "text"
    words: str = "words"
    offsets: str = "offsets"
    tags: str | None = None
    conllu: Mapping[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.kind not in get_args(ViewKind):
            raise ConfigError(unknown("view", self.kind, get_args(ViewKind)))
        if self.key is None and self.kind != "json":
            raise ConfigError(f'The view {self.kind!r} needs the key of the answer, as in View({self.kind!r}, "KEY").')
        for name in self.conllu:
            if name not in _CONLLU_FIELDS:
                raise ConfigError(unknown("CoNLL-U field", name, _CONLLU_FIELDS))
        heads, relations = (self.key, self.tags) if self.kind == "tree" else ("heads", "relations")
        arcs = {name: key for name, key in (("head", heads), ("deprel", relations)) if key}
        object.__setattr__(self, "conllu", arcs | dict(self.conllu))
