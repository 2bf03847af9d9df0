"""The frame of a report: one HTML file that needs no other."""

from importlib import resources
from pathlib import Path

from multihead.core.files import atomic_write
from multihead.report.markup import Markup, tag

# The policy is a second guard: should any text ever get through as markup, it could neither run nor fetch.
_META = Markup(
    '<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">'
    "<meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; style-src 'unsafe-inline'\">"
)


def write_document(path: Path, title: str, body: Markup) -> None:
    style = Markup(resources.files("multihead.report").joinpath("style.css").read_text(encoding="utf-8"))
    head = tag("head", _META, tag("title", f"{title} · multihead"), tag("style", style))
    atomic_write(path, f"<!DOCTYPE html>\n{tag('html', head, tag('body', body), lang='en').html}\n")
