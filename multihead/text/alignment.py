"""Lines words up with their pieces, in as many windows as a sentence needs."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, chain, pairwise

import numpy as np

from multihead.core.batch import Tokens, flat, offsets_of, ranges
from multihead.text.tokenizer import Tokenizer, frame_all
from multihead.text.truncation import best_windows, room_for, windows
from multihead.text.words import Place


@dataclass(frozen=True, slots=True)
class Sentence:
    """Word `i` is `text[start:end]`, where `(start, end)` is `places[i]`."""

    text: str
    words: Sequence[str]
    places: Sequence[Place]

    @classmethod
    def of(cls, words: Sequence[str], text: str | None = None) -> "Sentence":
        """Finds the words in their text. With none, or one that they do not spell, the text is the words joined."""
        if text is not None and (places := _places_in(text, words)) is not None:
            return cls(text, words, places)
        starts = accumulate((len(word) + 1 for word in words), initial=0)
        return cls(" ".join(words), words, [(at, at + len(word)) for at, word in zip(starts, words, strict=False)])


@dataclass(frozen=True)
class Alignment:
    """Sentences as the encoder reads them.

    Sentence `i` has the words `bounds[i] : bounds[i + 1]` of the batch. `firsts` gives each word's first piece as a
    place in `tokens`, in the window where the word has the most context. `owners` and `cut` are as in a TaskBatch.
    """

    sentences: Sequence[Sentence]
    tokens: Tokens
    firsts: np.ndarray
    bounds: np.ndarray
    owners: np.ndarray | None
    cut: Sequence[int]


def word_pieces(tokenizer: Tokenizer, sentences: Sequence[Sequence[str]]) -> list[tuple[np.ndarray, np.ndarray]]:
    """Each sentence's piece ids, and how many of them each word has. A word with none gets the unknown token.

    The words are tokenized as one text, so that a task that reads that text gets the same ids.
    """
    ids, sizes, bounds = _by_word(tokenizer, sentences)
    starts = offsets_of(sizes)
    return [(ids[starts[a] : starts[b]], sizes[a:b]) for a, b in pairwise(bounds)]


def align(tokenizer: Tokenizer, sentences: Sequence[Sentence], max_len: int, overlap: int) -> Alignment:
    """Windows break between words, and share up to `overlap` pieces. Only a word longer than a window is cut."""
    room = room_for(tokenizer, max_len)
    ids, sizes, bounds = _by_word(tokenizer, [sentence.words for sentence in sentences])
    sentence_of = np.repeat(np.arange(len(sentences)), np.diff(bounds))
    if cut := sorted(set(sentence_of[sizes > room].tolist())):
        ids, sizes = ids[ranges(offsets_of(sizes)[:-1], np.minimum(sizes, room))], np.minimum(sizes, room)
    starts = offsets_of(sizes)
    long = np.flatnonzero(np.diff(starts[bounds]) > room).tolist()
    spans = {i: windows(bounds[i + 1] - bounds[i], room, overlap, sizes[bounds[i] : bounds[i + 1]]) for i in long}

    counts = np.ones(len(sentences), np.int64)
    counts[long] = list(map(len, spans.values()))
    owners, first_window = np.repeat(np.arange(len(sentences)), counts), offsets_of(counts)
    # Each window's first word and the one after its last; and each word's window.
    edges, window_of = np.stack([bounds[owners], bounds[owners + 1]], axis=1), first_window[sentence_of]
    for i, word_ranges in spans.items():
        edges[first_window[i] : first_window[i + 1]] = bounds[i] + np.array(word_ranges)
        window_of[bounds[i] : bounds[i + 1]] += best_windows(word_ranges)
    begins, ends = starts[edges].T
    tokens, places = frame_all(tokenizer, ids, begins, ends - begins)
    return Alignment(
        sentences, tokens, starts[:-1] + (places - begins)[window_of], bounds, owners if long else None, cut
    )


def _by_word(tokenizer: Tokenizer, sentences: Sequence[Sequence[str]]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """All the sentences' piece ids, how many of them each word has, and the sentences' bounds among the words."""
    found = tokenizer.pieces(map(" ".join, sentences))
    bounds = offsets_of(list(map(len, sentences)))
    # Places count characters as if all the sentences were one text.
    word_starts = offsets_of(np.fromiter(map(len, chain.from_iterable(sentences)), np.int64) + 1)
    ids, shifts = flat([pieces.ids for pieces in found]), np.repeat(word_starts[bounds[:-1]], list(map(len, found)))
    places = flat([pieces.offsets[:, 0] for pieces in found]) + shifts
    sizes = np.bincount(np.searchsorted(word_starts[1:], places, side="right"), minlength=bounds[-1])
    if not sizes.all():
        ids, sizes = np.insert(ids, np.cumsum(sizes)[sizes == 0], tokenizer.unk_id), np.maximum(sizes, 1)
    return ids, sizes, bounds


def _places_in(text: str, words: Sequence[str]) -> list[Place] | None:
    places, at = [], 0
    for word in words:
        if (start := text.find(word, at)) < 0:
            return None
        at = start + len(word)
        places.append((start, at))
    return places
