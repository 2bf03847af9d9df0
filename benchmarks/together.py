"""Dev scores of five unlike tasks alone, together, and together with each remedy; and of a small task with help.

The sets are cut down so that every row can be trained on two cores. Finished runs are reused, and several copies of
this script can work on one folder, each on rows of its own.
"""

import argparse
import json
import subprocess
from pathlib import Path
from typing import Any

import yaml
from harness import MINILM, add_overrides, data_folder, multihead

# GoEmotions' 28 labels, by number, under Ekman's six and neutral, as its authors group them.
EKMAN = {
    "anger": (2, 3, 10),
    "disgust": (11,),
    "fear": (14, 19),
    "joy": (0, 1, 4, 5, 8, 13, 15, 17, 18, 20, 21, 23),
    "sadness": (9, 12, 16, 24, 25),
    "surprise": (6, 7, 22, 26),
    "neutral": (27,),
}
OTHERS = ("intent", "slots", "wnut17", "goemotions")
PRIVATE = {k: ["tasks.stsb.private_layers=5", *(f"tasks.{n}.private_layers={k}" for n in OTHERS)] for k in (3, 4)}
REMEDIES = {
    "together": [],
    "annealed": ["mixing=annealed"],
    "uncertainty": ["balancing=uncertainty"],
    "four_batches": ["batches_per_step=4"],
    "four_batches_uncertainty": ["batches_per_step=4", "balancing=uncertainty"],
    "pcgrad": ["balancing=pcgrad"],
    "equal_norm": ["balancing=equal_norm"],
    "lora": ["lora=16"],
}
# These are trained alone too, and over several seeds.
COMPARED = {
    "private": ("mix", PRIVATE[3]),
    "recommended": ("mix", [*PRIVATE[4], "tasks.slots.loss_weight=3"]),
    "small": ("small", []),
}


def cut(source: Path, target: Path, rows: slice, end: str = "\n") -> str:
    """Copies some of a file's records, each of which closes with `end`."""
    text = "".join(line.strip() + "\n" for line in source.read_text("utf-8").split("\n"))
    target.parent.mkdir(parents=True, exist_ok=True)
    if not target.exists():
        target.write_text("".join(record + end for record in text.split(end)[rows]), "utf-8")
    return str(target)


def configs(data: Path, folder: Path) -> dict[str, dict[str, Any]]:
    for name in ("seq.in", "seq.out", "label"):
        cut(data / "atis/train" / name, folder / "atis" / name, slice(1000))
    atis = {"train": str(folder / "atis"), "dev": str(data / "atis/dev")}
    tweets = cut(data / "wnut17/wnut17train.conll", folder / "wnut17.conll", slice(1500), "\n\n")
    pairs = cut(data / "stsb/stsb-en-train.csv", folder / "stsb.csv", slice(2000))

    def comments(split: str, start: int, stop: int) -> str:
        return cut(
            data / f"goemotions/{split}.tsv", folder / f"goemotions-{split}-{start}-{stop}.tsv", slice(start, stop)
        )

    def coarse(path: str) -> str:
        rows = [line.split("\t") for line in Path(path).read_text("utf-8").splitlines()]
        named = [[name for name, ids in EKMAN.items() if {*map(int, row[1].split(","))} & {*ids}] for row in rows]
        target = Path(path.replace("goemotions-", "ekman-"))
        if not target.exists():
            target.write_text(
                "".join(f"{row[0]}\t{','.join(labels)}\n" for row, labels in zip(rows, named, strict=True))
            )
        return str(target)

    columns = {"type": "multi_label", "text": 0, "label": 1, "header": False}
    fine = columns | {"labels": str(data / "goemotions/labels.txt")}
    # One score, of the last weights: picking the best of several would flatter whichever side is the noisier.
    common = {"backbone": MINILM, "batch_size": 16, "optimizer": {"lr": 2e-4}, "evaluation": {"every": 10**6}}
    mix = {
        "intent": {"type": "classify", **atis},
        "slots": {"type": "sequence_label", **atis},
        "wnut17": {"type": "sequence_label", "train": tweets, "dev": str(data / "wnut17/emerging.dev.conll")},
        "stsb": {
            "type": "regression",
            "train": pairs,
            "dev": str(data / "stsb/stsb-en-dev.csv"),
            "text": [0, 1],
            "label": 2,
        },
        "goemotions": fine | {"train": comments("train", 0, 3000), "dev": comments("dev", 0, 2000)},
    }
    small = {
        "ekman": columns | {"train": coarse(comments("train", 0, 200)), "dev": coarse(comments("dev", 0, 2000))},
        "goemotions": fine | {"train": comments("train", 200, 3200), "auxiliary": True, "mix_ratio": 3.125},
    }
    return {
        "mix": common | {"num_epochs": 2, "mixing": "temperature", "tasks": mix},
        "small": common | {"num_epochs": 5, "tasks": small},
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", help=f"by default all of: {', '.join([*COMPARED, *REMEDIES])}")
    parser.add_argument("--runs", type=Path, default=Path("runs/together"))
    parser.add_argument("--seeds", type=int, default=3, help="for the rows that are compared; the others get one")
    add_overrides(parser)
    options = parser.parse_args()

    runs = options.runs.absolute()
    for name, config in configs(data_folder(), runs / "data").items():
        (runs / f"{name}.yaml").write_text(yaml.safe_dump(config, sort_keys=False))
    for row in options.rows or [*COMPARED, *REMEDIES]:
        if row in COMPARED:
            name, changes = COMPARED[row]
            command = multihead("compare", runs / f"{name}.yaml", *changes, "--seeds", options.seeds, "-o", runs / name)
        else:
            command = multihead("train", runs / "mix.yaml", *REMEDIES[row], f"output={runs / row}", "--resume")
        command += [*options.overrides, "--json"]
        found = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
        keys = ("alone", "alone_spread", "together", "together_spread", "verdict")
        scores = {
            task: {key: by_seed[key] for key in keys} if row in COMPARED else next(iter(by_seed.values()))
            for task, by_seed in found.items()
        }
        print(json.dumps({"row": row, "scores": scores}), flush=True)


if __name__ == "__main__":
    main()
