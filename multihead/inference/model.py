"""A runtime with its tasks: the work behind `Predictor`, the commands, the exporter and the server."""

import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from multihead.core.batch import Batch, TaskBatch
from multihead.core.errors import ConfigError, listing, unknown
from multihead.core.notes import Notes
from multihead.core.records import Example, digest
from multihead.decoding.base import Prediction, View, view_of
from multihead.distributed.world import SINGLE_PROCESS, World
from multihead.inference.evaluation import EvalResult, LabelledSet, check_mistakes_file, evaluate, write_mistakes
from multihead.inference.inputs import Row, as_row, each_input, text_to_embed
from multihead.inference.outputs import words_by_task
from multihead.inference.runtime import BATCH_SIZE, Runtime, Scorer, in_batches
from multihead.inference.streams import in_streams
from multihead.model.task import Task
from multihead.readers.formats.conll import FIELDS
from multihead.readers.inputs import InputParser
from multihead.text.tokenizer import memoized
from multihead.text.truncation import fit_singles

# For each input, its id and then its predictions by task.
Answers = list[dict[str, Any]]


@dataclass(frozen=True)
class InferenceModel:
    """The processes of `world` make each call together: each does a part of the work, and gets all the results."""

    runtime: Runtime
    tasks: Mapping[str, Task]
    world: World = SINGLE_PROCESS

    @cached_property
    def parsers(self) -> dict[str, InputParser]:
        readers = {name: task.reader for name, task in self.tasks.items()}
        readers |= {name: own._standing_alone() for name, own in readers.items() if own._missing_source(self.views)}
        return {name: InputParser(reader) for name, reader in readers.items()}

    @cached_property
    def views(self) -> dict[str, View]:
        return {name: self._view(task) for name, task in self.tasks.items()}

    @cached_property
    def version(self) -> str:
        """Names the model by its weights, its labels, and what its decoders have learned."""
        tasks = ((t.name, t.reader.schema.labels, t.reader.max_len, t.decoder.state) for t in self.tasks.values())
        return digest([self.runtime.fingerprint(), *tasks])

    def choose(self, names: Sequence[str] | None) -> list[Task]:
        """The tasks of these names, or with None those that answer by default."""
        if names is None:
            return [task for task in self.tasks.values() if not task.auxiliary] or list(self.tasks.values())
        names = [names] if isinstance(names, str) else list(dict.fromkeys(names))
        if not names:
            raise ConfigError(f"No task was named. Choose from: {listing(self.tasks)}.")
        for name in names:
            if name not in self.tasks:
                raise ConfigError(unknown("task", name, self.tasks))
        return [self.tasks[name] for name in names]

    def cost(self, inputs: Mapping[str, Any], names: Iterable[str]) -> int:
        """What these tasks' scores for an input cost beyond its text, as so many more characters in its batch."""
        return sum(self.tasks[name].reader._scoring_cost(inputs) for name in names)

    def predict(
        self,
        inputs: Iterable[Any],
        names: Sequence[str] | None,
        *,
        top_k: int | None,
        batch_size: int,
        read_ahead: bool = False,
    ) -> Iterator[tuple[Row, dict[str, Any]]]:
        """Each input with its answers, in order. Tasks that are named must be able to use every input."""
        parsers, notes = {task.name: self.parsers[task.name] for task in self.choose(names)}, Notes()
        items = enumerate(each_input(inputs, parsers.values(), notes))
        rows = (as_row(parsers, given, f"input {i}", all_needed=names is not None) for i, given in items)
        batches = in_batches(rows, batch_size, Row.inputs)
        for batch, answers in self.predict_rows(batches, notes, top_k=top_k, read_ahead=read_ahead):
            yield from zip(batch, answers, strict=True)
        notes.report()

    def embed(self, inputs: Iterable[Any], layer: int, pooling: str | None) -> Iterator[tuple[np.ndarray, bool]]:
        """Each text's vectors after a layer of the encoder, and whether it was cut."""
        reader = max((task.reader for task in self.tasks.values()), key=lambda reader: reader.max_len)
        parsers, notes, done = self.parsers.values(), Notes(), 0
        items = enumerate(each_input(inputs, parsers, notes))
        texts = [text_to_embed(parsers, item, f"Text {i}") for i, item in items]
        for batch in in_batches(texts, BATCH_SIZE, lambda text: {"text": text}):
            tokens, cut = fit_singles(reader.tokenizer, batch, reader.max_len)
            if cut:
                notes.add("Texts longer than max_len were cut to fit", f"text {done + cut[0]}", len(cut))
            done += len(batch)
            for at, rows in enumerate(np.split(self.runtime.states(tokens, layer), tokens.offsets[1:-1])):
                yield rows if pooling is None else rows.mean(0) if pooling == "mean" else rows[0].copy(), at in cut
        notes.report()

    def predict_rows(
        self,
        batches: Iterable[Sequence[Row]],
        notes: Notes,
        *,
        top_k: int | None,
        same_words: bool = False,
        read_ahead: bool = False,
    ) -> Iterator[tuple[Sequence[Row], Answers]]:
        """Each batch with its answers, in order. What any process notes ends up in the `notes` of all.

        Tasks split raw text as their own training data was split. With `same_words`, all get the first one's words.
        With `read_ahead`, a batch is taken before the answers to the last are given.
        """

        def work(rows: Sequence[Row], score: Scorer = self.runtime.scores) -> tuple[Answers, Notes]:
            noted = Notes()
            passes = in_batches(rows, len(rows), Row.inputs, cost=lambda row: self.cost(row.inputs(), row.examples))
            answers = [answer for some in passes for answer in self._answer(some, top_k, noted, score)]
            if same_words:
                answers = [self._with_same_words(*pair, top_k, score) for pair in zip(rows, answers, strict=True)]
            return answers, noted

        if self.world.size == 1:
            found = in_streams(self.runtime, work, batches, read_ahead=read_ahead)
        else:
            found = self.world.map(lambda rows: [work(rows)], batches, lambda rows: _checksum(map(Row.inputs, rows)))
        for rows, parts in found:
            for _, noted in parts:
                notes.merge(noted)
            yield rows, [answer for answers, _ in parts for answer in answers]

    def predict_batch(self, task: Task, batch: TaskBatch, top_k: int | None) -> list[Prediction]:
        """One task's predictions for a batch that is collated already."""

        def decode(part: TaskBatch) -> list[Prediction]:
            scores = self.runtime.scores(Batch.merge({task.name: part}))[task.name]
            return task.decoder.decode(scores, part, top_k=top_k)

        if self.world.size == 1:
            return decode(batch)
        size = max(1, -(-len(batch.examples) // self.world.size))
        shards = self.world.map(
            lambda shard: decode(collate(task, shard, Notes())),
            [batch.examples[start : start + size] for start in range(0, len(batch.examples), size)],
            lambda shard: _checksum(example.inputs for example in shard),
        )
        return [prediction for _, predictions in shards for prediction in predictions]

    def evaluate(
        self, sets: Sequence[LabelledSet], *, mistakes: Any, batch_size: int = BATCH_SIZE
    ) -> dict[str, EvalResult]:
        """Each set's result. `mistakes` is a file to write the wrong examples to, or None."""
        file = None if mistakes is None else self.world.run_on_main(lambda: check_mistakes_file(mistakes))
        results = evaluate(self.runtime, sets, batch_size=batch_size, world=self.world)
        if file is not None:
            self.world.run_on_main(lambda: write_mistakes(file, results))
        return results

    def _view(self, task: Task) -> View:
        """Tags fill the field of CoNLL-U that they were learnt from, unless the tasks' names settle it."""
        view, field = view_of(task.decoder), task.reader._conllu_field()
        if not field or not view.tags or task.name.lower() in FIELDS or field in map(str.lower, self.tasks):
            return view
        return replace(view, conllu={field: view.tags, **view.conllu})

    def _answer(self, rows: Sequence[Row], top_k: int | None, notes: Notes, score: Scorer) -> Answers:
        """All the rows go through the encoder together, in this process."""
        sources = [self._sources(row) for row in rows]
        examples = [self._with_sources(row, found) for row, found in zip(rows, sources, strict=True)]
        tasks = [self.tasks[name] for name in dict.fromkeys(name for own in examples for name in own)]
        if len(tasks) > 1:
            shared = {tokenizer: memoized(tokenizer) for tokenizer in {task.reader.tokenizer for task in tasks}}
            tasks = [task.using(shared[task.reader.tokenizer]) for task in tasks]
        taken = {task.name: [at for at, own in enumerate(examples) if task.name in own] for task in tasks}
        parts = {
            task.name: collate(task, [examples[at][task.name] for at in taken[task.name]], notes) for task in tasks
        }
        scores, answers = score(Batch.merge(parts)), [dict[str, Any]() for _ in rows]
        later = {name for found in sources for name in found}
        for name in sorted(parts, key=later.__contains__):
            task, part = self.tasks[name], parts[name]
            for at in part.cut:
                rows[taken[name][at]].cut_for.append(name)
            if name in later:
                named = ((answers[at], sources[at].get(name)) for at in taken[name])
                part = task.reader._completed(part, [of and answer[of][self.views[of].key] for answer, of in named])
            for at, prediction in zip(taken[name], task.decoder.decode(scores[name], part, top_k=top_k), strict=False):
                answers[at][name] = prediction
        return [
            ({} if row.id is None else {"id": row.id}) | {name: answer[name] for name in row.examples}
            for row, answer in zip(rows, answers, strict=True)
        ]

    def _sources(self, row: Row) -> dict[str, str]:
        """For each task that builds on another's answer to this row, that other task."""
        found = ((name, self.tasks[name].reader._builds_on(one, self.views)) for name, one in row.examples.items())
        return {name: source for name, source in found if source}

    def _with_sources(self, row: Row, sources: Mapping[str, str]) -> Mapping[str, Example]:
        """A task that another builds on joins the pass, though it may not have been asked."""
        examples = row.examples
        for name, source in sources.items():
            if source not in examples:
                added = as_row({source: self.parsers[source]}, examples[name].inputs, row.where, all_needed=True)
                examples = {**examples, **added.examples}
        return examples

    def _with_same_words(self, row: Row, answer: dict[str, Any], top_k: int | None, score: Scorer) -> dict[str, Any]:
        splits = words_by_task(row, answer, self.views)
        words = next(iter(splits.values()), None)
        others = {name: row.examples[name] for name, split in splits.items() if split != words}
        again = {name: replace(example, inputs={**example.inputs, "words": words}) for name, example in others.items()}
        return answer | self._answer([Row(again)], top_k, Notes(), score)[0] if again else answer


def collate(task: Task, examples: Sequence[Example], notes: Notes) -> TaskBatch:
    batch = task.collate(examples, "predict", [0] * len(examples))
    if len(batch.cut):
        what = f"{task.reader._texts_that_are_cut().capitalize()} were cut to fit for task {task.name!r}"
        notes.add(what, examples[batch.cut[0]].where, len(batch.cut))
    return batch


def _checksum(inputs: Iterable[Mapping[str, Any]]) -> int:
    return zlib.crc32(ascii(list(inputs)).encode())
