"""Compares two answers as SQuAD's evaluation script does, and Chinese ones character by character."""

import re
import string
import unicodedata
from collections import Counter
from collections.abc import Sequence

_HAN = re.compile("[\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U0003134f]")
_ARTICLES = re.compile(r"\b(?:a|an|the)\b")
_NO_PUNCTUATION = str.maketrans("", "", string.punctuation)


def judge_answer(predicted: str, answers: Sequence[str], question: str) -> tuple[float, float]:
    """The best F1 and the best exact match over the right answers. With none, only an empty answer is right."""
    chinese = any(map(_HAN.search, (question, *answers)))
    units = _units(predicted, chinese)
    right = [found for answer in answers if (found := _units(answer, chinese))] or [[]]
    return max(_f1(units, one) for one in right), float(units in right)


def _units(text: str, chinese: bool) -> list[str]:
    text = text.lower().translate(_NO_PUNCTUATION)
    if chinese:
        text = _HAN.sub(r" \g<0> ", "".join(c for c in text if not unicodedata.category(c).startswith("P")))
    return _ARTICLES.sub(" ", text).split()


def _f1(one: list[str], other: list[str]) -> float:
    return 2 * (Counter(one) & Counter(other)).total() / (len(one) + len(other)) if one or other else 1.0
