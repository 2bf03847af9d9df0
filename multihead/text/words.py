"""Raw text becomes words, as nearly as is cheap in the way that a task's training data was split."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from typing import Any

import regex

Place = tuple[int, int]

_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}ー"
_LETTER = rf"[[\p{{L}}\p{{N}}_]--[{_UNSPACED}]]"
_RUN = rf"{_LETTER}[{_LETTER}\p{{M}}\u00ad\u200c\u200d]*+"
_IN_URL = rf"[[{_LETTER}\p{{M}}!-~]--[<>\"()]]"
_CHARACTER = r"(?![\s\p{Cc}\u200b\ufeff])\X"
_WORD = regex.compile(
    rf"""
      (?i:https?://|ftp://|www\.) (?:{_IN_URL}|\({_IN_URL}*+\))+ (?<![.,;:!?'\]}}])
    | [@\#]? {_RUN} (?: (?:['’.:/@&+\-‐·]|(?<=\d),(?=\d)) {_RUN} )*+
    | \.{{2,}} | -{{2,}}
    | {_CHARACTER}
    """,
    regex.VERBOSE | regex.VERSION1,
)
_RUNS_AND_MARKS = regex.compile(rf"{_RUN}|{_CHARACTER}", regex.VERSION1)
_CHARACTERS = regex.compile(_CHARACTER)
_CLITICS = (regex.compile(r"(?:n't|'\p{L}{1,2})$"), regex.compile(r"^\p{L}{1,4}'"))
_MAX_WORDS = 10_000
_MAX_LETTERS = 40


@dataclass(frozen=True)
class Splitter:
    """Splits at blanks and around punctuation, and gives each emoji or letter of an unspaced script a word.

    Inner punctuation (`7:30`, `what's`), `@name`, `#tag` and URLs stay whole. The fields, in lower case, are the
    training data's exceptions: `whole` words such as `st.`, `clitics` such as `n't` and `l'` that it splits off,
    and whether its words are single `characters`. With `at_every_mark`, no punctuation stays inside a word.
    """

    whole: frozenset[str] = frozenset()
    clitics: frozenset[str] = frozenset()
    characters: bool = False
    at_every_mark: bool = False

    @classmethod
    def learn(cls, sentences: Iterable[Sequence[str]], *, at_every_mark: bool = False) -> "Splitter":
        """Adopts each exception that the sentences follow more often than not. It goes over them several times."""
        if any(map(any, sentences)) and not any(len(word) > 1 for word in chain.from_iterable(sentences)):
            return cls(characters=True)
        # Most words are plain letters and digits, and none of those can be an exception.
        odd = (word for word in chain.from_iterable(sentences) if not (word.isalnum() and word.isascii()))
        folded = Counter(map(_fold, odd))
        apart: Counter[str] = Counter()
        for word, count in folded.items():
            for pattern in _CLITICS if "'" in word else ():
                if clitic := pattern.search(word):
                    apart[clitic[0]] += count if clitic[0] == word else -count
        clitics = frozenset(clitic for clitic, lead in apart.items() if lead > 1)  # one case is as likely a slip
        splitter = cls(clitics=clitics, at_every_mark=at_every_mark)
        return replace(splitter, whole=splitter._kept_whole(folded, sentences))

    @classmethod
    def from_json(cls, saved: Mapping[str, Any]) -> "Splitter":
        whole, clitics = (frozenset(saved.get(key, ())) for key in ("whole", "clitics"))
        return cls(whole, clitics, saved.get("characters", False), saved.get("at_every_mark", False))

    def to_json(self) -> dict[str, Any]:
        saved = {"whole": sorted(self.whole), "clitics": sorted(self.clitics), "characters": self.characters}
        # Runs are told apart by what they save, so those from before this field must go on saving the same.
        return saved | {"at_every_mark": True} if self.at_every_mark else saved

    def split(self, text: str) -> list[Place]:
        """Each word's (start, end) in the text."""
        pattern = _CHARACTERS if self.characters else _RUNS_AND_MARKS if self.at_every_mark else _WORD
        places = [match.span() for match in pattern.finditer(text)]
        if self.clitics and ("'" in text or "’" in text):
            places = [part for place in places for part in self._without_clitic(text, *place)]
        return list(self._joined(text, places)) if self.whole else places

    @cached_property
    def _beginnings(self) -> frozenset[str]:
        return frozenset(word[:size] for word in self.whole for size in range(1, len(word)))

    def _without_clitic(self, text: str, start: int, end: int) -> list[Place]:
        word = _fold(text[start:end])
        for pattern in _CLITICS:
            if (clitic := pattern.search(word)) and clitic[0] in self.clitics and len(clitic[0]) < end - start:
                cut = end - len(clitic[0]) if clitic.start() else start + len(clitic[0])
                return [(start, cut), (cut, end)]
        return [(start, end)]

    def _joined(self, text: str, places: list[Place]) -> Iterator[Place]:
        """Joins the longest run of touching words that spells a whole one."""
        at = 0
        while at < len(places):
            start, last, reach = places[at][0], at, at
            while (
                reach + 1 < len(places)
                and places[reach][1] == places[reach + 1][0]
                and _fold(text[start : places[reach][1]]) in self._beginnings
            ):
                reach += 1
                last = reach if _fold(text[start : places[reach][1]]) in self.whole else last
            yield start, places[last][1]
            at = last + 1

    def _kept_whole(self, counts: Counter[str], sentences: Iterable[Sequence[str]]) -> frozenset[str]:
        """The words that `split` breaks up, though the sentences have them whole more often than in those parts."""
        by_first: defaultdict[str, dict[tuple[str, ...], str]] = defaultdict(dict)
        votes: Counter[str] = Counter()
        for word, count in counts.items():
            if len(word) <= _MAX_LETTERS and not (word.isascii() and word.isalnum()):
                parts = tuple(word[start:end] for start, end in self.split(word))
                if len(parts) > 1 and "".join(parts) == word:
                    by_first[parts[0]][parts], votes[word] = word, count
        sizes = {first: set(map(len, runs)) for first, runs in by_first.items()}
        for sentence in sentences if votes else ():
            words = tuple(map(_fold, sentence))
            for at, first in enumerate(words):
                for size in sizes.get(first, ()):
                    if at + size <= len(words) and (found := by_first[first].get(words[at : at + size])):
                        votes[found] -= 1
        return frozenset(word for word, _ in (+votes).most_common(_MAX_WORDS))


def _fold(word: str) -> str:
    return word.lower().replace("’", "'")
