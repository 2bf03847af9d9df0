"""CoNLL columns and CoNLL-U: a line for each word, under comments with the answers about the whole text."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from multihead.core.errors import DataError, listing
from multihead.inference.inputs import Row
from multihead.inference.outputs.base import Answer, Writer, as_json
from multihead.readers.formats.conll import FIELDS

Columns = Mapping[tuple[str, str], Sequence[Any]]

_BREAKS = re.compile(r"[\t\n\v\f\r\x1c-\x1e\x85\u2028\u2029]")
_TREE_FIELDS = {"heads": "head", "relations": "deprel"}


class Conll(Writer):
    """The word, then a column for each list of plain values that an answer has in step with its `words`."""

    same_words = True
    id_name = "id"

    def write(self, rows: Sequence[Row], answers: Sequence[Answer]) -> None:
        for row, answer in zip(rows, answers, strict=True):
            by_word = {name: answer[name] for name in row.examples if "words" in answer[name]}
            if not by_word:
                raise DataError(
                    f"{row.where}: CoNLL has a line for each word, but no task here ({listing(row.examples)}) answers "
                    "word by word. Write a .jsonl, .csv or .tsv file."
                )
            words = next(iter(by_word.values()))["words"]
            columns = {(name, key): own[key] for name, own in by_word.items() for key in _in_step(own)}
            notes = {} if row.id is None else {self.id_name: row.id}
            if self.shows_text(words):
                notes["text"] = row.inputs().get("text", " ".join(words))
            notes |= {f"{name}.{k}": v for name in row.examples if name not in by_word for k, v in answer[name].items()}
            lines = [f"# {key} = {_field(value, empty='')}" for key, value in notes.items()]
            lines += ["\t".join(map(_field, cells)) for cells in self.word_lines(words, columns)]
            self.file.write("\n".join(lines) + "\n\n")

    def shows_text(self, words: Sequence[str]) -> bool:
        """An input with no words would otherwise leave no trace."""
        return not words

    def word_lines(self, words: Sequence[str], columns: Columns) -> Iterator[Sequence[Any]]:
        return zip(words, *columns.values(), strict=True)


class ConllU(Conll):
    """`heads` and `relations` make the tree, a task named after a field fills it, and the rest goes in MISC."""

    id_name = "sent_id"

    def shows_text(self, words: Sequence[str]) -> bool:
        return True

    def word_lines(self, words: Sequence[str], columns: Columns) -> Iterator[Sequence[Any]]:
        fields: dict[str, Sequence[Any]] = {"id": range(1, len(words) + 1), "form": words}
        others = {}
        for (task, key), values in columns.items():
            field = _TREE_FIELDS.get(key, task.lower())
            if field in FIELDS[:-1] and field not in fields:
                fields[field] = values
            else:
                others[f"{task}.{key}"] = values
        fields["misc"] = ["|".join(f"{key}={own[at]}" for key, own in others.items()) for at in range(len(words))]
        return zip(*(fields.get(field, [""] * len(words)) for field in FIELDS), strict=True)


def _in_step(prediction: Mapping[str, Any]) -> list[str]:
    return [
        key
        for key, values in prediction.items()
        if key != "words"
        and isinstance(values, list)
        and len(values) == len(prediction["words"])
        and not any(isinstance(value, list | dict) for value in values)
    ]


def _field(value: Any, empty: str = "_") -> str:
    return _BREAKS.sub(" ", as_json(value) if isinstance(value, list | dict) else str(value)).strip(" ") or empty
