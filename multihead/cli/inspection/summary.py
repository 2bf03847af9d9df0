"""What a person should know of a task's data before training on it."""

import warnings
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from rich.cells import cell_len
from rich.console import RenderableType
from rich.text import Text

from multihead.core.batch import TaskBatch
from multihead.core.errors import DataError, MultiheadWarning
from multihead.core.printable import printable_line
from multihead.core.records import Example
from multihead.readers.base import Reader
from multihead.report.terminal import table

Sets = Mapping[str, Sequence[Example]]
_MOST_LABELS, _MOST_VALUES, _MOST_PIECES = 200, 10, 128
_ROWS = 512
_NO_LIMIT = 1_000_000


def show_sizes(reader: Reader, sets: Sets) -> RenderableType:
    """`sets` has the training examples under "train"."""
    trained = set(map(reader.text_of, sets.get("train", ())))
    columns = []
    for name, examples in sets.items():
        found, size, texts = _survey(reader, examples), len(examples), list(map(reader.text_of, examples))
        least, median, most_of_all, most = np.percentile(found.lengths, [0, 50, 95, 100], method="inverted_cdf")
        columns.append(
            {
                "examples": f"{size:,}",
                "with no label": _share(sum(example.target is None for example in examples), size),
                "repeat an earlier text": _share(size - len(set(texts)), size),
                "also in train": "" if name == "train" else _share(sum(text in trained for text in texts), size),
                "tokens, least": f"{least:,}",
                "tokens, median": f"{median:,}",
                "tokens, 95th percentile": f"{most_of_all:,}",
                "tokens, most": f"{most:,}",
                f"cut by max_len {reader.max_len}": _share(found.cut, size),
                "read in windows": _share(found.windowed, size),
                "unknown pieces": f"{found.unknown_share:.1%}",
            }
        )
    rows = table("", *map(visible, sets))
    for key in columns[0]:
        rows.add_row(key, *(column[key] for column in columns))
    return rows


def show_labels(reader: Reader, sets: Sets) -> Iterator[RenderableType]:
    """Labels are counted. So are numeric ones if they take few values; otherwise their range is given."""
    if reader.schema.labels:
        yield from _counted({name: _label_counts(reader, examples) for name, examples in sets.items()})
        return
    numbers = {name: list(_numeric_targets(reader, examples)) for name, examples in sets.items()}
    if len({value for values in numbers.values() for value in values}) > _MOST_VALUES:
        rows = table("label", *map(visible, sets))
        for name, measure in (("least", np.min), ("mean", np.mean), ("most", np.max)):
            rows.add_row(name, *(f"{measure(values):.4g}" if values else "" for values in numbers.values()))
        yield rows
    elif any(numbers.values()):
        yield from _counted({name: Counter(f"{value:g}" for value in values) for name, values in numbers.items()})


def show_example(reader: Reader, example: Example, width: int) -> Text:
    shown = Text.assemble((visible(example.where), "dim"))
    pairs = reader.align(example)
    for key, value in reader.describe(example).items():
        if not (pairs and isinstance(value, list) and len(value) == len(pairs)):
            shown.append(f"\n  {visible(key)}: {visible('(none)' if value is None else value)}")
    if pairs:
        for above, below in lined_up(pairs[:_MOST_PIECES], width - 2):
            shown.append(f"\n  {above}\n").append(f"  {below}", "cyan")
        return shown.append(f"\n  … {len(pairs) - _MOST_PIECES:,} more" if len(pairs) > _MOST_PIECES else "")
    first, *others = reader.collate([example], "eval", [0]).tokens.sequences()
    shown.append(f"\n  pieces: {visible(' '.join(reader.tokenizer.tokens(first.ids)))}")
    return shown.append(f"\n  … and {len(others)} more of its sequences" if others else "")


def _numeric_targets(reader: Reader, examples: Sequence[Example]) -> Iterator[float]:
    """Each example's right answer where that is a number: under a target column's key, or else beside the inputs."""
    targets = [column.key for column in reader.columns() if column.target]
    for example in examples:
        described = reader.describe(example)
        answers = (described[key] for key in (*targets, *described) if key in described and key not in example.inputs)
        if isinstance(answer := next(answers, None), int | float):
            yield answer


