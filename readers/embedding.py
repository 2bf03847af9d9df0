"""Reads texts that belong together, such as a query and its answer, and texts that do not."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from multihead.core.batch import Mode, TaskBatch, Tokens
from multihead.core.errors import ConfigError, DataError
from multihead.core.notes import Notes
from multihead.core.options import Whole
from multihead.core.records import Example
from multihead.core.spec import TOKEN_SPECS, Spec
from multihead.decoding.embedding import Partners
from multihead.readers.base import Reader
from multihead.readers.cells.values import as_flag, as_text, is_empty, is_list
from multihead.readers.columns import Column, RawColumn
from multihead.readers.formats.printed import parse_texts
from multihead.readers.formats.sample import Fit, Sample, Suggestion
from multihead.readers.sentence import TextColumns
from multihead.text.truncation import fit

_TEXT_NAMES = ("text", "text_a", "anchor", "query", "question", "sentence1", "sentence")
_POSITIVE_NAMES = ("text_b", "positive", "pos", "answer", "passage", "document", "sentence2")
_NEGATIVE_NAMES = ("text_b_neg", "negative", "negatives", "neg")


class EmbeddingReader(Reader):
    """`text` names the column of the texts, or that and the column of their partners. `text_b_neg` has others.

    Where pairs have a `label`, those marked 0 become negatives of their text. Each pass takes `negatives` of an
    example's own.

    A training batch has each example's text, then each one's partner, then the negatives. The latter two are the
    candidates, and `matches` says which of them belong with which text.
    """

    outputs_attr = {**TOKEN_SPECS, "matches": Spec("float32", ("examples", "candidates"), target=True)}

    def __init__(
        self,
        source: Any = None,
        *,
        text: TextColumns = None,
        text_b: str | int | None = None,
        text_b_neg: str | int | None = None,
        label: str | int | None = None,
        negatives: Whole = 1,
        **options: Any,
    ) -> None:
        super().__init__(source, **options)
        first, second = [*text, None][:2] if isinstance(text, list) else (text, None)
        if second is not None and text_b is not None:
            raise ConfigError("`text` names the second column already. Drop `text_b`, or give `text` one column.")
        self._columns = [
            RawColumn("text", _TEXT_NAMES, first, kind="text"),
            Column("text_b", _POSITIVE_NAMES, text_b if second is None else second, target=True),
            Column("text_b_neg", _NEGATIVE_NAMES, text_b_neg, required=False, target=True),
            Column("label", ("label",), label, required=False, target=True),
        ]
        self._negatives = negatives

    @classmethod
    def _suggest_tasks(cls, sample: Sample) -> Iterator[Suggestion]:
        """Only where the columns are plainly named so: other pairs with no label are more likely a test set."""
        found = sample.find(cls().columns())
        if found.keys() == {"text", "text_b"} and found["text_b"].name in ("positive", "pos"):
            yield Suggestion("", "pairs that belong together", Fit.NAMED_COLUMNS, [found["text"]], [found["text_b"]])

    def columns(self) -> Sequence[Column]:
        return self._columns

    def parse(self, values: Mapping[str, Any], where: str, notes: Notes) -> Example | None:
        inputs = {"text": as_text(values["text"], where)}
        if "text_b" not in values:
            return Example(inputs)
        positives, negatives = (_texts(values.get(key), where) for key in ("text_b", "text_b_neg"))
        if not positives or is_empty(inputs["text"]):
            notes.add("Rows that lack one of their two texts were skipped", where)
            return None
        if not _is_match(values.get("label"), where):
            return Example(inputs, Partners((), positives + negatives))
        return Example(inputs, Partners(positives, negatives))

    def link(self, examples: Sequence[Example], notes: Notes) -> Sequence[Example]:
        mismatches: defaultdict[str, dict[str, None]] = defaultdict(dict)
        matched = [example for example in examples if example.target.positives]
        for example in (example for example in examples if not example.target.positives):
            mismatches[example.inputs["text"]] |= dict.fromkeys(example.target.negatives)
        if not matched:
            raise DataError(f"{examples[0].where}: no pair is labelled as a match, so there is nothing to learn.")
        if lonely := mismatches.keys() - {example.inputs["text"] for example in matched}:
            where = next(example.where for example in examples if example.inputs["text"] in lonely)
            notes.add("Texts that have only mismatches were skipped", where, len(lonely))
        return [
            replace(e, target=replace(e.target, negatives=(*e.target.negatives, *mismatches.get(e.inputs["text"], ()))))
            for e in matched
        ]

    def collate(self, examples: Sequence[Example], mode: Mode, seeds: Sequence[int]) -> TaskBatch:
        """Outside training, a batch has all of each example's partners and negatives. `details` has every text."""
        texts, owners = [example.inputs["text"] for example in examples], list(range(len(examples)))
        fields = {}
        if mode != "predict":
            drawn = [self._drawn(example.target, mode, seed) for example, seed in zip(examples, seeds, strict=True)]
            candidates = [(row, own[0]) for row, own in enumerate(drawn)]
            candidates += [(row, text) for row, own in enumerate(drawn) for text in own[1:]]
            owners += [row for row, _ in candidates]
            texts += [text for _, text in candidates]
            fields["matches"] = _matches(examples, texts[len(examples) :])
        sequences, cut = fit(self.tokenizer, texts, None, self.max_len)
        return TaskBatch(
            examples, Tokens.pack(sequences), fields, np.array(owners), texts, sorted({owners[i] for i in cut})
        )

    def describe(self, example: Example) -> dict[str, Any]:
        partners = example.target or Partners((), ())
        given = {"text_b": partners.positives, "text_b_neg": partners.negatives}
        return {
            **example.inputs,
            **{k: list(texts) if len(texts) > 1 else texts[0] for k, texts in given.items() if texts},
        }

    def _targets_conflict(self, one: Any, other: Any) -> bool:
        """A text may have many partners."""
        return bool({*one.positives} & {*other.negatives} or {*one.negatives} & {*other.positives})

    def _drawn(self, partners: Partners, mode: Mode, seed: int) -> list[str]:
        """The candidates that an example brings to its batch, with a partner first."""
        if mode != "train":
            return [*partners.positives, *partners.negatives]
        draw, count = np.random.default_rng(seed), min(self._negatives, len(partners.negatives))
        negatives = [partners.negatives[at] for at in draw.choice(len(partners.negatives), count, replace=False)]
        return [partners.positives[draw.integers(len(partners.positives))], *negatives]


def _texts(cell: Any, where: str) -> tuple[str, ...]:
    given = parse_texts(cell, where)
    return tuple(as_text(text, where) for text in (given if is_list(given) else [given]) if not is_empty(text))


def _is_match(label: Any, where: str) -> bool:
    if (flag := is_empty(label) or as_flag(label)) is None:
        raise DataError(
            f"{where}: the label is {label!r:.60}, but a pair either belongs together or does not.\nWrite 1 or 0, or "
            "rename the labels with the op map_labels. For grades of similarity, use the task type regression."
        )
    return flag


def _matches(examples: Sequence[Example], candidates: Sequence[str]) -> np.ndarray:
    """A text's partner in another row, or the text itself, is no negative for it."""
    partners: defaultdict[str, set[str]] = defaultdict(set)
    for example in examples:
        partners[example.inputs["text"]].update(example.target.positives, [example.inputs["text"]])
    return np.array([[text in partners[e.inputs["text"]] for text in candidates] for e in examples], np.float32)
