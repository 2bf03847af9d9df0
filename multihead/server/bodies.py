"""Reads a request's body within its limit, however it is framed."""

import asyncio
from contextlib import suppress

from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse
from starlette.types import Receive, Scope, Send

LINGER_SECONDS = 10


class TooLarge(JSONResponse):
    """Goes out at once, and then discards the rest of the upload.

    To close on unread data would reset the connection, and a client that is still sending would never see why.
    """

    def __init__(self, limit: int, *, unread: bool) -> None:
        detail = f"The body is over the limit of {limit:,} bytes. Send fewer inputs, or raise --max-body-bytes."
        super().__init__({"detail": detail}, 413)
        self._unread = unread

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await send({"type": "http.response.start", "status": self.status_code, "headers": self.raw_headers})
        await send({"type": "http.response.body", "body": self.body, "more_body": True})
        with suppress(TimeoutError):
            async with asyncio.timeout(LINGER_SECONDS):
                while self._unread and (await receive()).get("more_body"):
                    pass
        await send({"type": "http.response.body"})


async def read_body(request: Request, limit: int) -> bytes | TooLarge:
    """The body, or the refusal to send. Raises ClientDisconnect if the client leaves first."""
    if int(request.headers.get("content-length", 0)) > limit:
        return TooLarge(limit, unread=True)
    body, more = bytearray(), True
    while more:
        message = await request.receive()
        if message["type"] == "http.disconnect":
            raise ClientDisconnect
        body += message.get("body", b"")
        more = message.get("more_body", False)
        if len(body) > limit:
            return TooLarge(limit, unread=more)
    return bytes(body)
