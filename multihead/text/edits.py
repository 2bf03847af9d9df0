"""Follows places in a text to where they are after it has been edited, as by an op."""

import functools
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from difflib import SequenceMatcher
from operator import eq, itemgetter

from multihead.text.words import Place, Splitter

_SPLITTER = Splitter(at_every_mark=True)


def words_of(place: Sequence[int], words: Sequence[Place]) -> tuple[int, int]:
    """The first word that a place touches, and the one after its last."""
    return bisect_right(words, place[0], key=itemgetter(1)), bisect_left(words, place[1], key=itemgetter(0))


def moved(place: Place, before: str, after: str) -> Place | None:
    """The place of what has become of these words, or None if nothing is left of them."""
    if before == after or (len(before) == len(after) and before.lower() == after.lower()):
        return place
    words, fates = _fates(before, after)
    left = [fate for fate in fates[slice(*words_of(place, words))] if fate]
    return (left[0][0], left[-1][1]) if left else None


@functools.lru_cache(maxsize=4)  # a text's spans are asked for one after another
def _fates(before: str, after: str) -> tuple[list[Place], list[Place | None]]:
    """Each word's place before the edit, and after it. Words that were replaced together share their new place."""
    old, new = _SPLITTER.split(before), _SPLITTER.split(after)
    was, now = ([text[start:end].lower() for start, end in words] for text, words in ((before, old), (after, new)))
    matcher = SequenceMatcher(None, was, now, autojunk=False)
    # Where most words have been mistyped, a repeated one may be the best match that there is, in the wrong place.
    if len(was) == len(now) and sum(map(eq, was, now)) >= sum(block.size for block in matcher.get_matching_blocks()):
        return old, list(new)
    fates: list[Place | None] = []
    for _, start, end, first, stop in matcher.get_opcodes():
        whole = (new[first][0], new[stop - 1][1]) if stop > first else None
        fates += new[first:stop] if end - start == stop - first else [whole] * (end - start)
    return old, fates
