"""Options that describe the training file are set aside for another file that plainly differs from it."""

from dataclasses import replace

from multihead.readers.formats.request import Request

_TELLING = (".tsv", ".csv", ".json", ".jsonl", ".parquet", ".xlsx", ".conll", ".conllu")


def loosen(request: Request, suffix: str, head: bytes) -> Request:
    """`head` is the file's first bytes."""
    is_utf8 = not head.isascii() and "\ufffd" not in head.decode(errors="replace")[:-1]
    if is_utf8:
        request = replace(request, encoding=None)
    first = head.decode(errors="ignore").replace("\0", "").lstrip("\ufeff").partition("\n")[0]
    # A file to predict may be plain lines whatever the training file was, and sentences have commas.
    maybe_lines = request.keep_blank and suffix not in (".csv", ".tsv")
    marks = request.delimiter or "\t,;|"
    cells = max((first.split(mark) for mark in marks if not (maybe_lines and mark in ",;")), key=len, default=[first])
    is_table = len(cells) > 1 and not first.lstrip().startswith(("{", "["))
    if not is_table:
        request = replace(request, delimiter=None)
    is_lines = maybe_lines and not is_table and suffix != ".xlsx"
    if is_lines or (request.header is False and any(map(request.knows, cells))):
        request = replace(request, header=None)
    if suffix in _TELLING or request.keep_blank:
        request = replace(request, format=None)
    return request
