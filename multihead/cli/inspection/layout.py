"""Lays users' text out for a terminal."""

import unicodedata
from collections.abc import Iterator, Sequence

from rich.cells import cell_len

_DIRECTION_CONTROLS = "\u202a\u202b\u202c\u202d\u202e\u2066\u2067\u2068\u2069"


def visible(text: object, limit: int = 400) -> str:
    """The text on one line, with what would steer the terminal spelled out, and a count in place of a long tail."""
    whole = str(text)
    shown = "".join(ascii(char)[1:-1] if _steers(char) else char for char in whole[:limit])
    return shown + (f"… ({len(whole) - limit:,} more characters)" if len(whole) > limit else "")


def lined_up(pairs: Sequence[tuple[str, str]], width: int) -> Iterator[tuple[str, str]]:
    """Lines in twos, each item above its mate, no wider than `width` cells. A Chinese character takes two cells."""
    above = below = ""
    for pair in pairs:
        top, bottom = (visible(item, 60) for item in pair)
        cells = max(cell_len(top), cell_len(bottom))
        if above and cell_len(above) + cells > width:
            yield above.rstrip(), below.rstrip()
            above = below = ""
        above += top + " " * (cells + 2 - cell_len(top))
        below += bottom + " " * (cells + 2 - cell_len(bottom))
    if above:
        yield above.rstrip(), below.rstrip()


def _steers(char: str) -> bool:
    return unicodedata.category(char) in ("Cc", "Cs", "Zl", "Zp") or char in _DIRECTION_CONTROLS
