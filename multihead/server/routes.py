"""What the server answers at each path."""

import asyncio
import json
import traceback
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from hmac import compare_digest
from importlib.resources import files
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.responses import JSONResponse, PlainTextResponse, RedirectResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from pydantic import BaseModel
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.types import Receive, Scope, Send

from multihead import __version__
from multihead.core.errors import MultiheadError
from multihead.inference.model import InferenceModel
from multihead.readers.cells.kinds import sample_of
from multihead.server import Limits
from multihead.server.batching import Answers, Batcher
from multihead.server.log import LOG
from multihead.server.messages import (
    EmbedResponse,
    Health,
    PredictResponse,
    Problem,
    RequestParser,
    embed_schema,
    predict_schema,
)
from multihead.server.metrics import Metrics

LINGER_SECONDS = 10
_SAMPLE = "Book a table in Oslo"

_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript"}
# The browser itself then refuses outside assets and inline scripts.
_HEADERS = {"Content-Security-Policy": "default-src 'self'; img-src data:", "Cache-Control": "no-cache"}


def build_app(
    model: InferenceModel, batcher: Batcher, metrics: Metrics, limits: Limits, *, version: str, api_key: str | None
) -> FastAPI:
    # FastAPI's own docs pages load their scripts from other hosts.
    app = FastAPI(title="multihead", version=__version__, docs_url=None, redoc_url=None)
    schemas = {"/predict": predict_schema(model, limits), "/embed": embed_schema(limits)}
    parsers = {route: RequestParser(schema, model, limits) for route, schema in schemas.items()}
    kinds = {name: parser.needs for name, parser in model.parsers.items()}
    about: dict[str, Any] = {
        "version": version,
        "needs_key": api_key is not None,
        "tasks": list(model.tasks),
        "needs": {name: list(keys) for name, keys in kinds.items()},
        "kinds": kinds,
        "views": model.views,
    }
    refusals = _refusals(limits, has_key=api_key is not None)

    async def answer(route: str, request: Request) -> Response:
        with metrics.request_seconds.labels(route).time():
            response = _unless_allowed(request, api_key) or await _answer(request, parsers[route], batcher, limits)
        metrics.requests.labels(route, response.status_code).inc()
        return response

    @app.post("/predict", operation_id="predict", response_model=PredictResponse, responses=refusals)
    async def predict(request: Request) -> Response:
        """Answers each input with the model's tasks. Concurrent requests share passes through the encoder."""
        return await answer("/predict", request)

    @app.post("/embed", operation_id="embed", response_model=EmbedResponse, responses=refusals)
    async def embed(request: Request) -> Response:
        """Gives each text's vector from the last layer of the shared encoder."""
        return await answer("/embed", request)

    @app.get("/metrics", operation_id="metrics", response_class=PlainTextResponse)
    async def counts(request: Request) -> Response:
        """Counts and timings, in Prometheus's text format."""
        refusal = _unless_allowed(request, api_key)
        return refusal or Response(generate_latest(metrics.registry), media_type=CONTENT_TYPE_LATEST)

    @app.get("/health", operation_id="health", response_description="The server is ready.")
    async def health() -> Health:
        """Answers at once, however busy the model is."""
        return Health(status="ok", queue=len(batcher), limits=limits, **about)

    @app.exception_handler(HTTPException)
    async def misdirected(request: Request, error: HTTPException) -> Response:
        cause = f"There is no {request.method} {request.scope['path']:.60}"
        return _problem(error.status_code, f"{cause}. Use POST /predict or GET /health, or see /docs.", error.headers)

    app.add_api_route("/health", health, methods=["HEAD"], include_in_schema=False)
    app.add_route("/docs", lambda _: RedirectResponse("openapi.json"), include_in_schema=False)
    _add_page(app)
    example = {key: sample_of(kind, _SAMPLE) for key, kind in kinds[model.choose(None)[0].name].items()}
    _describe_body(app.openapi(), "/predict", schemas["/predict"], example)
    _describe_body(app.openapi(), "/embed", schemas["/embed"], _SAMPLE)
    if api_key is not None:
        app.openapi()["components"]["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
        for route, method in (("/predict", "post"), ("/embed", "post"), ("/metrics", "get")):
            app.openapi()["paths"][route][method]["security"] = [{"key": []}]
    return app


async def _answer(request: Request, parser: RequestParser, batcher: Batcher, limits: Limits) -> Response:
    try:
        body = await _read_body(request, limits.max_body_bytes)
        if isinstance(body, Response):
            return body
        parsed = parser.parse(body)
        if len(batcher) >= limits.max_queue:
            detail = f"The queue is full, at {limits.max_queue:,} requests. Try again soon, or raise --max-queue."
            return _problem(503, detail, {"Retry-After": "1"})
        answers = await _unless_gone(request, batcher.submit(parsed))
        content = b'"%b":[%b]' % (parsed.answers_key.encode(), b",".join(answer.json for answer in answers))
        if notes := [{"input": at, "note": answer.note} for at, answer in enumerate(answers) if answer.note]:
            content += b',"notes":' + json.dumps(notes).encode()
        return Response(b"{%b}" % content, media_type="application/json")
    except MultiheadError as error:
        return _problem(422, str(error))
    except ClientDisconnect:
        return Response(status_code=400)  # nobody is there to read it
    except Exception as error:
        return _failure(error)


def _unless_allowed(request: Request, api_key: str | None) -> Response | None:
    scheme, _, given = request.headers.get("authorization", "").partition(" ")
    if api_key is None or (scheme.lower() == "bearer" and compare_digest(given.strip().encode(), api_key.encode())):
        return None
    detail = "The API key is missing or wrong. Send it in the header `Authorization: Bearer KEY`."
    return _EarlyRefusal(401, detail, {"WWW-Authenticate": "Bearer"}, unread=True)


class _EarlyRefusal(JSONResponse):
    """Goes out at once, and then discards the rest of the upload.

    To close on unread data would reset the connection, and a client that is still sending would never see why.
    """

    def __init__(self, status: int, detail: str, headers: Mapping[str, str] | None = None, *, unread: bool) -> None:
        super().__init__({"detail": detail}, status, headers)
        self._unread = unread

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await send({"type": "http.response.start", "status": self.status_code, "headers": self.raw_headers})
        await send({"type": "http.response.body", "body": self.body, "more_body": True})
        with suppress(TimeoutError):
            async with asyncio.timeout(LINGER_SECONDS):
                while self._unread and (await receive()).get("more_body"):
                    pass
        await send({"type": "http.response.body"})


async def _read_body(request: Request, limit: int) -> bytes | _EarlyRefusal:
    """The body, or the refusal to send. Raises ClientDisconnect if the client leaves first."""
    detail = f"The body is over the limit of {limit:,} bytes. Send fewer inputs, or raise --max-body-bytes."
    if int(request.headers.get("content-length", 0)) > limit:
        return _EarlyRefusal(413, detail, unread=True)
    body, more = bytearray(), True
    while more:
        message = await request.receive()
        if message["type"] == "http.disconnect":
            raise ClientDisconnect
        body += message.get("body", b"")
        more = message.get("more_body", False)
        if len(body) > limit:
            return _EarlyRefusal(413, detail, unread=more)
    return bytes(body)


async def _unless_gone(request: Request, answers: "asyncio.Future[Answers]") -> Answers:
    # After the body, only a disconnection can come.
    gone: asyncio.Future[Any] = asyncio.ensure_future(request.receive())
    try:
        await asyncio.wait([answers, gone], return_when=asyncio.FIRST_COMPLETED)
        if not answers.done():
            raise ClientDisconnect
        return answers.result()
    finally:
        gone.cancel()
        answers.cancel()


def _problem(status: int, detail: str, headers: Mapping[str, str] | None = None) -> Response:
    return JSONResponse({"detail": detail}, status, headers)


def _failure(error: Exception) -> Response:
    origin = error.__cause__ or error
    place = [(frame.f_code.co_filename, line) for frame, line in traceback.walk_tb(origin.__traceback__)][-1:]
    LOG.error("A request failed.", exc_info=origin, extra={"kind": (type(origin), *place)})
    return _problem(500, f"The server could not answer: {error}. Its log has the traceback.")


def _refusals(limits: Limits, *, has_key: bool) -> dict[int | str, dict[str, Any]]:
    refusals: dict[int | str, str] = {
        **({401: "The API key is missing or wrong."} if has_key else {}),
        413: f"The body is over {limits.max_body_bytes:,} bytes.",
        422: f"The body is not a valid request, or has over {limits.max_inputs:,} inputs, or an input of over "
        f"{limits.max_characters:,} characters, or one that the tasks cannot use; or its answers are over "
        f"{limits.max_response_bytes:,} bytes.",
        500: "The model failed on one of this request's inputs.",
        503: f"The queue holds {limits.max_queue:,} requests already. Try again after `Retry-After` seconds.",
    }
    problems = {status: {"model": Problem, "description": text} for status, text in refusals.items()}
    return {200: {"description": "An answer for each input."}, **problems}


def _describe_body(schema: dict[str, Any], route: str, request: type[BaseModel], example: object) -> None:
    """FastAPI cannot see the body's form, since the route reads the body itself to hold it to its limit."""
    described = request.model_json_schema() | {"examples": [{"inputs": [example]}]}
    schema["components"]["schemas"][request.__name__] = described
    content = {"application/json": {"schema": {"$ref": f"#/components/schemas/{request.__name__}"}}}
    schema["paths"][route]["post"]["requestBody"] = {"required": True, "content": content}


def _add_page(app: FastAPI) -> None:
    for file in files("multihead.server.static").iterdir():
        if kind := _TYPES.get(file.name.rpartition(".")[2]):
            path = "/" if file.name == "index.html" else f"/static/{file.name}"
            app.add_route(path, _sender(file.read_bytes(), kind), include_in_schema=False)


def _sender(content: bytes, kind: str) -> Callable[[Request], Awaitable[Response]]:
    async def send(request: Request) -> Response:
        return Response(content, media_type=kind, headers=_HEADERS)

    return send
