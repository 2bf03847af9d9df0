"""What the exports of several tools need alike."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from multihead.core.errors import DataError
from multihead.core.notes import Notes

Model = TypeVar("Model", bound=BaseModel)
# The label of a relation that was drawn without one.
UNLABELLED_RELATION = "related"


def validated(model: type[Model], value: Any, where: str, tool: str) -> Model:
    try:
        return model.model_validate(value)
    except ValidationError as error:
        fault = error.errors()[0]
        raise DataError(
            f"{where}: this looks like an export of {tool}, but `{'.'.join(map(str, fault['loc']))}` does not fit it "
            f"({fault['msg']}). Export the data again, or mend that value."
        ) from None


def label_cell(choices: Sequence[Any]) -> Any:
    """One choice is a plain label, unless a task with several labels would split it."""
    is_plain = len(choices) == 1 and set(str(choices[0])).isdisjoint(",;|[")
    return choices[0] if is_plain else list(choices)


def relations_between(
    places: Mapping[Any, Sequence[Any]], links: Sequence[tuple[Any, Any, str]], where: str, notes: Notes
) -> list[dict[str, Any]]:
    """`places` has each span's start and end by its id, and a link has two such ids and a label."""
    whole = [(first, second, label) for first, second, label in links if first in places and second in places]
    notes.add("Relations whose ends are not both spans were skipped", where, len(links) - len(whole))
    return [{"subject": list(places[a]), "object": list(places[b]), "label": label} for a, b, label in whole]
