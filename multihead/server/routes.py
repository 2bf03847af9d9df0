"""What the server answers at each path."""

import asyncio
import traceback
from collections.abc import Mapping
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from multihead import __version__
from multihead.core.errors import MultiheadError
from multihead.server.batching import Answers, Batcher
from multihead.server.bodies import read_body
from multihead.server.checking import read_order
from multihead.server.limits import Limits
from multihead.server.log import LOG
from multihead.server.messages import Health, PredictRequest, PredictResponse, Problem
from multihead.server.pages import add_pages


def build_app(batcher: Batcher, needs: dict[str, list[str] | None], limits: Limits) -> FastAPI:
    """`needs` has the model's tasks, each with the keys that it needs in an input."""
    # FastAPI's own docs pages load their scripts from other hosts.
    app = FastAPI(title="multihead", version=__version__, docs_url=None, redoc_url=None)
    tasks = list(needs)

    @app.post("/predict", operation_id="predict", response_model=PredictResponse, responses=_responses(limits))
    async def predict(request: Request) -> Response:
        """Answers each input with the model's tasks. Concurrent requests share passes through the encoder."""
        try:
            body = await read_body(request, limits.max_body_bytes)
            if isinstance(body, Response):
                return body
            order = read_order(body, tasks, limits)
            if len(batcher) >= limits.max_queue:
                detail = f"The queue is full, at {limits.max_queue:,} requests. Try again soon, or raise --max-queue."
                return _problem(503, detail, {"Retry-After": "1"})
            return JSONResponse({"predictions": await _unless_gone(request, batcher.submit(order))})
        except MultiheadError as error:
            return _problem(422, str(error))
        except ClientDisconnect:
            return Response(status_code=400)  # nobody is there to read it
        except Exception as error:
            return _failure(error)

    @app.get("/health", operation_id="health", response_description="The server is ready.")
    async def health() -> Health:
        """Answers at once, however busy the model is."""
        return Health(status="ok", tasks=tasks, needs=needs, queue=len(batcher), limits=limits)

    @app.exception_handler(HTTPException)
    async def misdirected(request: Request, error: HTTPException) -> Response:
        cause = f"There is no {request.method} {request.scope['path']:.60}"
        return _problem(error.status_code, f"{cause}. Use POST /predict or GET /health, or see /docs.", error.headers)

    app.add_api_route("/health", health, methods=["HEAD"], include_in_schema=False)
    add_pages(app)
    _describe_body(app.openapi(), limits)
    return app


async def _unless_gone(request: Request, answers: "asyncio.Future[Answers]") -> Answers:
    gone: asyncio.Future[Any] = asyncio.ensure_future(
        request.receive()
    )  # after the body, only a disconnection can come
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


def _responses(limits: Limits) -> dict[int | str, dict[str, Any]]:
    refusals: dict[int | str, str] = {
        413: f"The body is over {limits.max_body_bytes:,} bytes.",
        422: f"The body is not a valid request, or has over {limits.max_inputs:,} inputs, or an input of over "
        f"{limits.max_characters:,} characters, or one that the tasks cannot use.",
        500: "The model failed on one of this request's inputs.",
        503: f"The queue holds {limits.max_queue:,} requests already. Try again after `Retry-After` seconds.",
    }
    problems = {status: {"model": Problem, "description": text} for status, text in refusals.items()}
    return {200: {"description": "The predictions."}, **problems}


def _describe_body(schema: dict[str, Any], limits: Limits) -> None:
    """FastAPI cannot see the body's form, since `predict` reads the body itself to hold it to its limit."""
    place = "#/components/schemas/"
    own = PredictRequest.model_json_schema(ref_template=place + "{model}")
    own["properties"]["inputs"]["maxItems"] = limits.max_inputs
    own["properties"]["top_k"]["anyOf"][0]["maximum"] = limits.max_top_k
    schema["components"]["schemas"] = {"PredictRequest": own, **own.pop("$defs"), **schema["components"]["schemas"]}
    content = {"application/json": {"schema": {"$ref": place + "PredictRequest"}}}
    schema["paths"]["/predict"]["post"]["requestBody"] = {"required": True, "content": content}
