"""Builds HTML. A plain string is always text; only what `tag` returns is markup."""

import html
import re
from collections.abc import Iterable
from dataclasses import dataclass
from importlib import resources
from pathlib import Path
from typing import Any

from multihead.core.files import atomic_write

# A browser would drop these or let them turn the rest of a line around.
_HIDDEN = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


@dataclass(frozen=True, slots=True)
class Markup:
    html: str


# The policy is a second guard: should any text ever get through as markup, it could neither run nor fetch.
_META = Markup(
    '<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">'
    "<meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; style-src 'unsafe-inline'\">"
)


def tag(name: str, /, *children: Any, **attributes: object) -> Markup:
    """`name` may go on with classes, as in "td.number". A child is markup, text, None, or an iterable of those."""
    name, *classes = name.split(".")
    attributes = {"class": " ".join(classes) or None} | attributes
    written = "".join(
        f' {key.replace("_", "-")}="{_escaped(value)}"' for key, value in attributes.items() if value is not None
    )
    return Markup(f"<{name}{written}>{_joined(children)}</{name}>")


def table(head: Iterable[Any], rows: Iterable[Iterable[Any]], *, texts: int = 1) -> Markup:
    """The first `texts` columns hold text, and the others numbers."""

    def row(cell: str, values: Iterable[Any]) -> Markup:
        return tag("tr", (tag(cell if at < texts else f"{cell}.number", value) for at, value in enumerate(values)))

    return tag("div.scroll", tag("table", tag("thead", row("th", head)), tag("tbody", (row("td", r) for r in rows))))


def clipped(text: object, limit: int) -> str:
    whole = str(text)
    return whole if len(whole) <= limit else whole[: limit - 1] + "…"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _joined(child: Any) -> str:
    if isinstance(child, Markup):
        return child.html
    if isinstance(child, Iterable) and not isinstance(child, str):
        return "".join(map(_joined, child))
    return "" if child is None else _escaped(child)


def _escaped(value: object) -> str:
    return html.escape(_HIDDEN.sub(lambda found: ascii(found[0])[1:-1], str(value)))


def write_document(path: Path, title: str, body: Markup) -> None:
    """Writes one HTML file that needs no other."""
    style = Markup(resources.files("multihead.report").joinpath("style.css").read_text(encoding="utf-8"))
    head = tag("head", _META, tag("title", f"{title} · multihead"), tag("style", style))
    atomic_write(path, f"<!DOCTYPE html>\n{tag('html', head, tag('body', body), lang='en').html}\n")
