"""Samples that keep the labels' shares: the records that `dev_fraction` holds out, and bounded samples of a set."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import partial

import numpy as np

from multihead.core.batch import LONG_EXAMPLE
from multihead.core.example_file import labelled_among
from multihead.core.records import Example, digest
from multihead.core.seeds import derive_seed, permutation
from multihead.planning.budgets import exact
from multihead.training.data.sets import Source, TrainingSet

_SAMPLE_EXAMPLES, _PER_LABEL, _SAMPLE_TOKENS = 2000, 20, 60_000


def choose_dev_rows(sources: Mapping[str, Source], seed: int, *, stratify: bool) -> dict[str, list[int]]:
    """For each task with a `dev_fraction`, the numbers of the records to hold out, from 0.

    Tasks on the same texts hold out the same ones, so that none trains on another's dev set; the shares that are kept
    are those of the first that has one label for each text. A family of records goes to one side whole, but for one
    that the exact count may have to split.
    """

    def order(examples: Sequence[Example]) -> np.ndarray:
        dev_seed = derive_seed(seed, "dev")
        return stratified_order(examples, dev_seed, spare=True) if stratify else permutation(len(examples), dev_seed)

    chosen = {}
    for name, families in _shuffled_families(sources, order).items():
        chosen[name] = _take(
            families, max(1, round(exact(sources[name].reader.dev_fraction) * sum(map(len, families))))
        )
    return chosen


def choose_folds(sources: Mapping[str, Source], seed: int, count: int) -> list[dict[str, list[int]]]:
    """What `choose_dev_rows` gives, for each of some folds that hold every record out once and split no family."""
    folds: list[dict[str, list[int]]] = [{} for _ in range(count)]
    order = partial(stratified_order, seed=derive_seed(seed, "folds"))
    for name, families in _shuffled_families(sources, order).items():
        for fold, places in zip(folds, np.array_split(np.arange(len(families)), count), strict=True):
            fold[name] = sorted(row for at in places for row in families[at])
    return folds


def _shuffled_families(
    sources: Mapping[str, Source], order: Callable[[Sequence[Example]], np.ndarray]
) -> dict[str, list[list[int]]]:
    """For each task with a `dev_fraction`, the numbers of its records by family."""
    records, families, alike = {}, {}, defaultdict(list)
    for name, source in sources.items():
        if source.reader.dev_fraction:
            records[name] = list({example.record: example for example in source.examples}.values())
            by_family = defaultdict(list)
            for row, example in enumerate(records[name]):
                by_family[source.reader.family_of(example)].append(row)
            families[name] = list(by_family.values())
            alike[digest(by_family)].append(name)
    shuffled: dict[str, list[list[int]]] = {}
    for names in alike.values():
        lead = next((name for name in names if any(isinstance(e.target, str) for e in records[name])), names[0])
        places = order([records[lead][family[0]] for family in families[lead]])
        shuffled |= {name: [families[name][at] for at in places] for name in names}
    return shuffled


def bounded_sample(data: TrainingSet, seed: int) -> list[Example]:
    """Labelled examples of a tokenized set, with every label among them, few enough to encode in seconds.

    Of a long example it has only the beginning.
    """
    rows = np.flatnonzero(np.fromiter((example.target is not None for example in data.examples), bool))
    labels = len(data.reader.schema.labels)
    order = stratified_order(labelled_among(data.examples), derive_seed(seed, "sample"))
    first = rows[order[: max(_SAMPLE_EXAMPLES, _PER_LABEL * labels)]].tolist()
    sizes = data.sizes_of(first)
    count = max(int(np.searchsorted(np.cumsum(np.minimum(sizes, LONG_EXAMPLE)), _SAMPLE_TOKENS)), labels, 1)
    chosen = sorted(zip(first[:count], sizes.tolist(), strict=False))
    shares = ((data.examples[row], LONG_EXAMPLE / max(size, 1)) for row, size in chosen)
    return [data.reader._beginning(example, share) if share < 1 else example for example, share in shares]


def stratified_order(examples: Sequence[Example], seed: int, *, spare: bool = False) -> np.ndarray:
    """A shuffle in which every prefix has about the labels' shares, and one of each label comes first.

    With `spare`, one of each label comes last instead, so that what follows a prefix has them all. An example with
    several labels or tags counts for its rarest.
    """
    # The labels are found twice, since a set kept for each example takes half a gigabyte for a million of them.
    counts = Counter(label for example in examples for label in _labels_of(example.target))
    ranks = {label: rank for rank, label in enumerate(sorted(counts, key=lambda label: (counts[label], label)))}
    rarest = np.fromiter((min(map(ranks.__getitem__, _labels_of(e.target)), default=-1) for e in examples), np.int32)
    shuffled = permutation(len(examples), seed)
    _, firsts, sizes = np.unique(rarest[shuffled], return_index=True, return_counts=True)
    by_rank = np.split(shuffled[np.argsort(rarest[shuffled], kind="stable")], np.cumsum(sizes))
    strata = [by_rank[at] for at in np.argsort(firsts)]
    keys, offsets = np.zeros(len(examples)), permutation(len(strata), derive_seed(seed, "strata"))
    for members, offset in zip(strata, offsets.tolist(), strict=True):
        # The members are spread evenly, and each label at its own offset, so that small ones take turns.
        keys[members] = (np.arange(len(members)) + (offset + 0.5) / len(strata)) / len(members)
        keys[members[-1 if spare else 0]] += 1 if spare else -1
    return np.argsort(keys, kind="stable")


def _labels_of(target: object) -> set[str]:
    values = target if isinstance(target, tuple | list | set | frozenset) else [target]
    return {value for value in values if isinstance(value, str)}


def _take(families: Sequence[Sequence[int]], count: int) -> list[int]:
    """Exactly `count` rows: the families that fit, in turn, and then a part of the first that did not."""
    taken, too_large = list[int](), list[int]()
    for family in families:
        if len(taken) + len(family) <= count:
            taken += family
        elif not too_large:
            too_large = list(family)
    return sorted([*taken, *too_large[: count - len(taken)]])
