import json
import random
from itertools import pairwise

import pytest

from multihead.text.words import Splitter
from tests.text.samples import WORDS


def words_of(text, *training):
    splitter = Splitter.learn([sentence.split() for sentence in training])
    saved = Splitter.from_json(json.loads(json.dumps(splitter.to_json())))
    return " ".join(text[start:end] for start, end in saved.split(text))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Fly to Oslo?", "Fly to Oslo ?"),
        ("what's on at 7:30, or 1,000.5 e-mails", "what's on at 7:30 , or 1,000.5 e-mails"),
        ("Oslo,Norway...(maybe)", "Oslo , Norway ... ( maybe )"),
        ("我在北京用iPhone。", "我 在 北 京 用 iPhone 。"),
        ("go👩\u200d👩\u200d👧🇳🇴👍🏽!", "go 👩\u200d👩\u200d👧 🇳🇴 👍🏽 !"),
        ("cafe\u0301s, नमस्ते.", "cafe\u0301s , नमस्ते ."),
        ("@ann_b: #tag! a.b@c.org", "@ann_b : #tag ! a.b@c.org"),
        ("(see https://a.org/x_(y)?q=1&r=2).", "( see https://a.org/x_(y)?q=1&r=2 ) ."),
        ("www.a.org, then", "www.a.org , then"),
        ("\ufeff a\u200b\x02b \n", "a b"),
        ("", ""),
    ],
)
def test_raw_text_is_split_into_words(text, expected):
    assert words_of(text) == expected


def test_words_are_in_order_and_hold_every_character_but_the_blanks():
    learned = Splitter(frozenset({"a.", "?!"}), frozenset({"'s", "l'"}))
    for seed in range(300):
        text = "".join(random.Random(seed).choices([*WORDS, *" .'’\n!l", "\ud800", "\u0301", "http://"], k=12))
        for splitter in (Splitter(), learned, Splitter(characters=True)):
            places = splitter.split(text)
            assert all(start < end for start, end in places)
            assert all(one[1] <= other[0] for one, other in pairwise(places))
            assert "".join(text[start:end] for start, end in places) == "".join(text.split())


def test_a_word_stays_whole_if_training_mostly_has_it_so():
    training = ["to st. louis", "call me.", "call me .", "tell me ."]
    assert words_of("St. Paul, call me.", *training) == "St. Paul , call me ."


def test_clitics_are_split_off_if_training_mostly_does():
    assert words_of("Ann’s don't", "Bo 's ca n't", "it 's is n't") == "Ann ’s do n't"
    assert words_of("l'eau", "l' air", "l' an") == "l' eau"
    assert words_of("Ann's", "Bo 's it's", "Al 's he's she's") == "Ann's"


def test_chinese_is_split_by_character_or_into_the_words_of_training():
    assert words_of("在1998年", "我 在 2 0 0 1 年") == "在 1 9 9 8 年"
    assert words_of("我在北京大学读书", "北京 的 北京大学", "他 读书") == "我 在 北京大学 读书"
