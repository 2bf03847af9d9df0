"""Tells text that is plainly not English, for which an English encoder would do badly."""

import re
from collections import Counter
from collections.abc import Iterable

_ENGLISH = "the of and to is it you that for with this what my are be have on at from not i how can please"
# Function words of German, French, Spanish, Portuguese, Italian and Dutch that are not English words too.
_FOREIGN = (
    "der das und ist nicht ein eine ich mit für auf wie le les et est une je pas des du pour dans el los las que "
    "una por para muy es não uma com em il che di non sono della het een niet voor ik"
)


def is_plainly_not_english(texts: Iterable[str]) -> bool:
    """Whether the texts go by another script, by accents or by foreign function words, or lack English ones."""
    rows = [re.findall(r"[^\W\d_]+", text.lower()) for text in texts]
    words = Counter(word for row in rows for word in row)
    english, foreign = (sum(words[word] for word in known.split()) for known in (_ENGLISH, _FOREIGN))
    foreign += sum(count for word, count in words.items() if not word.isascii())
    sentences = words.total() >= max(200, 8 * len(rows))
    return foreign > max(english, 0.05 * words.total()) or (sentences and english < 0.03 * words.total())
