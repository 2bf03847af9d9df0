"""Cuts a text, or a pair of texts, to one sequence."""

from collections.abc import Sequence

from multihead.core.batch import Framed
from multihead.core.errors import ConfigError
from multihead.text.tokenizer import Tokenizer


def room_for(tokenizer: Tokenizer, max_len: int, *, pair: bool = False) -> int:
    """How many pieces of text a sequence holds beside its special tokens: at least one for each text."""
    overhead = tokenizer.overhead(pair)
    if max_len < (least := overhead + 1 + pair):
        raise ConfigError(f"max_len is {max_len}, but special tokens take {overhead}. Set it to {least} or more.")
    return max_len - overhead


def fit(
    tokenizer: Tokenizer, firsts: Sequence[str], seconds: Sequence[str | None] | None, max_len: int
) -> tuple[list[Framed], list[int]]:
    """One sequence of at most `max_len` tokens per text or pair, and the indexes of those that lost text.

    Texts lose their ends, the longer of a pair first. A second text of None leaves the first alone in its sequence.
    """
    seconds = [None] * len(firsts) if seconds is None else seconds
    partners = iter(tokenizer.pieces(text for text in seconds if text is not None))
    sequences, cut = [], []
    for index, (first, text) in enumerate(zip(tokenizer.pieces(firsts), seconds, strict=True)):
        room = room_for(tokenizer, max_len, pair=text is not None)
        if text is None:
            size = len(first)
            sequences.append(tokenizer.frame(first.ids[:room]))
        else:
            second = next(partners)
            size = len(first) + len(second)
            half = (room + (len(first) > len(second))) // 2  # the longer text gets the odd place
            kept = min(len(first), max(half, room - len(second)))
            sequences.append(tokenizer.frame(first.ids[:kept], second.ids[: room - kept]))
        if size > room:
            cut.append(index)
    return sequences, cut
