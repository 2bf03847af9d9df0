"""Augmentation: fresh noise in the training texts on every pass."""

from random import Random
from typing import Any

from multihead.core.options import Rate
from multihead.readers.ops.base import Augment
from multihead.readers.ops.texts import WORD, edit, result, words_of


class WordDropout(Augment):
    """Drops each word with probability `rate`, but never all of them.

    Further inputs, such as the words' tags, lose the same places as the first.
    """

    def __init__(self, *, rate: Rate = 0.1, **options: Any) -> None:
        super().__init__(**options)
        self._rate = rate

    def apply(self, *values: Any, rng: Random) -> Any:
        count = len(words_of(values[0]))
        kept = [place for place in range(count) if rng.random() >= self._rate]
        if count and not kept:
            kept = [rng.randrange(count)]
        return result([self._keep(value, kept, count) for value in values])

    @staticmethod
    def _keep(value: Any, kept: list[int], count: int) -> Any:
        words = words_of(value)
        if words and len(words) != count:
            raise ValueError(f"its inputs have {count} and {len(words)} items; give each text of a pair its own op")
        if not words or len(kept) == count:
            return value
        left = [words[place] for place in kept]
        return left if isinstance(value, list) else ("\x02" if "\x02" in value else " ").join(left)


class Typos(Augment):
    """With probability `rate`, a word of three letters or more has one swapped with the next, dropped or doubled."""

    def __init__(self, *, rate: Rate = 0.05, **options: Any) -> None:
        super().__init__(**options)
        self._rate = rate

    def apply(self, *values: Any, rng: Random) -> Any:
        return edit(lambda text: WORD.sub(lambda word: self._mistyped(word[0], rng), text), values)

    def _mistyped(self, word: str, rng: Random) -> str:
        places = [place for place in range(len(word) - 1) if word[place : place + 2].isalpha()]
        if len(places) < 2 or rng.random() >= self._rate:
            return word
        at = rng.choice(places)
        first, second = word[at], word[at + 1]
        return word[:at] + rng.choice((second + first, first, first + first + second)) + word[at + 2 :]
