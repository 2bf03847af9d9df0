"""The rows of the training benchmark, and the options that its sides share."""

import argparse
from dataclasses import dataclass

from harness import MINILM

WARM_STEPS = 2


@dataclass(frozen=True)
class Row:
    """`data` names a config under demo/. `steps` are those of one turn, and `first_only` heads read one token."""

    data: str
    backbone: str
    batch_size: int
    steps: int
    first_only: bool = False


ROWS = {
    "snips": Row("snips", MINILM, 32, 10),
    "snips-base": Row("snips", "google-bert/bert-base-uncased", 32, 3),
    "goemotions": Row("goemotions", MINILM, 32, 8, first_only=True),
    "squad2": Row("squad2", MINILM, 8, 4),
}


def side_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("row", choices=ROWS)
    parser.add_argument("backbone")
    parser.add_argument("steps", type=int, help="in a turn")
    parser.add_argument("rounds", type=int)
    return parser
