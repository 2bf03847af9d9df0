"""Altered copies of texts, for a teacher to label where there are few real ones.

A copy need not keep its text's meaning, since the teacher labels it anew. It only has to stay near the real texts.
"""

import random
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import regex

from multihead.core.seeds import derive_seed

Inputs = Mapping[str, Any]

# Of each word, the chance that it is dropped, and that another takes its place.
_DROPPED, _REPLACED = 0.1, 0.1
# The chance that a text goes on with the end of another.
_SPLICED = 0.25
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
# A word with the blanks before it. In a script that has no blanks, each character is a word.
_WORD = regex.compile(rf"\s*(?:[{_UNSPACED}]\p{{M}}*|[^\s{_UNSPACED}]+)")


def altered_copies(originals: Sequence[Inputs], keys: Sequence[str], rounds: int) -> Iterator[Inputs]:
    """A copy of each original, `rounds` times over. The texts under `keys` change, each a string or a list of words.

    A text gets the same copies in either form, so that the tasks that read it can still share a pass.
    """
    originals = list(map(_in_one_form, originals))
    words = {key: [_words_of(inputs[key]) for inputs in originals if key in inputs] for key in keys}
    for turn in range(rounds):
        for row, inputs in enumerate(originals):
            copy = dict(inputs)
            for key in (key for key in keys if key in inputs):
                draw = random.Random(derive_seed("copy", turn, row, len(_words_of(inputs[key]))))
                text = "".join(_altered(_words_of(inputs[key]), words[key], draw)).strip()
                copy[key] = text if isinstance(inputs[key], str) else text.split()
            yield copy


def _in_one_form(inputs: Inputs) -> Inputs:
    """Words that are split more finely than at the blanks of their text would not change in step with it."""
    words, text = inputs.get("words"), inputs.get("text")
    is_finer = isinstance(words, list) and isinstance(text, str) and words != text.split()
    return {key: value for key, value in inputs.items() if key != "words"} if is_finer else inputs


def _words_of(text: str | Sequence[str]) -> list[str]:
    joined = text if isinstance(text, str) else " ".join(text)
    return list(_WORD.findall(f" {joined}" if " " in joined or joined.isascii() else joined))


def _altered(words: list[str], others: Sequence[list[str]], draw: random.Random) -> list[str]:
    def pick(items: Sequence[Any]) -> Any:
        return items[int(draw.random() * len(items))]  # only `random` gives the same numbers in every Python

    if draw.random() < _SPLICED and len(words) > 1 and len(other := pick(others)) > 1:
        share = 0.25 + draw.random() / 2
        words = words[: round(share * len(words))] + other[round(share * len(other)) :]
    kept = []
    for word in words:
        if (chance := draw.random()) >= _DROPPED:
            kept.append(pick(pick(others) or words) if chance < _DROPPED + _REPLACED else word)
    return kept or words
