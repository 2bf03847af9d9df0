"""How tags spell spans: which scheme a data set uses, which tag may follow which, and where the spans are."""

import functools
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, pairwise
from typing import Any, NamedTuple

import numpy as np

OUTSIDE = "O"
UNTYPED = "span"

_PREFIXED = re.compile(r"(?P<role>[BIESMLU])(?:[-_](?P<label>.+))?", re.DOTALL)
_SUFFIXED = re.compile(r"(?P<label>.+)[-_](?P<role>[BIESMLU])", re.DOTALL)
_FILLER = re.compile(r"[\[<]?(?:PAD|UNK|CLS|SEP|X)[\]>]?", re.IGNORECASE)
_SAME_ROLE = {"M": "I", "L": "E", "U": "S"}


class Span(NamedTuple):
    """The words, or the characters, from `start` up to `end`."""

    start: int
    end: int
    label: str


@dataclass(frozen=True)
class TagRules:
    """Which tag may follow which, in a size that is linear in the tags. The last index is the sentence's edge.

    Any tag that `starts` may follow any that `closes`. Tag `j` may also follow those in `leaders[j]`, whose span it
    goes on with. The rows of `leaders` are filled up with -1.
    """

    closes: np.ndarray
    starts: np.ndarray
    leaders: np.ndarray

    def allow(self, before: np.ndarray, after: np.ndarray) -> np.ndarray:
        """Whether each tag of `after` may follow its like in `before`. The two are broadcast together."""
        return (self.closes[before] & self.starts[after]) | (self.leaders[after] == before[..., None]).any(axis=-1)


@dataclass(frozen=True)
class Scheme:
    """`name` is BIO, IOB1, IOE, BIOES, BMES, BILOU or plain. With `suffixed`, tags are written as in `PER-B`."""

    name: str = "plain"
    suffixed: bool = False

    @classmethod
    def detect(cls, labels: Collection[str], sequences: Iterable[Sequence[str]] = ()) -> "Scheme":
        """The scheme of a set of tags. Only sequences of them can tell BIO from an IOB1 that has every B tag."""
        tags = [tag for tag in labels if tag != OUTSIDE and not _FILLER.fullmatch(tag)]
        for suffixed, pattern in ((False, _PREFIXED), (True, _SUFFIXED)):
            matches = [match for tag in tags if (match := pattern.fullmatch(tag))]
            letters = {match["role"] for match in matches}
            typed = 2 * sum(bool(match["label"]) for match in matches) > len(tags)
            bare = len(matches) == len(tags) and (("B" in letters and len(labels) > 1) or set(labels) == {"I", "O"})
            if (typed and (not suffixed or "B" in letters)) or bare:
                return cls(cls("BIO", suffixed)._named(letters, labels, sequences), suffixed)
        return cls()

    @classmethod
    def from_facts(cls, facts: Mapping[str, Any]) -> "Scheme":
        return cls(facts.get("scheme", "plain"), facts.get("suffixed", False))

    def to_facts(self) -> dict[str, Any]:
        return {"scheme": self.name, "suffixed": self.suffixed}

    @property
    def plain(self) -> bool:
        return self.name == "plain"

    def parts(self, tag: str) -> tuple[str, str]:
        """A tag's role (B, I, E, S or O) and its label. A plain tag is a span of one word; a stray tag is outside."""
        if self.plain:
            return (OUTSIDE, "") if tag == OUTSIDE else ("S", tag)
        return _parts(tag, self.suffixed)

    def spans(self, tags: Sequence[str]) -> list[Span]:
        """Reads as the CoNLL-2000 script does: a tag that cannot go on with a span starts one."""
        found: list[Span] = []
        open_label = None
        for at, tag in enumerate(tags):
            role, label = self.parts(tag)
            if role in "IE" and label == open_label:
                found[-1] = Span(found[-1].start, at + 1, label)
            elif role != OUTSIDE:
                found.append(Span(at, at + 1, label))
            open_label = label if role in "BI" else None
        return found

    def rules(self, labels: Sequence[str]) -> TagRules:
        parts = [*map(self.parts, labels), (OUTSIDE, "")]
        roles, kinds = (np.array(column) for column in zip(*parts, strict=True))
        is_open, goes_on = np.isin(roles, ["B", "I"]), np.isin(roles, ["I", "E"])
        # A label that lacks the tag which a rule calls for is exempt, or it could never be predicted.
        if self.name == "IOB1":
            goes_on = (roles == "B") & np.isin(kinds, kinds[roles == "I"])
            closes, starts = np.ones(len(parts), bool), ~goes_on
        else:
            closes = ~(is_open & np.isin(kinds, kinds[roles == "E"]))
            starts = ~(goes_on & np.isin(kinds, kinds[roles == "B"]))
        openers = defaultdict(list)
        for tag in np.flatnonzero(is_open).tolist():
            openers[kinds[tag]].append(tag)
        leaders = np.full((len(parts), max(map(len, openers.values()), default=0)), -1)
        for tag in np.flatnonzero(goes_on).tolist():
            own = [before for before in openers[kinds[tag]] if not (closes[before] and starts[tag])]
            leaders[tag, : len(own)] = own
        return TagRules(closes, starts, leaders)

    def allowed(self, labels: Sequence[str]) -> np.ndarray:
        """Whether tag `j` may follow tag `i`, as bool[tags + 1, tags + 1]. The last index is the sentence's edge."""
        tags = np.arange(len(labels) + 1)
        return self.rules(labels).allow(tags[:, None], tags)

    def _named(self, letters: set[str], labels: Collection[str], sequences: Iterable[Sequence[str]]) -> str:
        if letters & {"L", "U"}:
            return "BILOU"
        if "M" in letters:
            return "BMES"
        if letters & {"E", "S"}:
            return "BIOES" if letters & {"B", "S"} else "IOE"
        # Whether a tag opens a span depends on the one before it alone.
        pairs = Counter(pairwise(chain.from_iterable((OUTSIDE, *tags) for tags in sequences)))
        openers: Counter[str] = Counter()
        for pair, count in pairs.items():
            if any(span.start == 1 for span in self.spans(pair)):
                openers[self.parts(pair[1])[0]] += count
        if not openers:
            parts = set(map(self.parts, labels))
            return "BIO" if all(("B", label) in parts for role, label in parts if role == "I") else "IOB1"
        return "IOB1" if openers["I"] > openers["B"] else "BIO"


def bio_tags(spans: Iterable[Span], words: int) -> list[str]:
    """The tags that spell spans which do not overlap."""
    tags = [OUTSIDE] * words
    for start, end, label in spans:
        tags[start:end] = [f"B-{label}", *[f"I-{label}"] * (end - start - 1)]
    return tags


@functools.lru_cache(maxsize=4096)
def _parts(tag: str, suffixed: bool) -> tuple[str, str]:
    match = (_SUFFIXED if suffixed else _PREFIXED).fullmatch(tag)
    return (_SAME_ROLE.get(match["role"], match["role"]), match["label"] or UNTYPED) if match else (OUTSIDE, "")
