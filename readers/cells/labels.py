"""What counts as one label, and the `labels:` option that orders or names them."""

import functools
import json
import math
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Container, Iterable, Iterator, Mapping, Sequence
from numbers import Real
from pathlib import Path
from typing import Any, Self

from multihead.core.errors import ConfigError, DataError, listing, warn
from multihead.core.files import expand_path
from multihead.core.notes import Notes
from multihead.core.records import Schema
from multihead.readers.cells.values import as_number, is_empty, is_list
from multihead.readers.formats.printed import parse_literal

LabelsOption = str | Path | list[Any] | dict[Any, Any] | None

_WHOLE = re.compile(r"(-?(?:0|[1-9][0-9]*))(?:\.0)?")
# SNLI and MultiNLI write the first for a row that has no label, and Hugging Face's data sets the second.
NO_LABEL_MARKS = ("-", "-1")
_PLACEHOLDER = re.compile(r"-+|[?_\u2013\u2014]|-(1|100|9{2,})|None|\\N|NA|(?i:#?n/a|<na>|nan|null|unlabell?ed)")


def clean_label(value: Any) -> str | None:
    """A label as text, or None for an empty one. 1, 1.0 and " 1" are one label; "007" and "NA" stay as they are."""
    if type(value) is not str and (value is None or (isinstance(value, Real) and value != value)):
        return None
    return _clean_text(str(value))


@functools.lru_cache(maxsize=4096)  # which also lets all the rows with one label share one string
def _clean_text(text: str) -> str | None:
    text = unicodedata.normalize("NFC", text.strip())
    whole = _WHOLE.fullmatch(text)
    return whole[1] if whole else text or None


def in_words(label: str) -> str | None:
    """`card_arrival` and `CardArrival` are "card arrival". A code, such as `LABEL_3` or `b`, has no such text."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|[\s_./:#-]+", " ", label).lower().strip()
    return words if re.search(r"[^\W\d]{2}", words) and not re.search(r"\d", words) else None


class LabelNames:
    """The labels that a user has fixed, if any. The option is one of:

    - a list of names, which the numbers 0, 1, 2... in the data also stand for, unless a name is a number;
    - a mapping from names to their numbers, as in PALM's `label_map.json`;
    - a mapping from what the data has to the name that it stands for;
    - a JSON file of any of these, or a text file with one name a line.
    """

    def __init__(self, option: LabelsOption) -> None:
        given = read_labels(Path(option)) if isinstance(option, str | Path) else option
        self.fixed: tuple[str, ...] | None = None
        self._aliases: dict[str, str] = {}
        self._first_seen: dict[str, str] = {}
        if isinstance(given, Mapping):
            keys, values = _distinct(given), _names(given.values())
            if all(map(_WHOLE.fullmatch, values)):
                if len(set(values)) < len(values):
                    raise ConfigError("`labels` gives two names one number. To merge labels, use the op map_labels.")
                ranked = sorted(zip(map(int, values), keys, strict=True))
                self.fixed, self._aliases = tuple(name for _, name in ranked), _numbering(ranked)
            else:
                self._aliases = dict(zip(keys, values, strict=True))
                self.fixed = tuple(dict.fromkeys(self._aliases[key] for key in _by_number(keys) or keys))
        elif given is not None:
            self.fixed = _distinct(given)
            self._aliases = _numbering(enumerate(self.fixed))

    def __contains__(self, label: str) -> bool:
        """Whether the option has this as a name, or as what the data has for one."""
        return label in self._aliases or label in (self.fixed or ())

    def name(self, label: str, where: str) -> str:
        """The name that a clean label stands for. One that the option lacks is kept, for `schema` to refuse."""
        name = self._aliases.get(label, label)
        if self.fixed is not None and name not in self.fixed:
            self._first_seen.setdefault(name, where)
        return name

    def schema(self, labels_seen: Iterable[str]) -> Schema:
        """The labels and their counts, given every named label of the training data."""
        counts = Counter(labels_seen)
        labels = self.fixed or _by_number(counts) or tuple(sorted(counts))
        if unknown := [label for label in counts if self.fixed and label not in self.fixed]:
            drop = f" If it marks rows with no label, {_to_drop(unknown[0])}." * bool(placeholders_among(unknown[:1]))
            raise DataError(
                f"{self._first_seen.get(unknown[0], 'The training data')}: the label {unknown[0]!r} is not in "
                f"`labels` ({listing(labels)}).\nAdd {listing(map(repr, unknown))} to `labels`, or mend the data.{drop}"
            )
        spellings = defaultdict(list)
        for label in labels:
            spellings[label.casefold()].append(repr(label))
        if alike := [" and ".join(group) for group in spellings.values() if len(group) > 1]:
            warn(f"Some labels differ only in case, and are kept apart: {listing(alike)}.")
        return Schema(labels, tuple(counts[label] for label in labels))


class _Soft:
    """A target that also has each label's probability. All but the loss take it for the plain one that it is."""

    shares: Mapping[str, float]

    def with_shares(self, shares: Mapping[str, float]) -> Self:
        self.shares = shares
        return self

    def __repr__(self) -> str:  # a checkpoint tells its data by this
        return repr(self.shares)


