"""The JSON that goes in and out. These classes check a request, and the OpenAPI schema is made from them."""

import codecs
import json
from collections.abc import Iterator
from functools import cached_property
from typing import Annotated, Any, ClassVar, Literal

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


class ModelRequest(BaseModel):
    """What the requests share that the model answers."""

    model_config = ConfigDict(extra="forbid", strict=True)
    answers_key: ClassVar[str]

    inputs: list[Any]

    @cached_property
    def sizes(self) -> list[int]:
        """The characters of each input."""
        given = (as_input(value, f"Input {index}") for index, value in enumerate(self.inputs))
        return [sum(_characters(value) for key, value in values.items() if key != "id") for values in given]

    @cached_property
    def options(self) -> dict[str, Any]:
        """Requests with equal options can share a pass."""
        return self.model_dump(exclude={"inputs"})

    def costs(self, model: InferenceModel) -> list[int]:
        """The characters that each input counts for in a pass."""
        return self.sizes

    def answer(self, model: InferenceModel, inputs: list[Any]) -> Iterator[tuple[Any, str | None]]:
        """For each of the inputs of one pass, its answer, and a note if it was cut."""
        raise NotImplementedError


class PredictRequest(ModelRequest):
    """The body of `POST /predict`."""

    answers_key = "predictions"

    tasks: list[str] | None = None
    top_k: int | None = None

    def costs(self, model: InferenceModel) -> list[int]:
        names, given = [task.name for task in model.choose(self.tasks)], zip(self.sizes, self.inputs, strict=True)
        # The k best sequences of tags make an answer about k times as long.
        return [(self.top_k or 1) * (size + model.cost(as_input(value, "An input"), names)) for size, value in given]

    def answer(self, model: InferenceModel, inputs: list[Any]) -> Iterator[tuple[Any, str | None]]:
        for row, answer in model.predict(inputs, self.tasks, top_k=self.top_k, batch_size=len(inputs)):
            yield answer, f"It was too long for {listing(row.cut_for)}, and was cut." if row.cut_for else None


class EmbedRequest(ModelRequest):
    """The body of `POST /embed`."""

    answers_key = "vectors"

    pooling: Literal["mean", "first"] = Field("mean", description="The mean over a text's tokens, or its first one.")

    def answer(self, model: InferenceModel, inputs: list[Any]) -> Iterator[tuple[Any, str | None]]:
        for vector, was_cut in model.embed(inputs, -1, self.pooling):
            yield vector.tolist(), "It was too long for the encoder, and was cut." if was_cut else None


class Note(BaseModel):
    """Something that the caller should know about one input's answer."""

    input: int = Field(description="The input's place in the request, from 0.")
    note: str


class PredictResponse(BaseModel):
    """The answer to `POST /predict`."""

    predictions: list[dict[str, Any]] = Field(description="For each input, in order, the predictions by task.")
    notes: list[Note] = Field([], description="Only there if a text was cut.")


class EmbedResponse(BaseModel):
    """The answer to `POST /embed`."""

    vectors: list[list[float]] = Field(description="For each input, in order, the shared encoder's vector.")
    notes: list[Note] = Field([], description="Only there if a text was cut.")


class Health(BaseModel):
    """The answer to `GET /health`."""

    status: Literal["ok"] = Field(description="The model is loaded, and the server takes requests.")
    version: str = Field(description="That given as --model-version, or else a digest of the model.")
    needs_key: bool = Field(description="Whether the model answers only requests that have the API key.")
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


def predict_schema(model: InferenceModel, limits: Limits) -> type[ModelRequest]:
    """`PredictRequest`, narrowed to one model's tasks and one server's limits."""
    task: Any = Literal[tuple(model.tasks)]
    # An input's values are checked by the tasks that read them, as they are in Python.
    any_input = Annotated[Any, WithJsonSchema({"anyOf": [{"type": "string"}, _input_schema(model)]})]
    inputs = Field(max_length=limits.max_inputs, description="A string stands for an input with only a `text`.")
    tasks = Field(None, min_length=1, description="By default, all that can use an input, bar the auxiliary ones.")
    top_k = Field(None, ge=1, le=limits.max_top_k, description="Adds this many best answers to each prediction.")
    fields = {"inputs": (list[any_input], inputs), "tasks": (list[task] | None, tasks), "top_k": (int | None, top_k)}
    return _narrowed(PredictRequest, fields)


def embed_schema(limits: Limits) -> type[ModelRequest]:
    return _narrowed(EmbedRequest, {"inputs": (list[str], Field(max_length=limits.max_inputs, description="Texts."))})


def _narrowed(base: type[ModelRequest], fields: dict[str, Any]) -> type[ModelRequest]:
    return create_model(base.__name__, __base__=base, __doc__=base.__doc__, **fields)


class RequestParser:
    """Holds requests to a schema and to the server's limits."""

    def __init__(self, schema: type[ModelRequest], model: InferenceModel, limits: Limits) -> None:
        self.schema, self._tasks, self._limits = schema, list(model.tasks), limits

    def parse(self, body: bytes) -> ModelRequest:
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
        if key == "tasks" and error["type"] == "literal_error" and isinstance(error["input"], str):
            return unknown("task", error["input"][:60], self._tasks)
        if error["type"] == "too_long":
            return (
                f"The request has {len(given[key]):,} inputs, and the limit is {self._limits.max_inputs:,}. "
                "Send fewer at a time, or raise --max-inputs."
            )
        if key == "inputs" and len(error["loc"]) > 1:
            return f"Input {error['loc'][1]} is {_shown(error['input'])}. Give a text."
        remedies = {
            "pooling": 'Give "mean" or "first".',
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
