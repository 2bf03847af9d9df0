import random
from itertools import pairwise

import numpy as np
import pytest

from multihead.text.alignment import Sentence, align, word_pieces
from multihead.text.truncation import best_windows, fit, windows
from tests.text.samples import FAMILIES, WORDS, tokenizer_of

AWKWARD = ["", " ", "\u200b", "\x07", "New York", "\ud800", "[SEP]", "x-" * 20]


def test_windows_cover_every_item_within_their_room_and_overlap():
    for seed in range(300):
        rng = random.Random(seed)
        count, room, overlap = rng.randint(0, 40), rng.randint(1, 12), rng.randint(0, 14)
        sizes = [rng.randint(1, room) if seed % 2 else 1 for _ in range(count)]
        spans = windows(count, room, overlap, sizes if seed % 2 else None)
        assert (spans[0][0], spans[-1][1]) == (0, count)
        assert all(sum(sizes[start:end]) <= room for start, end in spans)
        for (start, end), (next_start, next_end) in pairwise(spans):
            assert start < next_start <= end < next_end
            assert sum(sizes[next_start:end]) <= overlap
            assert seed % 2 or end - next_start == min(overlap, room - 1)
        for item, best in enumerate(best_windows(spans)):
            context = [min(item - start, end - 1 - item) for start, end in spans]
            assert context[best] == max(context) >= 0


@pytest.mark.parametrize("name", FAMILIES)
def test_words_get_the_tokens_of_their_sentence_as_one_text(name):
    sentences = [random.Random(seed).choices(WORDS, k=seed % 12) for seed in range(40)]
    aligned = align(tokenizer_of(name), list(map(Sentence.of, sentences)), 512, 0)
    expected, _ = fit(tokenizer_of(name), [" ".join(words) for words in sentences], None, 512)
    assert [s.ids.tolist() for s in aligned.tokens.sequences()] == [s.ids.tolist() for s in expected]
    assert aligned.owners is None


@pytest.mark.parametrize("name", FAMILIES)
def test_each_word_gets_the_pieces_that_it_has_on_its_own(name):
    tokenizer = tokenizer_of(name)
    [(ids, sizes)] = word_pieces(tokenizer, [["so", *WORDS]])
    alone = tokenizer.pieces(f" {word}" for word in WORDS)
    assert [part.tolist() for part in np.split(ids, np.cumsum(sizes))[1:-1]] == [own.ids.tolist() for own in alone]


@pytest.mark.parametrize("name", FAMILIES)
def test_every_word_points_at_its_first_piece_in_a_window_of_its_sentence(name):
    tokenizer = tokenizer_of(name)
    for seed in range(60):
        rng = random.Random(seed)
        sentences = [rng.choices(WORDS + AWKWARD, k=rng.randint(0, 30)) for _ in range(3)]
        max_len = rng.randint(3, 40)
        aligned = align(tokenizer, list(map(Sentence.of, sentences)), max_len, rng.randrange(max_len - 2))
        assert aligned.tokens.lengths.max() <= max_len
        owners = np.repeat(range(3) if aligned.owners is None else aligned.owners, aligned.tokens.lengths)
        for index, (ids, sizes) in enumerate(word_pieces(tokenizer, sentences)):
            firsts = aligned.firsts[aligned.bounds[index] : aligned.bounds[index + 1]]
            assert len(set(firsts.tolist())) == len(sentences[index])
            assert aligned.tokens.token_ids[firsts].tolist() == ids[np.cumsum(sizes) - sizes].tolist()
            assert (owners[firsts] == index).all()
            assert (index in aligned.cut) == (sizes.max(initial=0) > max_len - 2)


def test_a_word_without_pieces_keeps_its_place_as_the_unknown_token():
    [(ids, sizes)] = word_pieces(tokenizer_of(), [["\u200b", "new york", "", "\x07", "city", "\ufeff"]])
    assert tokenizer_of().tokens(ids) == ["[UNK]", "new", "york", "[UNK]", "[UNK]", "city", "[UNK]"]
    assert sizes.tolist() == [1, 2, 1, 1, 1, 1]


def test_words_are_placed_in_their_own_text_if_they_spell_it():
    assert Sentence.of(["a", "b", "?"], " a  b?").places == [(1, 2), (4, 5), (5, 6)]
    assert Sentence.of(["de", "el"], "del") == Sentence("de el", ["de", "el"], [(0, 2), (3, 5)])
