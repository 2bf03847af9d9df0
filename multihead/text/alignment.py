"""Lines words up with their pieces, in as many windows as a sentence needs."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

import numpy as np

from multihead.core.batch import Framed, Tokens, flat, offsets_of
from multihead.text.tokenizer import Pieces, Tokenizer
from multihead.text.truncation import room_for
from multihead.text.windows import best_windows, windows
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
    found = tokenizer.pieces(" ".join(words) for words in sentences)
    return [_by_word(words, pieces, tokenizer.unk_id) for words, pieces in zip(sentences, found, strict=True)]


def align(tokenizer: Tokenizer, sentences: Sequence[Sentence], max_len: int, overlap: int) -> Alignment:
    """Windows break between words, and share up to `overlap` pieces. Only a word longer than a window is cut."""
    room = room_for(tokenizer, max_len)
    sequences: list[Framed] = []
    firsts, owners, cut, used = [], [], [], 0
    for index, (ids, sizes) in enumerate(word_pieces(tokenizer, [sentence.words for sentence in sentences])):
        if len(ids) > room and sizes.max() > room:
            ids = ids[np.arange(len(ids)) - np.repeat(offsets_of(sizes)[:-1], sizes) < room]
            sizes = np.minimum(sizes, room)
            cut.append(index)
        starts = offsets_of(sizes)
        spans = [(0, len(sizes))] if len(ids) <= room else windows(len(sizes), room, overlap, sizes)
        shifts = []
        for start, end in spans:
            sequences.append(tokenizer.frame(ids[starts[start] : starts[end]]))
            owners.append(index)
            shifts.append(used + sequences[-1].first_start - starts[start])
            used += len(sequences[-1].ids)
        firsts.append(starts[:-1] + (shifts[0] if len(spans) == 1 else np.array(shifts)[best_windows(spans)]))
    windowed = np.array(owners, np.int64) if len(owners) > len(sentences) else None
    return Alignment(sentences, Tokens.pack(sequences), flat(firsts), offsets_of(list(map(len, firsts))), windowed, cut)


def _by_word(words: Sequence[str], pieces: Pieces, unk_id: int) -> tuple[np.ndarray, np.ndarray]:
    next_starts = list(accumulate(len(word) + 1 for word in words))
    sizes = np.bincount(np.searchsorted(next_starts, pieces.offsets[:, 0], side="right"), minlength=len(words))
    if sizes.all():
        return pieces.ids, sizes
    return np.insert(pieces.ids, np.cumsum(sizes)[sizes == 0], unk_id), np.maximum(sizes, 1)


def _places_in(text: str, words: Sequence[str]) -> list[Place] | None:
    places, at = [], 0
    for word in words:
        if (start := text.find(word, at)) < 0:
            return None
        at = start + len(word)
        places.append((start, at))
    return places
