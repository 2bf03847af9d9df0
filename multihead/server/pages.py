"""The two pages, and the files that they load."""

from collections.abc import Awaitable, Callable
from importlib.resources import files

from fastapi import FastAPI, Request, Response

_PAGES = {"index.html": "/", "docs.html": "/docs"}
_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript"}
# The browser itself then refuses outside assets and inline scripts.
_HEADERS = {"Content-Security-Policy": "default-src 'self'; img-src data:", "Cache-Control": "no-cache"}


def add_pages(app: FastAPI) -> None:
    for file in files("multihead.server.static").iterdir():
        if kind := _TYPES.get(file.name.rpartition(".")[2]):
            path = _PAGES.get(file.name, f"/static/{file.name}")
            app.add_route(path, _sender(file.read_bytes(), kind), include_in_schema=False)


def _sender(content: bytes, kind: str) -> Callable[[Request], Awaitable[Response]]:
    async def send(request: Request) -> Response:
        return Response(content, media_type=kind, headers=_HEADERS)

    return send
