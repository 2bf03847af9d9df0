"""The JSON that goes in and out. The OpenAPI schema is made from these classes."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from multihead.server.limits import Limits


class Input(BaseModel):
    """What the tasks read. Other keys are passed on, for readers and ops of your own."""

    text: str | None = Field(None, description="A text.")
    text_b: str | None = Field(None, description="The second text, for a task that reads pairs.")
    words: list[str] | None = Field(None, description="A text that is split into words already.")
    question: str | None = Field(None, description="A question about `context`.")
    context: str | None = Field(None, description="The passage to find the answer in.")
    id: Any = Field(None, description="Comes back with the prediction.")


class PredictRequest(BaseModel):
    """The body of `POST /predict`."""

    model_config = ConfigDict(extra="forbid", json_schema_extra={"examples": [{"inputs": ["Book a table in Oslo"]}]})

    inputs: list[str | Input] = Field(description="A string stands for an input with only a `text`.")
    tasks: list[str] | None = Field(
        None, min_length=1, description="By default, every task that can use an input answers, bar the auxiliary ones."
    )
    top_k: int | None = Field(None, ge=1, description="Adds this many best answers to each prediction that has them.")


class PredictResponse(BaseModel):
    """The answer to `POST /predict`."""

    predictions: list[dict[str, Any]] = Field(description="For each input, in order, the predictions by task.")


class Health(BaseModel):
    """The answer to `GET /health`."""

    status: Literal["ok"] = Field(description="The model is loaded, and the server takes requests.")
    tasks: list[str] = Field(description="The model's tasks.")
    needs: dict[str, list[str] | None] = Field(
        description="The keys that each task needs in an input; null if it needs keys of its own."
    )
    queue: int = Field(description="The requests that are accepted and not yet answered.")
    limits: Limits = Field(description="The limits in force.")


class Problem(BaseModel):
    """The body of every error."""

    detail: str = Field(description="The cause and the remedy.")
