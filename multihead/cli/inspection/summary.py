"""What a person should know of a task's data before training on it."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from rich.console import RenderableType
from rich.text import Text

from multihead.cli.inspection.layout import lined_up, visible
from multihead.cli.inspection.survey import label_counts, survey
from multihead.core.records import Example
from multihead.readers.base import Reader
from multihead.report.terminal import table

Sets = Mapping[str, Sequence[Example]]
_MOST_LABELS, _MOST_VALUES, _MOST_PIECES = 200, 10, 128


def show_sizes(reader: Reader, sets: Sets) -> RenderableType:
    """`sets` has the training examples under "train"."""
    trained = set(map(reader.text_of, sets["train"]))
    columns = []
    for name, examples in sets.items():
        found, size, texts = survey(reader, examples), len(examples), list(map(reader.text_of, examples))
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
        yield from _counted({name: label_counts(reader, examples) for name, examples in sets.items()})
        return
    labels = {name: [reader.describe(example).get("label") for example in own] for name, own in sets.items()}
    numbers = {name: [one for one in own if isinstance(one, int | float)] for name, own in labels.items()}
    if len({one for own in numbers.values() for one in own}) > _MOST_VALUES:
        rows = table("label", *map(visible, sets))
        for name, measure in (("least", np.min), ("mean", np.mean), ("most", np.max)):
            rows.add_row(name, *(f"{measure(own):.4g}" if own else "" for own in numbers.values()))
        yield rows
    elif any(numbers.values()):
        yield from _counted({name: Counter(f"{one:g}" for one in own) for name, own in numbers.items()})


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


def _counted(counts: Mapping[str, Counter[str]]) -> Iterator[RenderableType]:
    """The commonest first, after those that train lacks, which must not be lost in a long list's tail."""
    train = counts["train"]
    known = dict.fromkeys(label for own in counts.values() for label in own)
    strangers = {label for own in counts.values() for label in +own if not train[label]}
    labels = sorted(known, key=lambda label: (label not in strangers, -train[label]))
    rows, totals = table(f"label ({len(labels):,})", *map(visible, counts)), [own.total() for own in counts.values()]
    for label in labels[:_MOST_LABELS]:
        name = visible(label, 60) + (" (not in train)" if label in strangers else "")
        rows.add_row(name, *(_share(own[label], total) for own, total in zip(counts.values(), totals, strict=True)))
    yield rows
    if len(labels) > _MOST_LABELS:
        yield f"… and {len(labels) - _MOST_LABELS:,} rarer labels"


def _share(count: int, total: int) -> str:
    return f"{count:,} ({count / total:.1%})" if count else "0"