def _counted(counts: Mapping[str, Counter[str]]) -> Iterator[RenderableType]:
    """The commonest first, after those that train lacks, which must not be lost in a long list's tail."""
    train = counts.get("train") or sum(counts.values(), Counter())
    known = dict.fromkeys(label for counter in counts.values() for label in counter)
    unseen = {label for counter in counts.values() for label in +counter if not train[label]}
    labels = sorted(known, key=lambda label: (label not in unseen, -train[label]))
    rows = table(f"label ({len(labels):,})", *map(visible, counts))
    for label in labels[:_MOST_LABELS]:
        name = visible(label, 60) + (" (not in train)" if label in unseen else "")
        rows.add_row(name, *(_share(counter[label], counter.total()) for counter in counts.values()))
    yield rows
    if len(labels) > _MOST_LABELS:
        yield f"… and {len(labels) - _MOST_LABELS:,} rarer labels"


def _share(count: int, total: int) -> str:
    return f"{count:,} ({count / total:.1%})" if count else "0"


@dataclass(frozen=True)
class _Survey:
    """`lengths` gives the tokens of each example's longest sequence, as they would be with no `max_len`.

    `cut` counts the examples that lose text to `max_len`, and `windowed` those that it splits into windows.
    """

    lengths: np.ndarray
    cut: int
    windowed: int
    unknown_share: float


def _survey(reader: Reader, examples: Sequence[Example]) -> _Survey:
    """Measures a data set as the bound reader tokenizes it."""
    roomy = reader.bind(reader.tokenizer, reader.schema, _NO_LIMIT)
    lengths, cut, windowed, unknown, tokens = [], 0, 0, 0, 0
    for batch in _batches(reader, examples):
        counts, longest = _sequences(batch)
        suspects = sorted({*map(int, batch.cut), *np.flatnonzero(counts > 1).tolist()})
        for whole in _batches(roomy, [batch.examples[row] for row in suspects]):
            fewest, longest[suspects] = _sequences(whole)
            windowed += int((counts[suspects] > fewest).sum())
        lengths.append(longest)
        cut += len(batch.cut)
        unknown += int((batch.tokens.token_ids == reader.tokenizer.unk_id).sum())
        tokens += len(batch.tokens.token_ids)
    return _Survey(np.concatenate(lengths), cut, windowed, unknown / max(tokens, 1))


def _label_counts(reader: Reader, examples: Sequence[Example]) -> Counter[str]:
    """How often each label occurs, as the reader would learn it from these examples; empty for a task with none."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", MultiheadWarning)  # they are about training on the set, which nobody will
        try:
            schema = reader.learn(examples)
        except DataError:
            # A set may be too poor to train on, with a single label for one, and still be fit to score.
            return Counter(example.target for example in examples if isinstance(example.target, str))
    return Counter(dict(zip(schema.labels, schema.counts, strict=False)))


def _batches(reader: Reader, examples: Sequence[Example]) -> Iterator[TaskBatch]:
    for start in range(0, len(examples), _ROWS):
        some = examples[start : start + _ROWS]
        yield reader.collate(some, "eval", range(len(some)))


def _sequences(batch: TaskBatch) -> tuple[np.ndarray, np.ndarray]:
    """How many sequences each example has, and the length of its longest."""
    size = len(batch.examples)
    owners = np.arange(size) if batch.owners is None else batch.owners
    longest = np.zeros(size, np.int64)
    np.maximum.at(longest, owners, batch.tokens.lengths)
    return np.bincount(owners, minlength=size), longest


def visible(text: object, limit: int = 400) -> str:
    """The text on one line, with what would steer the terminal spelled out, and a count in place of a long tail."""
    whole = str(text)
    shown = printable_line(whole[:limit])
    return shown + (f"… ({len(whole) - limit:,} more characters)" if len(whole) > limit else "")


def lined_up(pairs: Sequence[tuple[str, str]], width: int) -> Iterator[tuple[str, str]]:
    """Lines in twos, each item above its mate, no wider than `width` cells. A Chinese character takes two cells."""
    above = below = ""
    for pair in pairs:
        top, bottom = (visible(item, 60) for item in pair)
        cells = max(cell_len(top), cell_len(bottom))
        if above and cell_len(above) + cells > width:
            yield above.rstrip(), below.rstrip()
            above = below = ""
        above += top + " " * (cells + 2 - cell_len(top))
        below += bottom + " " * (cells + 2 - cell_len(bottom))
    if above:
        yield above.rstrip(), below.rstrip()
