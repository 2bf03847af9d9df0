"""Writes predictions as JSONL, CSV, TSV, CoNLL or CoNLL-U."""

import csv
import gzip
import json
import re
import sys
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import IO, Any

from multihead.core.errors import ConfigError, DataError, listing, warn
from multihead.core.notes import Notes
from multihead.core.printable import printable_json
from multihead.decoding.base import View
from multihead.inference.inputs import Row
from multihead.readers.formats.conll import BLANK, FIELDS, is_word
from multihead.runs.overwriting import check_output, whole_output
from multihead.text.alignment import Sentence

Answer = Mapping[str, Any]

_FORMULA = re.compile(r"\s*[=+\-@]")
_NEGATIVE_NUMBER = re.compile(r"-[0-9]+(\.[0-9]+)?")
_BREAKS = re.compile(r"[\t\n\v\f\r\x1c-\x1e\x85\u2028\u2029]")
# Some readers of CoNLL-U take two spaces for a tab.
_WIDE_SPACES = re.compile(rf"\s{{2,}}|{_BREAKS.pattern}")
_SPACES = re.compile(r"\s+")
_DELIMITERS = {".csv": ",", ".tsv": "\t", ".tab": "\t"}
_NOT_WRITTEN = (".xlsx", ".xls", ".parquet", ".zip", ".xz", ".bz2")
_CONLL = (".conll", ".iob", ".iob2", ".bio")


class Writer:
    """Writes one format. `same_words` asks that all the tasks split a text into the same words."""

    same_words = False

    def __init__(self, file: IO[str]) -> None:
        self.file = file

    def write(self, rows: Sequence[Row], answers: Sequence[Answer], views: Mapping[str, View]) -> None:
        """Writes a batch. `views` has the view of each task."""
        raise NotImplementedError

    def finish(self) -> None:
        """Called after the last batch, unless something failed."""

    def close(self) -> None:
        """Lets go of what the writer itself opened."""


class SortedByCertainty(Writer):
    """Holds every answer back, to give them to another writer with the least certain first."""

    def __init__(self, writer: Writer) -> None:
        self.same_words, self._writer = writer.same_words, writer
        self._held: list[tuple[Row, Answer]] = []
        self._views: Mapping[str, View] = {}

    def write(self, rows: Sequence[Row], answers: Sequence[Answer], views: Mapping[str, View]) -> None:
        self._held += zip(rows, answers, strict=True)
        self._views = views

    def finish(self) -> None:
        for row, answer in sorted(self._held, key=lambda pair: certainty(pair[1], self._views)):
            self._writer.write([row], [answer], self._views)
        self._writer.finish()


def certainty(answer: Answer, views: Mapping[str, View]) -> float:
    """The lowest probability that any task gives to a label or a span of its answer, or 1 if none gives any."""
    scores = [1.0]
    for task in views.keys() & answer.keys():
        view, prediction = views[task], answer[task]
        if view.links in prediction:
            scores += [link["score"] for link in prediction[view.links]]
        elif view.kind in ("label", "labels", "choice", "excerpt") and view.score in prediction:
            scores += prediction[view.score] if view.kind == "labels" else [prediction[view.score]]
        elif view.kind == "probability":
            scores.append(max(prediction[view.key], 1 - prediction[view.key]))
        elif view.kind == "spans":
            scores += [span.get("score", 1.0) for span in prediction[view.key]]
    return min(scores)


class JsonLines(Writer):
    """A line of JSON for each input."""

    def write(self, rows: Sequence[Row], answers: Sequence[Answer], views: Mapping[str, View]) -> None:
        self.file.write("".join(printable_json(answer) + "\n" for answer in answers))
        self.file.flush()


class Table(Writer):
    """CSV and TSV: a row for each input, and a column `TASK.KEY` for each part of an answer.

    A task may first answer in the last row, so rows wait in a file in `folder` until the header is known.
    """

    def __init__(self, file: IO[str], delimiter: str, folder: Path | None) -> None:
        super().__init__(file)
        self._delimiter = delimiter
        self._waiting = tempfile.TemporaryFile("w+", encoding="ascii", dir=folder)  # noqa: SIM115
        self._inputs: dict[str, Any] = {}
        self._answers: dict[str, Any] = {}

    def write(self, rows: Sequence[Row], answers: Sequence[Answer], views: Mapping[str, View]) -> None:
        for row, answer in zip(rows, answers, strict=True):
            inputs = ({} if row.id is None else {"id": row.id}) | row.inputs()
            parts = {f"{name}.{key}": value for name in row.examples for key, value in answer[name].items()}
            self._inputs |= inputs
            self._answers |= parts
            self._waiting.write(json.dumps({key: _cell(value) for key, value in (inputs | parts).items()}) + "\n")

    def finish(self) -> None:
        columns = [*sorted(self._inputs, key=lambda key: key != "id"), *self._answers]
        table = csv.writer(self.file, delimiter=self._delimiter)
        table.writerows([[_cell(_BREAKS.sub(" ", name)) for name in columns]] if columns else [])
        self._waiting.seek(0)
        table.writerows(map(json.loads(line).get, columns) for line in self._waiting)

    def close(self) -> None:
        self._waiting.close()


