import csv
import json

import pytest

from multihead.core.notes import Notes
from multihead.readers.formats import read_records
from tests.formats.reading import records

COUNTS = {
    "atis/{}": {"train": 4478, "dev": 500, "test": 893},
    "snips/{}": {"train": 13084, "dev": 700, "test": 700},
    "chnsenticorp/{}.tsv": {"train": 9600, "dev": 1200, "test": 1200},
    "goemotions/{}.tsv": {"train": 43410, "dev": 5426, "test": 5427},
    "palm-samples/{}.tsv": {"cls4mrqa/train": 61, "cls4mrqa/dev": 61, "match4mrqa/train": 100, "mlm4mrqa/train": 120},
    "palm-samples/mrqa/{}.json": {"train": 99, "dev": 28},
    "squad2/{}-v2.0.json": {"dev": 6078},
    "stsb/stsb-en-{}.csv": {"train": 5749, "dev": 1500, "test": 1379},
    "ud-ewt/en_ewt-ud-{}.conllu": {"dev": 2001, "test": 2077},
    "ud-lines/en_lines-ud-{}.conllu": {"train": 3457, "dev": 1118, "test": 1121},
    "wikiqa/WikiQA-{}.txt": {"train": 20360, "test": 2351},
    "wnut17/{}": {"wnut17train.conll": 3394, "emerging.dev.conll": 1009, "emerging.test.annotated": 1287},
    "xquad/xquad.{}.json": {"en": 1190, "de": 1190, "zh": 1190},
}
NAMES = {"id", "text", "text_a", "text_b", "label", "words", "tags", "question", "context", "answers"}


@pytest.mark.parametrize("pattern", COUNTS)
def test_a_public_set_is_read_whole_with_nothing_to_report(data, pattern):
    notes = Notes()
    for split, count in COUNTS[pattern].items():
        assert (
            sum(1 for _ in read_records(data / pattern.format(split), names=NAMES, by_index=True, notes=notes)) == count
        )
    assert not notes.counts


@pytest.mark.parametrize(
    "name, dialect",
    [
        ("chnsenticorp/train.tsv", {"delimiter": "\t", "quoting": csv.QUOTE_NONE}),
        ("goemotions/train.tsv", {"delimiter": "\t"}),
        ("stsb/stsb-en-train.csv", {}),
    ],
)
def test_cells_equal_those_of_the_csv_module_told_the_dialect(data, name, dialect):
    with (data / name).open(encoding="utf-8", newline="") as file:
        assert [list(row.values()) for row in records(data / name, by_index=True)] == list(csv.reader(file, **dialect))


def test_csv_spectrum_gives_its_expected_parses(data):
    paths = sorted((data / "csv-spectrum/csvs").iterdir())
    assert len(paths) == 11
    for path in paths:
        assert records(path) == json.loads((data / f"csv-spectrum/json/{path.stem}.json").read_bytes()), path.name


def test_hashtags_are_tokens_and_impossible_questions_have_no_answers(data):
    assert sum(word[0] == "#" for one in records(data / "wnut17/wnut17train.conll") for word in one["words"]) == 828
    assert sum(not one["answers"] for one in records(data / "squad2/dev-v2.0.json")) == 3168
