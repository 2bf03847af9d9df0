"""The peer's training sets, tokenized by transformers as its own examples do it, and the heads that learn them."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy, dropout

NO_TAG, _CHUNK = -100, 256
Sample = dict[str, np.ndarray]
Sentences = list[list[str]]


@dataclass(frozen=True)
class Task:
    """`outputs` are the widths of its dense heads. `loss` takes those heads, the encoder's states and the batch."""

    samples: list[Sample]
    outputs: tuple[int, ...]
    loss: Callable[[Sequence[torch.nn.Linear], torch.Tensor, Mapping[str, torch.Tensor]], torch.Tensor]


def requests(folder: Path) -> tuple[Sentences, Sentences, list[str]]:
    """The words, tags and intents of one split of SNIPS or ATIS."""
    words, tags, intents = (lines_of(folder / name) for name in ("seq.in", "seq.out", "label"))
    return [line.split() for line in words], [line.split() for line in tags], intents


def lines_of(file: Path) -> list[str]:
    return [line.strip() for line in file.read_text("utf-8").splitlines()]


def tagged(tokenizer: Any, words: Sentences, tags: Sentences, tag_ids: Mapping[str, int]) -> Iterator[Sample]:
    """A word's tag goes on its first subword. A tag that training never saw is no target."""
    for row, encoded in tokenized(tokenizer, [words], is_split_into_words=True, truncation=True):
        targets = [NO_TAG] * len(encoded.ids)
        for word, position in first_subwords(encoded).items():
            targets[position] = tag_ids.get(tags[row][word], NO_TAG)
        yield sample(encoded, tags=targets)


def first_subwords(encoded: Any) -> dict[int, int]:
    """The position of each word's first subword, by the word's number."""
    firsts: dict[int, int] = {}
    for position, word in enumerate(encoded.word_ids):
        if word is not None:
            firsts.setdefault(word, position)
    return firsts


def numbered(labels: Iterable[str]) -> dict[str, int]:
    return {label: index for index, label in enumerate(sorted(set(labels)))}


def snips(folder: Path, tokenizer: Any) -> Task:
    words, tags, intents = requests(folder / "train")
    tag_ids, intent_ids = numbered(chain(*tags)), numbered(intents)
    samples = [
        sentence | {"intent": np.asarray(intent_ids[intent])}
        for sentence, intent in zip(tagged(tokenizer, words, tags, tag_ids), intents, strict=True)
    ]

    def loss(heads: Any, states: torch.Tensor, batch: Any) -> torch.Tensor:
        slots = cross_entropy(heads[1](dropout(states, 0.1)).flatten(0, 1), batch["tags"].flatten())
        return cross_entropy(heads[0](dropout(states[:, 0], 0.1)), batch["intent"]) + slots

    return Task(samples, (len(intent_ids), len(tag_ids)), loss)


def goemotions(folder: Path, tokenizer: Any) -> Task:
    rows = [line.split("\t") for line in (folder / "train.tsv").read_text("utf-8").rstrip("\n").split("\n")]
    count, samples = len((folder / "labels.txt").read_text("utf-8").split()), []
    for row, encoded in tokenized(tokenizer, [[cells[0] for cells in rows]], truncation=True, max_length=128):
        chosen = np.zeros(count, np.float32)
        chosen[[int(label) for label in rows[row][1].split(",")]] = 1
        samples.append(sample(encoded, emotions=chosen))

    def loss(heads: Any, states: torch.Tensor, batch: Any) -> torch.Tensor:
        return binary_cross_entropy_with_logits(heads[0](dropout(states[:, 0], 0.1)), batch["emotions"])

    return Task(samples, (count,), loss)


def squad2(folder: Path, tokenizer: Any) -> Task:
    """Windows of 384 tokens that overlap by 128, which are also those of multihead's reader."""
    articles = json.loads((folder / "dev-v2.0.json").read_text("utf-8"))["data"]
    rows = [(qa, part["context"]) for article in articles for part in article["paragraphs"] for qa in part["qas"]]
    texts, samples = [[qa["question"] for qa, _ in rows], [context for _, context in rows]], []
    windows = {"truncation": "only_second", "max_length": 384, "stride": 128, "return_overflowing_tokens": True}
    for row, encoded in tokenized(tokenizer, texts, **windows):
        bounds = [None]
        for answer in rows[row][0]["answers"][:1]:
            first = answer["answer_start"]
            bounds = [encoded.char_to_token(place, 1) for place in (first, first + len(answer["text"]) - 1)]
        samples.append(sample(encoded, bounds=[0, 0] if None in bounds else bounds))

    def loss(heads: Any, states: torch.Tensor, batch: Any) -> torch.Tensor:
        return cross_entropy(heads[0](states), batch["bounds"])

    return Task(samples, (2,), loss)


def tokenized(tokenizer: Any, columns: Sequence[list], **options: Any) -> Iterator[tuple[int, Any]]:
    """Each sequence with the number of its row. A few at a time, so that they do not raise the peak memory."""
    for start in range(0, len(columns[0]), _CHUNK):
        some = tokenizer(*(column[start : start + _CHUNK] for column in columns), **options)
        rows = some.get("overflow_to_sample_mapping", range(len(some.encodings)))
        yield from zip((start + row for row in rows), some.encodings, strict=True)


def sample(encoded: Any, **targets: Any) -> Sample:
    fields = {"input_ids": encoded.ids, "token_type_ids": encoded.type_ids, **targets}
    return {name: np.asarray(value) for name, value in fields.items()}