def _cell(value: Any) -> Any:
    """A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first."""
    if value is None or isinstance(value, int | float):
        return value
    text = printable_json(value) if isinstance(value, list | tuple | dict) else str(value)
    return f"'{text}" if _FORMULA.match(text) and not _NEGATIVE_NUMBER.fullmatch(text) else text


@dataclass(frozen=True)
class _WordColumn:
    """A task's value for each word, and the field of CoNLL-U that it asks for."""

    name: str
    field: str
    values: Sequence[Any]


class Conll(Writer):
    """A line for each word, under comments with the answers about the whole text.

    A line has the word, then a column for each list of plain values that an answer has in step with its words.
    """

    same_words = True

    def __init__(self, file: IO[str]) -> None:
        super().__init__(file)
        self._notes = Notes()

    def write(self, rows: Sequence[Row], answers: Sequence[Answer], views: Mapping[str, View]) -> None:
        for row, answer in zip(rows, answers, strict=True):
            by_word = words_by_task(row, answer, views)
            if not by_word:
                raise DataError(
                    f"{row.where}: CoNLL has a line for each word, but no task here ({listing(row.examples)}) answers "
                    "word by word. Write a .jsonl, .csv or .tsv file."
                )
            words = next(iter(by_word.values()))
            columns = [column for name in by_word for column in _word_columns(name, answer[name], views[name])]
            facts = {f"{name}.{k}": v for name in row.examples if name not in by_word for k, v in answer[name].items()}
            if lines := self._lines(row, words, columns, facts):
                self.file.write("\n".join(lines) + "\n\n")

    def finish(self) -> None:
        self._notes.report()

    def _lines(self, row: Row, words: Sequence[str], columns: Sequence[_WordColumn], facts: Answer) -> list[str]:
        # An input with no words would leave no trace without its text.
        about = {"id": row.id, "text": None if words else row.inputs().get("text", "")}
        cells = zip(words, *(column.values for column in columns), strict=True)
        return [*_comments(about, facts), *("\t".join(self._field(cell, row) for cell in line) for line in cells)]

    def _field(self, value: Any, row: Row, breaks: re.Pattern[str] = _BREAKS, mark: str = " ") -> str:
        text, count = breaks.subn(mark, str(value))
        self._notes.add(f"Whitespace that a field of CoNLL cannot hold was written as {mark!r}", row.where, count)
        return text.strip(" ") or BLANK