class SoftLabel(_Soft, str):
    """The likeliest label."""


class SoftLabels(_Soft, list[str]):
    """The labels that are at least as likely as not."""


def parse_shares(value: Any, names: LabelNames, where: str, *, one_hot: bool) -> dict[str, float] | None:
    """Each label's probability, or None if the value is no soft label.

    One is a mapping from labels to probabilities, a list of `{label, score}`, or a list in the order of `labels`. Such
    a list may be all zeros and ones only with `one_hot`.
    """
    is_printed = isinstance(value, str) and value.lstrip().startswith(("[", "{")) and value.strip() not in names
    given = _by_label(parse_literal(value, where) if is_printed else value, names.fixed or (), one_hot)
    if given is None:
        return None
    shares: defaultdict[str, float] = defaultdict(float)
    for key, cell in given:
        label, share = None if is_list(key) else clean_label(key), 0.0 if is_empty(cell) else as_number(cell)
        if label is not None and share is not None and 0 <= share <= 1:
            shares[names.name(label, where)] += share
        elif is_printed and share is None:
            return None  # a label's name may look like a mapping
        else:
            raise DataError(
                f"{where}: the label is {value!r:.60}. Set `label` to a column of names or numbers, or give each "
                "label a probability from 0 to 1."
            )
    return dict(shares)


def _by_label(value: Any, labels: Sequence[str], one_hot: bool) -> Iterable[tuple[Any, Any]] | None:
    if not (is_list(value) and len(value)):
        return value.items() if isinstance(value, Mapping) else None
    if all(isinstance(entry, Mapping) and {"label", "score"} <= entry.keys() for entry in value):
        return [(entry["label"], entry["score"]) for entry in value]
    if len(value) == len(labels) > 1 and all(isinstance(share, Real) and 0 <= float(share) <= 1 for share in value):
        return zip(labels, value, strict=True) if one_hot or not {0, 1}.issuperset(value) else None
    return None


def shares_of(target: str | Iterable[str]) -> Mapping[str, float]:
    """The probabilities of a label or a list of labels, be it soft or plain."""
    if isinstance(target, _Soft):
        return target.shares
    return dict.fromkeys([target] if isinstance(target, str) else target, 1.0)


def expected_labels(targets: Iterable[SoftLabel | SoftLabels]) -> Iterator[str]:
    """Each label as often as some soft targets have it: the sum of its probabilities, rounded up."""
    totals: defaultdict[str, float] = defaultdict(float)
    for target in targets:
        for label, share in target.shares.items():
            totals[label] += share
    for label, total in totals.items():
        yield from [label] * math.ceil(total)


