"""The JSON that goes in and out. These classes check a request, and the OpenAPI schema is made from them."""

import codecs
import json
from functools import cached_property
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError, WithJsonSchema, create_model
from pydantic_core import ErrorDetails, from_json

from multihead.core.errors import DataError, listing, unknown
from multihead.decoding.base import View
from multihead.inference.inputs import as_input
from multihead.inference.model import InferenceModel
from multihead.server import Limits

EXAMPLE = '{"inputs": ["a text"]}'

_STRINGS = {"type": "array", "items": {"type": "string"}}
_SCHEMAS: dict[str | None, dict[str, Any]] = {
    "text": {"type": "string", "description": "A text."},
    "words": {**_STRINGS, "description": "A text that is split into words already."},
    "texts": {**_STRINGS, "description": "Several texts."},
    "span": {
        "type": "array",
        "items": {"type": "integer"},
        "minItems": 2,
        "maxItems": 2,
        "description": "[start, end]",
    },
    None: {"description": "Whatever the task's reader takes."},
}


class PredictRequest(BaseModel):
    """The body of `POST /predict`."""

    model_config = ConfigDict(extra="forbid", strict=True)

    inputs: list[Any]
    tasks: list[str] | None = None
    top_k: int | None = None

    @cached_property
    def sizes(self) -> list[int]:
        """The characters of each input."""
        given = (as_input(value, f"Input {index}") for index, value in enumerate(self.inputs))
        return [sum(_characters(value) for key, value in values.items() if key != "id") for values in given]


class PredictResponse(BaseModel):
    """The answer to `POST /predict`."""

    predictions: list[dict[str, Any]] = Field(description="For each input, in order, the predictions by task.")


class Health(BaseModel):
    """The answer to `GET /health`."""

    status: Literal["ok"] = Field(description="The model is loaded, and the server takes requests.")
    tasks: list[str] = Field(description="The model's tasks.")
    needs: dict[str, list[str]] = Field(description="The keys that each task needs in an input.")
    kinds: dict[str, dict[str, str | None]] = Field(
        description="For each task, what those keys hold: text, words, texts or span, or null if it does not say."
    )
    views: dict[str, View] = Field(description="How each task's predictions are shown.")
    queue: int = Field(description="The requests that are accepted and not yet answered.")
    limits: Limits = Field(description="The limits in force.")


class Problem(BaseModel):
    """The body of every error."""

    detail: str = Field(description="The cause and the remedy.")


class RequestParser:
    """Holds requests to one model's tasks and one server's limits. `schema` is `PredictRequest`, narrowed to them."""

    def __init__(self, model: InferenceModel, limits: Limits) -> None:
        self._tasks, self._limits = list(model.tasks), limits
        task: Any = Literal[tuple(self._tasks)]
        # An input's values are checked by the tasks that read them, as they are in Python.
        any_input = Annotated[Any, WithJsonSchema({"anyOf": [{"type": "string"}, _input_schema(model)]})]
        inputs = Field(max_length=limits.max_inputs, description="A string stands for an input with only a `text`.")
        tasks = Field(None, min_length=1, description="By default, all that can use an input, bar the auxiliary ones.")
        top_k = Field(None, ge=1, le=limits.max_top_k, description="Adds this many best answers to each prediction.")
        self.schema = create_model(
            "PredictRequest",
            __base__=PredictRequest,
            __doc__=PredictRequest.__doc__,
            inputs=(list[any_input], inputs),
            tasks=(list[task] | None, tasks),
            top_k=(int | None, top_k),
        )

    def parse(self, body: bytes) -> PredictRequest:
        """Raises a DataError for anything that is wrong with the body."""
        given = _parse_json(body)
        try:
            request = self.schema.model_validate(given)
        except ValidationError as error:
            # A misspelt key also makes the right one missing, and is the better thing to report.
            first = min(error.errors(), key=lambda details: details["type"] != "extra_forbidden")
            raise DataError(self._explain(first, given)) from None
        for index, (value, size) in enumerate(zip(request.inputs, request.sizes, strict=True)):
            if size > self._limits.max_characters:
                raise DataError(
                    f"Input {index} has {size:,} characters, and the limit is {self._limits.max_characters:,}. "
                    "Split it, or raise --max-characters."
                )
            if isinstance(value, dict) and "id" in value and not _fits_json(value["id"]):
                raise DataError(f"Input {index}: `id` holds a number too large to send back. Give it as a string.")
        return request

    def _explain(self, error: ErrorDetails, given: Any) -> str:
        """Pydantic's finding, with the remedy."""
        if not error["loc"]:
            return f"The body is {_shown(given)}. Send a JSON object, as in {EXAMPLE}."
        key = str(error["loc"][0])
        if error["type"] == "extra_forbidden":
            return unknown("key", key[:60], self.schema.model_fields)
        if error["type"] == "literal_error" and isinstance(error["input"], str):
            return unknown("task", error["input"][:60], self._tasks)
        if error["type"] == "too_long":
            return (
                f"The request has {len(given[key]):,} inputs, and the limit is {self._limits.max_inputs:,}. "
                "Send fewer at a time, or raise --max-inputs."
            )
        remedies = {
            "inputs": f"Give a list, even for one text, as in {EXAMPLE}.",
            "tasks": f"Leave it out, or give a list with some of: {listing(self._tasks)}.",
            "top_k": f"Give a whole number from 1 to {self._limits.max_top_k} (the server's --max-top-k).",
        }
        return f"`{key}` is {_shown(given[key]) if key in given else 'missing'}. {remedies[key]}"


def _input_schema(model: InferenceModel) -> dict[str, Any]:
    pairs = [pair for parser in model.parsers.values() for pair in parser.kinds.items()]
    kinds = dict(pairs) | {key: kind for key, kind in pairs if kind}
    properties = {key: _SCHEMAS[kind] for key, kind in kinds.items()}
    return {
        "type": "object",
        "title": "Input",
        "description": "What the tasks read. Other keys are passed on, for readers and ops of your own.",
        "properties": properties | {"id": {"description": "Comes back with the prediction."}},
    }


def _parse_json(body: bytes) -> Any:
    """Unlike the standard library's, this parser refuses lone surrogates and bounds the depth of nesting."""
    try:
        return from_json(body.removeprefix(codecs.BOM_UTF8), allow_inf_nan=False)
    except ValueError as error:
        raise DataError(f"The body is not valid JSON: {error}. Send JSON in UTF-8, as in {EXAMPLE}.") from None


def _fits_json(value: Any) -> bool:
    try:
        return bool(json.dumps(value, allow_nan=False))
    except ValueError:
        return False


def _characters(value: Any) -> int:
    if isinstance(value, list):
        return sum(_characters(item) + isinstance(item, str) for item in value)
    return len(value) if isinstance(value, str) else 0


def _shown(value: Any) -> str:
    return f"{json.dumps(value, ensure_ascii=False):.60}"