class ConllU(Conll):
    """A field is filled by the column whose view names it, or by a task of the same name. The rest goes in MISC.

    A sentence that was read from CoNLL-U keeps all that no task predicts.
    """

    def __init__(self, file: IO[str]) -> None:
        super().__init__(file)
        self._copied: set[str] = set()

    def finish(self) -> None:
        super().finish()
        if self._copied:
            copied = listing(field.upper() for field in FIELDS if field in self._copied)
            warn(f"No task predicts {copied}, so the output has the input's own values there. Do not score them.")

    def _lines(self, row: Row, words: Sequence[str], columns: Sequence[_WordColumn], facts: Answer) -> list[str]:
        if not words:
            self._notes.add("Inputs with no words were left out, as CoNLL-U has no empty sentence", row.where)
            return []
        given = row.conllu if "words" in row.inputs() else None
        if given and len(given.values["form"]) == len(words):
            stale = tuple(f"# {_one_line(key)} = " for key in facts)
            comments, nodes = [line for line in given.comments if not line.startswith(stale)], given.nodes
        else:
            comments, nodes = self._sentence(row, words)
        cells = [list(node) for node in nodes]
        self._fill([node for node in cells if is_word(node)], columns, row)
        return [*comments, *_comments({}, facts), *map("\t".join, cells)]

    def _sentence(self, row: Row, words: Sequence[str]) -> tuple[list[str], Sequence[Sequence[str]]]:
        """The comments and the lines of a sentence whose forms and SpaceAfter spell its text."""
        sentence = Sentence.of(words, row.inputs().get("text"))
        gaps = [*(sentence.text[end:start] for (_, end), (start, _) in pairwise(sentence.places)), " "]
        forms = [self._field(word, row, _WIDE_SPACES) for word in words]
        text = "".join(form + (" " if gap.strip() else gap) for form, gap in zip(forms, gaps, strict=True))
        nodes = [
            [str(number), form, *[BLANK] * 7, BLANK if gap else "SpaceAfter=No"]
            for number, (form, gap) in enumerate(zip(forms, gaps, strict=True), 1)
        ]
        return _comments({"sent_id": row.id, "text": text}, {}), nodes

    def _fill(self, nodes: Sequence[list[str]], columns: Sequence[_WordColumn], row: Row) -> None:
        unfilled = {field: at for at, field in enumerate(FIELDS) if field not in ("id", "form", "misc")}
        for column in columns:
            if at := unfilled.pop(column.field, None):
                spaces = (_WIDE_SPACES, " ") if column.field == "lemma" else (_SPACES, "_")
                for node, value in zip(nodes, column.values, strict=True):
                    node[at] = self._field(value, row, *spaces)
                continue
            key = re.sub(r"[\s|=]", "_", column.name)
            for node, value in zip(nodes, column.values, strict=True):
                others = [part for part in node[-1].split("|") if part != BLANK and not part.startswith(f"{key}=")]
                node[-1] = "|".join([*others, f"{key}=" + self._field(value, row, _WIDE_SPACES).replace("|", r"\p")])
        self._copied.update(field for field, at in unfilled.items() if any(node[at] != BLANK for node in nodes))


def words_by_task(row: Row, answer: Answer, views: Mapping[str, View]) -> dict[str, list[str]]:
    """The words of each task that answers the row word by word."""
    return {name: answer[name][views[name].words] for name in row.examples if views[name].words in answer[name]}


def _word_columns(task: str, prediction: Mapping[str, Any], view: View) -> list[_WordColumn]:
    fields = {key: field for field, key in view.conllu.items()}
    return [
        _WordColumn(f"{task}.{key}", fields.get(key, task.lower()), values)
        for key, values in prediction.items()
        if key != view.words
        and isinstance(values, list)
        and len(values) == len(prediction[view.words])
        and not any(isinstance(value, list | dict) for value in values)
    ]


def _comments(about: Answer, facts: Answer) -> list[str]:
    """What is known of the input, and then the answers about it."""
    known = {key: value for key, value in about.items() if value is not None}
    return [f"# {_one_line(key)} = {_one_line(value)}" for key, value in {**known, **facts}.items()]


def _one_line(value: Any) -> str:
    return _BREAKS.sub(" ", printable_json(value) if isinstance(value, list | dict) else str(value)).strip(" ")


@dataclass(frozen=True)
class Destination:
    """An open file, the extension that names its format, and a folder for what must wait beside it."""

    file: IO[str]
    suffix: str = ".jsonl"
    folder: Path | None = None

    def writer(self) -> Writer:
        if self.suffix in _DELIMITERS:
            return Table(self.file, _DELIMITERS[self.suffix], self.folder)
        if self.suffix in _CONLL:
            return Conll(self.file)
        return ConllU(self.file) if self.suffix == ".conllu" else JsonLines(self.file)


@contextmanager
def open_output(path: Path | None, inputs: Iterable[str]) -> Iterator[Destination]:
    """Puts the file in place only once it is whole. With no path, or `-`, it is standard output.

    The `inputs` are never written over.
    """
    if path is None or str(path) == "-":
        yield Destination(sys.stdout)
        return
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if suffix in _NOT_WRITTEN:
        raise ConfigError(f"Predictions cannot be written as {suffix}. Name a .jsonl, .csv, .tsv or .conll file.")
    with whole_output(check_output(path, inputs)) as place, _open(place, packed=path.suffix.lower() == ".gz") as file:
        yield Destination(file, suffix, place.parent if place.is_file() else None)


def _open(path: Path, *, packed: bool) -> IO[str]:
    if packed:
        return gzip.open(path, "wt", compresslevel=6, encoding="utf-8", errors="backslashreplace", newline="")
    return path.open("w", encoding="utf-8", errors="backslashreplace", newline="")
