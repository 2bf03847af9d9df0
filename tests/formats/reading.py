"""Readers that hand back what they are given, so that a test sees the intake alone."""

from multihead.core.notes import Notes
from multihead.core.records import Example
from multihead.readers import Column, Reader
from multihead.readers.formats import read_records


class Rows(Reader):
    def __init__(self, source=None, *, text=None, label=None, **options):
        super().__init__(source, **options)
        self._columns = [Column("text", ("text", "text_a"), text), Column("label", ("label",), label, target=True)]

    def columns(self):
        return self._columns

    def parse(self, values, where, notes):
        return Example({"text": values["text"]}, values.get("label"))


class Tagged(Rows):
    def columns(self):
        text, label = (column.chosen for column in self._columns)
        return [Column("text", ("words", "text"), text), Column("label", ("tags", "label"), label, target=True)]


def write(folder, name, content):
    path = folder / name
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def pairs(reader, mode="train", like=None, notes=None):
    return [(one.inputs["text"], one.target) for one in reader.stream(mode, notes or Notes(), like)]


def records(source, **options):
    return [dict(record.values) for record in read_records(source, notes=Notes(), **options)]
