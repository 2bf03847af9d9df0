"""The rules that turn a word into its lemma. They are found in the data, and suit any language that has affixes."""

import functools
import json
from collections import defaultdict
from collections.abc import Callable, Sequence
from difflib import SequenceMatcher
from typing import NamedTuple

_CASES: dict[str, Callable[[str], str]] = {"lower": str.lower, "keep": str, "title": str.capitalize}
_CACHED_WORDS = 1 << 16


class EditRule(NamedTuple):
    """Sets a word's case, and replaces what stands before and after its stem.

    A rule with no `stem` replaces the whole word, which is its `old_suffix`.
    """

    case: str
    stem: bool
    old_prefix: str
    new_prefix: str
    old_suffix: str
    new_suffix: str

    @classmethod
    def between(cls, word: str, lemma: str) -> "EditRule":
        """The rule that changes the fewest letters."""
        rules = (cls._in_case(case, change(word), lemma) for case, change in _CASES.items())
        return min(rules, key=lambda rule: rule.size)

    @classmethod
    def _in_case(cls, case: str, word: str, lemma: str) -> "EditRule":
        at, to, size = SequenceMatcher(None, word, lemma, autojunk=False).find_longest_match()
        # One letter that `are` and `be` have in common is chance, unless both start with it.
        if size > 1 or (size and at == to == 0):
            return cls(case, True, word[:at], lemma[:to], word[at + size :], lemma[to + size :])
        return cls(case, False, "", "", word, lemma)

    @classmethod
    def named(cls, label: str) -> "EditRule":
        return cls(*json.loads(label))

    @property
    def label(self) -> str:
        return json.dumps(self, ensure_ascii=False)

    @property
    def size(self) -> int:
        return len(self.old_prefix + self.new_prefix + self.old_suffix + self.new_suffix)

    def apply(self, word: str) -> str | None:
        """The lemma, or None for a word that the rule does not fit."""
        word = _CASES[self.case](word)
        left = len(word) - len(self.old_prefix) - len(self.old_suffix)
        if (
            (left > 0 if self.stem else left == 0)
            and word.startswith(self.old_prefix)
            and word.endswith(self.old_suffix)
        ):
            return self.new_prefix + word[len(self.old_prefix) :][:left] + self.new_suffix
        return None


class Lemmatizer:
    """A task's rules, given by their labels. `candidates(word)` has the numbers of those that fit, by their lemma."""

    def __init__(self, labels: Sequence[str]) -> None:
        self._rules = list(map(EditRule.named, labels))
        self._by_ending: defaultdict[str, list[int]] = defaultdict(list)
        for number, rule in enumerate(self._rules):
            self._by_ending[rule.old_suffix[-1:]].append(number)
        self.candidates = functools.lru_cache(_CACHED_WORDS)(self._candidates)

    def __reduce__(self) -> tuple[type, tuple[list[str]]]:
        return Lemmatizer, ([rule.label for rule in self._rules],)

    def _candidates(self, word: str) -> dict[str, list[int]]:
        endings = {"", *(change(word)[-1:] for change in _CASES.values())}
        found: dict[str, list[int]] = {}
        for number in sorted(number for ending in endings for number in self._by_ending.get(ending, ())):
            if (lemma := self._rules[number].apply(word)) is not None:
                found.setdefault(lemma, []).append(number)
        return found
