"""Those of doccano's exports that are not plain records already: relations, intents with slots, and `data` for text."""

from collections.abc import Iterator, Mapping
from typing import Any

from pydantic import BaseModel

from multihead.core.records import Record
from multihead.readers.formats.annotations.common import label_cell, relations_between, validated
from multihead.readers.formats.options import ReadOptions


class _Entity(BaseModel):
    id: int | str
    start_offset: int
    end_offset: int


class _Relation(BaseModel):
    from_id: int | str
    to_id: int | str
    type: str


class _Graph(BaseModel):
    entities: list[_Entity]
    relations: list[_Relation]


def is_document(values: Mapping[Any, Any]) -> bool:
    if type(values.get("entities")) is list:
        return type(values.get("cats")) is list or _has_links(values)
    return type(values.get("data")) is str and type(values.get("label")) is list


def read_documents(records: Iterator[Record], options: ReadOptions) -> Iterator[Record]:
    for record in records:
        values = dict(record.values)
        if isinstance(values.get("data"), str):
            values.setdefault("text", values["data"])
        if isinstance(values.get("cats"), list):
            values.setdefault("label", label_cell(values["cats"]))
        if _has_links(values):
            graph = validated(_Graph, values, record.where, "doccano")
            places = {entity.id: (entity.start_offset, entity.end_offset) for entity in graph.entities}
            links = [(link.from_id, link.to_id, link.type) for link in graph.relations]
            values["relations"] = relations_between(places, links, record.where, options.notes)
        yield Record(values, record.columns, record.where)


def _has_links(values: Mapping[Any, Any]) -> bool:
    links = values.get("relations")
    return isinstance(links, list) and any(isinstance(link, dict) and "from_id" in link for link in links)
