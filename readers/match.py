"""How well a candidate text matches a query."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np

from multihead.core.batch import Mode, TaskBatch
from multihead.core.errors import ConfigError, DataError, listing, warn
from multihead.core.notes import Notes
from multihead.core.options import Count
from multihead.core.records import Example, Record, Schema
from multihead.core.spec import TOKEN_SPECS, Spec
from multihead.decoding.match import Relevance, query_of
from multihead.readers.cells.labels import LabelNames, LabelsOption, clean_label
from multihead.readers.cells.values import as_number, as_text, is_empty, is_list
from multihead.readers.columns import Column, Picker, value_of
from multihead.readers.formats.printed import parse_texts
from multihead.readers.formats.sample import Fit, Sample, Suggestion
from multihead.readers.sentence import SentenceReader

_WORDS = {"false": 0.0, "no": 0.0, "-1": 0.0, "true": 1.0, "yes": 1.0}
_NEGATIVE_NAMES = ("text_b_neg", "negative", "neg")


class MatchReader(SentenceReader):
    """An example is one row: a query and a candidate, with a label or with worse candidates in `text_b_neg`.

    Its first sequence is its own pair; those of its rivals follow. `ranked` lists (better, worse) sequences.
    `relevance` is the label of a sequence that is judged alone, and -1 for any other.
    """

    outputs_attr = {
        **TOKEN_SPECS,
        "relevance": Spec("float32", ("sequences",), target=True),
        "ranked": Spec("int64", ("comparisons", 2), target=True),
    }

    def __init__(
        self,
        source: Any = None,
        *,
        labels: LabelsOption = None,
        text_b_neg: str | int | None = None,
        learning_strategy: Literal["pointwise", "pairwise"] | None = None,
        negatives: Count = 1,
        **options: Any,
    ) -> None:
        super().__init__(source, **options)
        self._names = LabelNames(labels)
        if self._names.fixed is not None and len(self._names.fixed) != 2:
            raise ConfigError(f"`labels` has {listing(self._names.fixed)}. Give two: no match first, then a match.")
        self._negative = Column("text_b_neg", ("text_b_neg",), text_b_neg, required=False, target=True)
        self._strategy = learning_strategy
        self._negatives = negatives

    @classmethod
    def _suggest_tasks(cls, sample: Sample) -> Iterator[Suggestion]:
        """Pairs labelled yes or no are a ranking only if the first texts come with both kinds of candidate."""
        if len(sample.texts) == 3 and (worse := sample.texts[2]).name in _NEGATIVE_NAMES:
            about = "a query, a match and a mismatch"
            task = cls._suggestion(sample.texts[:2], worse, about, Fit.NAMED_COLUMNS, text_b_neg=(worse.key, ""))
            yield replace(task, name="", options={key: value for key, value in task.options.items() if key != "label"})
            return
        texts = cls._texts_in(sample)
        for column in sample.text_targets if len(texts) == 2 else ():
            if len(column.labels) == 2 and all(label.lower() in ("0", "1", *_WORDS) for label in column.labels):
                queries = list(map(str, texts[0].values))
                kinds = Counter(query for query, _ in set(zip(queries, map(str, column.values), strict=True)))
                if sum(kinds[query] > 1 for query in queries) > len(queries) / 4:
                    yield cls._suggestion(texts, column, "candidates to rank for each query", Fit.SPECIAL_VALUES)

    def columns(self) -> Sequence[Column]:
        *texts, label = super().columns()
        return [*texts, replace(label, required=False), self._negative]

    def parse_target(self, value: Any, where: str) -> Relevance:
        label = self._names.name(clean_label(value) or "", where)
        if label in (names := self._names.fixed or ()):
            return Relevance(float(names.index(label)))
        number = _WORDS.get(label.lower(), as_number(label))
        if number is None or not 0 <= number <= 1:
            raise DataError(
                f"{where}: the label {value!r:.60} is not 0, 1 or a number between them.\n"
                "Name two other labels as `labels: [no match, match]`; for grades, use the task type regression."
            )
        return Relevance(number)

    def parse(self, values: Mapping[str, Any], where: str, notes: Notes) -> Example:
        example = super().parse(values, where, notes)
        given = parse_texts(values.get("text_b_neg"), where)
        worse = tuple(as_text(text, where) for text in (given if is_list(given) else [given]) if not is_empty(text))
        if not worse:
            return example
        if example.target is not None and not example.target.matches:
            notes.add("`text_b_neg` is ignored in a row whose own candidate is no match", where)
            return example
        return replace(example, target=replace(example.target or Relevance(1.0), negatives=worse))

    def link(self, examples: Sequence[Example], notes: Notes) -> Sequence[Example]:
        examples = super().link(examples, notes)
        if self._strategy != "pairwise":
            return examples
        candidates: defaultdict[tuple[str, bool], dict[str, None]] = defaultdict(dict)
        for example in examples:
            if example.target is not None:
                candidates[query_of(example), example.target.matches][example.inputs.get("text_b", "")] = None
        pools = {key: tuple(texts) for key, texts in candidates.items()}
        linked = []
        for example in examples:
            if example.target is not None and not example.target.negatives:
                rivals = pools.get((query_of(example), not example.target.matches), ())
                if not rivals:
                    notes.add("A row is learnt pointwise, as its query lacks a match or a mismatch", example.where)
                example = replace(example, target=replace(example.target, rivals=rivals))
            linked.append(example)
        return linked

    def learn_targets(self, labelled: Sequence[Example]) -> Schema:
        if not labelled:
            return Schema(self._names.fixed or (), facts={"pairs": True})
        if not any("text_b" in example.inputs for example in labelled):
            raise DataError(f"{labelled[0].where}: match needs two texts. Set `text` to a list of the two columns.")
        kinds: defaultdict[str, set[bool]] = defaultdict(set)
        for example in labelled:
            kinds[query_of(example)] |= {True, False} if example.target.negatives else {example.target.matches}
        ranked = sum(len(kinds[query_of(example)]) == 2 for example in labelled)
        if self._strategy == "pairwise" and not ranked:
            raise DataError(
                f"{labelled[0].where}: pairwise learning needs a query with both a match and a mismatch, and there is "
                "none.\nAdd a `text_b_neg` column, or set `learning_strategy: pointwise`."
            )
        if not ranked and len({example.target.label for example in labelled}) == 1:
            warn("Every pair has the same label, so there is nothing to learn. Check `label`, or add `text_b_neg`.")
        names = self._names.fixed
        schema = self._names.schema(names[example.target.matches] for example in labelled) if names else Schema()
        return replace(schema, facts={**schema.facts, "ranking": ranked > len(labelled) / 4})

    def describe(self, example: Example) -> dict[str, Any]:
        target = example.target
        if target is None:
            return super().describe(example)
        shown = {**example.inputs, "label": int(target.label) if target.label.is_integer() else target.label}
        if target.negatives:
            shown["text_b_neg"] = target.negatives[0] if len(target.negatives) == 1 else list(target.negatives)
        return shown

    def collate(self, examples: Sequence[Example], mode: Mode, seeds: Sequence[int]) -> TaskBatch:
        if mode == "predict":
            return super().collate(examples, mode, seeds)
        owners: list[int] = []
        seconds: list[str | None] = []
        relevance: list[float] = []
        ranked: list[tuple[int, int]] = []
        for index, (example, seed) in enumerate(zip(examples, seeds, strict=True)):
            target, first = example.target, len(owners)
            rivals = self._rivals(target, mode, seed)
            owners += [index] * (1 + len(rivals))
            seconds += [self._second_text(example), *rivals]
            if rivals and self._strategy != "pointwise":
                relevance += [-1.0] * (1 + len(rivals))
                ranked += [(first, i) if target.matches else (i, first) for i in range(first + 1, len(owners))]
            else:
                relevance += [-1.0 if target is None else target.label] + [0.0] * len(rivals)
        fields: dict[str, np.ndarray] = {
            "relevance": np.array(relevance, np.float32),
            "ranked": np.array(ranked, np.int64).reshape(-1, 2),
        }
        return self._batch_of_documents(examples, seconds, fields, owners)

    def _join_rows(
        self, records: Iterator[Record], picker: Picker, id: str | int | None, notes: Notes, *, labelled: bool
    ) -> Iterator[Record]:
        return _noting_minus_one(records, picker, notes) if labelled and not self.ops else records

    def _target_of(self, prediction: Mapping[str, Any]) -> Relevance | None:
        return Relevance(prediction["score"]) if "score" in prediction else None

    def _label_key(self, target: Any) -> str:
        return repr(target.label)

    def _rivals(self, target: Relevance | None, mode: Mode, seed: int) -> Sequence[str]:
        """To score, a row needs all its own negatives, and no other row's candidate: that row is scored itself."""
        if target is None:
            return ()
        if mode != "train":
            return target.negatives
        pool = target.negatives or target.rivals
        if len(pool) <= self._negatives:
            return pool
        return [pool[index] for index in np.random.default_rng(seed).choice(len(pool), self._negatives, replace=False)]


def _noting_minus_one(records: Iterator[Record], picker: Picker, notes: Notes) -> Iterator[Record]:
    """Beside 1 alone, -1 is the usual name for no match. Beside 0, or in every row, it more likely marks no label."""
    key, seen, doubts = None, set(), Notes()
    for record in records:
        key = picker.locate(record).get("label") if key is None else key
        seen.add(label := clean_label(value_of(record, key)))
        if label == "-1":
            what = "The label -1 is read as no match. If it marks rows with no label, skip them with the op drop_labels"
            doubts.add(what, record.where)
        yield record
    if "0" in seen or "1" not in seen:
        notes.merge(doubts)
