"""Checks a request's body before it may join the queue."""

import codecs
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from pydantic_core import from_json

from multihead.core.errors import DataError, listing, unknown
from multihead.inference.inputs import as_input
from multihead.server.limits import Limits
from multihead.server.messages import PredictRequest

EXAMPLE = '{"inputs": ["a text"]}'


@dataclass(frozen=True)
class Order:
    """A sound request. `sizes` has the characters of each input."""

    inputs: Sequence[Mapping[str, Any]]
    sizes: Sequence[int]
    tasks: tuple[str, ...] | None
    top_k: int | None


def read_order(body: bytes, tasks: Sequence[str], limits: Limits) -> Order:
    """Raises a DataError for anything that is wrong with the body."""
    given = _parse(body)
    if not isinstance(given, dict):
        raise DataError(f"The body is {_shown(given)}. Send a JSON object, as in {EXAMPLE}.")
    for key in given:
        if key not in PredictRequest.model_fields:
            raise DataError(unknown("key", key[:60], PredictRequest.model_fields))
    listed = given.get("inputs")
    if not isinstance(listed, list):
        found = _shown(listed) if "inputs" in given else "missing"
        raise DataError(f"`inputs` is {found}. Give a list, even for one text, as in {EXAMPLE}.")
    if len(listed) > limits.max_inputs:
        raise DataError(
            f"The request has {len(listed):,} inputs, and the limit is {limits.max_inputs:,}. "
            "Send fewer at a time, or raise --max-inputs."
        )
    inputs = [_input(value, f"Input {index}") for index, value in enumerate(listed)]
    sizes = [sum(_characters(value) for key, value in one.items() if key != "id") for one in inputs]
    for index, size in enumerate(sizes):
        if size > limits.max_characters:
            raise DataError(
                f"Input {index} has {size:,} characters, and the limit is {limits.max_characters:,}. "
                "Split it, or raise --max-characters."
            )
    return Order(inputs, sizes, _tasks(given.get("tasks"), tasks), _top_k(given.get("top_k"), limits.max_top_k))


def _parse(body: bytes) -> Any:
    """Unlike the standard library's, this parser refuses lone surrogates and bounds the depth of nesting."""
    try:
        return from_json(body.removeprefix(codecs.BOM_UTF8), allow_inf_nan=False)
    except ValueError as error:
        raise DataError(f"The body is not valid JSON: {error}. Send JSON in UTF-8, as in {EXAMPLE}.") from None


def _input(value: Any, where: str) -> dict[str, Any]:
    given = as_input(value, where)
    if "id" in given:
        try:
            json.dumps(given["id"], allow_nan=False)
        except ValueError:
            raise DataError(f"{where}: `id` holds a number too large to send back. Give it as a string.") from None
    return given


def _characters(value: Any) -> int:
    if isinstance(value, list):
        return sum(len(item) + 1 for item in value if isinstance(item, str))
    return len(value) if isinstance(value, str) else 0


def _tasks(names: Any, tasks: Sequence[str]) -> tuple[str, ...] | None:
    if names is None:
        return None
    if not (isinstance(names, list) and names and all(isinstance(name, str) for name in names)):
        raise DataError(f"`tasks` is {_shown(names)}. Leave it out, or give a list with some of: {listing(tasks)}.")
    for name in names:
        if name not in tasks:
            raise DataError(unknown("task", name[:60], tasks))
    return tuple(dict.fromkeys(names))


def _top_k(value: Any, limit: int) -> int | None:
    if value is None or (type(value) is int and 1 <= value <= limit):
        return value
    raise DataError(f"`top_k` is {_shown(value)}. Give a whole number from 1 to {limit} (the server's --max-top-k).")


def _shown(value: Any) -> str:
    return f"{json.dumps(value, ensure_ascii=False):.60}"