def placeholders_among(labels: Collection[str]) -> list[str]:
    """The labels that look like a mark for "no label". `-` beside `+`, or -1 on a scale from -1 to 1, does not."""
    scale = "-2" in labels or ("1" in labels and "2" not in labels)
    meant = ["-1"] * scale + ["-", "--"] * ("+" in labels)
    return [label for label in labels if _PLACEHOLDER.fullmatch(label) and label not in meant]


def note_placeholders(labels: Iterable[tuple[str, str]], meant: Container[str], notes: Notes) -> None:
    """`labels` holds pairs of a label and its place, and is gone over again. Those that are `meant` are classes."""
    counts = Counter(label for label, _ in labels)
    for mark in placeholders_among(counts):
        if mark not in meant:
            what = f"The label {mark!r} is read as a class. If it marks rows with no label, {_to_drop(mark)}"
            where = next(where for label, where in labels if label == mark)
            notes.add(f"{what}; if it is a class, list it in `labels`", where, counts[mark])


def _to_drop(mark: str) -> str:
    return f"skip them with `ops: [{{type: drop_labels, labels: [{json.dumps(mark, ensure_ascii=False)}]}}]`"


def note_unknown_labels(what: str, labels: Iterable[tuple[str, str]], known: Container[str], notes: Notes) -> None:
    """Notes the labels that training lacks. `labels` holds pairs of a label and where it was found."""
    if unknown := [(label, where) for label, where in labels if label not in known]:
        names = listing(dict.fromkeys(repr(label) for label, _ in unknown), 10)
        notes.add(f"{what} that training lacks count as misses: {names}", unknown[0][1], len(unknown))


def _numbering(numbered: Iterable[tuple[int, str]]) -> dict[str, str]:
    """Names by number. There are none if a name is itself a number, since the data could then mean either."""
    names = {str(number): name for number, name in numbered}
    return {} if any(map(_WHOLE.fullmatch, names.values())) else names


def _by_number(labels: Iterable[str]) -> tuple[str, ...]:
    """The labels from least to greatest if all are whole numbers, and nothing otherwise."""
    labels = list(labels)
    return tuple(sorted(labels, key=float)) if all(map(_WHOLE.fullmatch, labels)) else ()


def _names(values: Iterable[Any]) -> tuple[str, ...]:
    names = tuple("" if isinstance(value, list | dict) else clean_label(value) or "" for value in values)
    if not names or not all(names):
        raise ConfigError("`labels` is empty, or has an entry that is not a name. List each label's name once.")
    return names


def _distinct(values: Iterable[Any]) -> tuple[str, ...]:
    names = _names(values)
    if repeated := [repr(name) for name, count in Counter(names).items() if count > 1]:
        raise ConfigError(f"`labels` has {listing(repeated)} more than once. List each label once.")
    return names


def with_labels_read(config: Mapping[str, Any]) -> dict[str, Any]:
    """A reader's options, with what a file of labels holds in place of its path."""
    given = config.get("labels")
    return {**config, "labels": read_labels(Path(given))} if isinstance(given, str | Path) else dict(config)


def read_labels(path: Path) -> list[Any] | dict[Any, Any]:
    """What a file of labels holds, as the option would give it."""
    try:
        raw = expand_path(path).read_bytes()
        text = raw.decode(json.detect_encoding(raw))
        if path.suffix.lower() != ".json":
            return [line for line in text.splitlines() if line.strip()]
        found = json.loads(text)
    except OSError as error:
        raise ConfigError(f"`labels` names {path}: {error.strerror}. Give a file's path, or a list.") from None
    except (ValueError, RecursionError) as error:
        raise DataError(f"{path} cannot be read: {error}. Save it as UTF-8, one label a line or as JSON.") from None
    if not isinstance(found, list | dict):
        raise DataError(f"{path} holds no labels. It should hold a list of names, or a mapping of names to numbers.")
    return found
