"""The op `replace` gives what `re.sub` gives, and gives up where that would never end."""

import pickle
import random
import re

import pytest

import multihead as mh
from multihead.readers.ops import Replace, patterns

ATOMS = [
    *["a", "b", "B", "é", "ß", " ", ".", r"\.", r"\n", r"\w", r"\W", r"\d", r"\D", r"\s", r"\S", r"\1", "a{e}"],
    *["[a-c]", "[^a]", r"[^\W\d_]", r"[\s,-]", "[&|~]", "[[:a:]]"],
]
ANCHORS = ["^", "$", r"\A", r"\Z", r"\b", r"\B", "(?<=a)", r"(?<!\w)", "(?=b)", r"(?!\s)"]
REPEATS = ["", "", "", "*", "+", "?", "*?", "+?", "{2}", "{1,2}", "{,2}?"]
GROUPS = ["({})", "(?:{})", "(?i:{})", "(?s:{})", "(?>{})", "(?:{}|b)", "(?(1){}|a)"]
CHARACTERS = "aaabbBé É.,-_&[]:7²٣\n\x1c\xa0\u0301\u093f\u200d北ßs"


def random_pattern(draw, depth=0):
    def part():
        if draw.random() < 0.2:
            return draw.choice(ANCHORS)
        if depth < 2 and draw.random() < 0.25:
            return draw.choice(GROUPS).format(random_pattern(draw, depth + 1)) + draw.choice(["", "", "?", "{2}"])
        return draw.choice(ATOMS) + draw.choice(REPEATS)

    return "".join(part() for _ in range(draw.randint(1, 3)))


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_random_patterns_replace_what_re_does():
    draw = random.Random(0)
    for _ in range(300):
        pattern = draw.choice(["", "", "(?i)", "(?m)", "(?a)", "(?x)"]) + "(?P<first>a)?" + random_pattern(draw)
        replacement = draw.choice(["", "-", r"<\g<0>>", r"\1\n", r"\g<first>\\"])
        try:
            expected = re.compile(pattern)
        except re.error:
            continue
        op = Replace(pattern=pattern, replacement=replacement)
        for text in ("".join(draw.choices(CHARACTERS, k=draw.randint(1, 12))) for _ in range(10)):
            assert op.apply(text) == expected.sub(replacement, text), (pattern, replacement, text)


def test_the_op_can_go_to_another_process():
    assert pickle.loads(pickle.dumps(Replace(pattern=r"(\d)+", replacement=r"\1"))).apply("a 123") == "a 3"


@pytest.mark.parametrize("pattern", [r"(a|aa)+$", r"^(a|a)*\1$", r"(?=(a|aa)+$)a"])
def test_backtracking_is_stopped(pattern, monkeypatch):
    monkeypatch.setattr(patterns, "_SECONDS", 0.05)
    rows = [{"text": "a" * 80 + "!b", "label": "x"}]
    with pytest.raises(mh.DataError, match=r"op replace failed .* backtracks too much"):
        mh.readers.ClassifyReader(rows, ops=[Replace(pattern=pattern)]).read()


@pytest.mark.parametrize(
    "pattern", ["a{999999999}", "(((a?){999}){999}){999}", "a{99999999999}", "(" * 2000 + ")" * 2000], ids=range(4)
)
def test_a_pattern_too_large_to_compile_is_refused(pattern):
    with pytest.raises(mh.ConfigError, match="Mend the expression"):
        Replace(pattern=pattern)


def test_a_text_cannot_be_blown_up():
    with pytest.raises(ValueError, match="10,000,000 characters"):
        Replace(pattern="", replacement="x" * 100_000).apply("a" * 100_000)
