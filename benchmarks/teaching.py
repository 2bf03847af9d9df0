"""What teachers bring: to the five-task mix, to a small student of a large encoder, and to merging two hub models.

Each row prints a line of JSON for each seed. Finished runs and teachers are reused, and several copies of this script
can work on one folder, each on seeds of its own.
"""

import argparse
import csv
import json
import random
import re
import resource
import statistics
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import together
import yaml
from harness import MINILM, add_overrides, data_folder, multihead, run_json

E5_BASE, TINY = "intfloat/e5-base-v2", "google/bert_uncased_L-2_H-128_A-2"
NER, SENTIMENT = "dslim/bert-base-NER", "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
# With these, the plain mix takes about as many steps as the taught one, and each task alone twice its teacher's.
LONG_MIX_EPOCHS = 7
LONG_ALONE_EPOCHS = {"intent": 18, "slots": 18, "wnut17": 12, "stsb": 8, "goemotions": 6}
SENTENCES_A_SOURCE, UNSEEN_A_SOURCE, TIMED_SENTENCES, TIMED_ROUNDS = 5000, 400, 300, 5


class Bench:
    def __init__(self, runs: Path, seed: int, overrides: list[str]) -> None:
        self.runs, self.seed, self.overrides, self.data = runs, seed, overrides, data_folder()

    def train(self, name: str, config: dict[str, Any]) -> Path:
        run = self.runs / f"{name}-{self.seed}"
        if not (run / "scores.json").exists():
            file = self.runs / f"{run.name}.yaml"
            file.write_text(yaml.safe_dump(config | {"seed": self.seed, "output": str(run)}, sort_keys=False))
            subprocess.run(multihead("train", file, *self.overrides, "--resume"), stdout=subprocess.DEVNULL, check=True)
        return run

    def mix(self) -> dict[str, Any]:
        return together.configs(self.data, self.runs / "data")["mix"]


def summary_of(run: Path) -> dict[str, Any]:
    return json.loads((run / "scores.json").read_text())


def main_scores(by_task: dict[str, dict[str, float]]) -> dict[str, float]:
    scores = {task: next(iter(metrics.values())) for task, metrics in by_task.items()}
    return {
        task: round(100 * score, 2) for task, score in (scores | {"mean": statistics.mean(scores.values())}).items()
    }


def left_out_rows(data: Path, folder: Path) -> dict[str, Any]:
    """Each task's training rows that the mix does not use. Their labels are not read."""
    atis = together.cut(data / "atis/train/seq.in", folder / "atis-rest.txt", slice(1000, None))
    tweets = together.cut(data / "wnut17/wnut17train.conll", folder / "wnut17-rest.conll", slice(1500, None), "\n\n")
    pairs = together.cut(data / "stsb/stsb-en-train.csv", folder / "stsb-rest.csv", slice(2000, None))
    comments = together.cut(data / "goemotions/train.tsv", folder / "goemotions-rest.tsv", slice(3000, 6000))
    return {"intent": atis, "slots": atis, "wnut17": tweets, "stsb": pairs, "goemotions": comments}


def taught_mix(bench: Bench, name: str, unlabelled: dict[str, Any]) -> dict[str, Any]:
    """Each teacher is its task's plain model alone, and so is the baseline too."""
    config = bench.mix()
    for task, options in config["tasks"].items():
        options |= {"teacher": "alone", "unlabelled": unlabelled.get(task)}
    summary = summary_of(bench.train(name, config))
    teachers = {task: pair["teacher"]["dev"] for task, pair in summary["teachers"].items()}
    return {"steps": summary["steps"], "alone": main_scores(teachers), "taught": main_scores(summary["dev"])}


def plain_mix(bench: Bench) -> dict[str, Any]:
    summary = summary_of(bench.train("mix-plain", bench.mix() | {"num_epochs": LONG_MIX_EPOCHS}))
    return {"steps": summary["steps"], "together": main_scores(summary["dev"])}


def longer_alone(bench: Bench) -> dict[str, Any]:
    config, scores = bench.mix() | {"mixing": None}, {}
    for task, epochs in LONG_ALONE_EPOCHS.items():
        run = bench.train(f"alone-{task}", config | {"num_epochs": epochs, "tasks": {task: config["tasks"][task]}})
        scores |= summary_of(run)["dev"]
    return {"alone": main_scores(scores)}


def clinc_task(bench: Bench) -> dict[str, Any]:
    splits = {"train": "train_10", "dev": "valid", "test": "test"}
    return {"type": "classify", **{split: str(bench.data / "clinc150" / name) for split, name in splits.items()}}


def clinc_teacher(bench: Bench) -> Path:
    """It is trained by a command of its own, so that it can be scored on test."""
    return bench.train("clinc-teacher", {"backbone": E5_BASE, "tasks": {"intent": clinc_task(bench)}})


def clinc_student(bench: Bench, layers: int | None = None) -> Path:
    taught = {"teacher": str(clinc_teacher(bench)), "unlabelled": str(bench.data / "clinc150/train/seq.in")}
    config = {"backbone": {"name": MINILM, "layers": layers}, "tasks": {"intent": clinc_task(bench) | taught}}
    return bench.train(f"clinc-student-{layers or 'all'}", config)


def clinc(bench: Bench) -> dict[str, Any]:
    return {"teacher": dev_and_test(clinc_teacher(bench)), "student": dev_and_test(clinc_student(bench))}


def clinc_shallow(bench: Bench) -> dict[str, Any]:
    """Dev accuracy alone, since it chooses among these."""
    return {layers: summary_of(clinc_student(bench, layers))["dev"]["intent"]["accuracy"] for layers in (4, 3, 2)}


def clinc_plain(bench: Bench) -> dict[str, Any]:
    """MiniLM with no teacher, for as many steps as the student. Dev picks its best epoch."""
    task = clinc_task(bench)
    config = {"backbone": MINILM, "num_epochs": 40, "evaluation": {"every": 184}, "tasks": {"intent": task}}
    return {"plain": dev_and_test(bench.train("clinc-plain", config))}


def dev_and_test(run: Path) -> dict[str, float]:
    summary, test = summary_of(run), run_json(multihead("evaluate", run, "--split", "test", "--json"))
    return {"steps": summary["steps"], "dev": summary["dev"]["intent"]["accuracy"], "test": test["intent"]["accuracy"]}


def raw_sentences(data: Path) -> tuple[list[str], list[str]]:
    """Sentences to teach on and unseen ones: from Wikipedia, the web, Reddit, and news and captions.

    The unseen ones come from other articles and files than the rest.
    """

    def lines(name: str) -> list[str]:
        return (data / name).read_text("utf-8").splitlines()

    def of_articles(articles: list[Any]) -> list[str]:
        contexts = (paragraph["context"] for article in articles for paragraph in article["paragraphs"])
        return [sentence for context in contexts for sentence in re.split(r"(?<=[a-z)][.?!]) (?=[A-Z])", context)]

    def of_web(name: str) -> list[str]:
        return [line.removeprefix("# text = ") for line in lines(f"ud-ewt/{name}") if line.startswith("# text = ")]

    def of_reddit(name: str) -> list[str]:
        return [line.split("\t")[0].strip('"') for line in lines(f"goemotions/{name}")]

    def of_news(name: str) -> list[str]:
        return [text for row in csv.reader(lines(f"stsb/{name}")) for text in row[:2]]

    answers = [line.split("\t")[1] for line in lines("wikiqa/WikiQA-train.txt")]
    articles = json.loads((data / "squad2/dev-v2.0.json").read_text("utf-8"))["data"]
    sources = [
        (of_articles([a for at, a in enumerate(articles) if at % 5]), of_articles(articles[::5])),
        (of_web("en_ewt-ud-dev.conllu"), of_web("en_ewt-ud-test.conllu")),
        (of_reddit("train.tsv"), of_reddit("test.tsv")),
        (of_news("stsb-en-train.csv"), of_news("stsb-en-test.csv")),
        (answers, []),
    ]

    def sample(texts: list[str], count: int) -> list[str]:
        distinct = list(dict.fromkeys(" ".join(text.split()) for text in texts))
        return random.Random(0).sample(distinct, min(count, len(distinct)))

    seen = [text for texts, _ in sources for text in sample(texts, SENTENCES_A_SOURCE)]
    known = {text.lower() for text in seen}
    new = ([text for text in texts if " ".join(text.lower().split()) not in known] for _, texts in sources)
    return seen, [text for texts in new for text in sample(texts, UNSEEN_A_SOURCE)]


def merged_run(bench: Bench) -> Path:
    texts = bench.runs / "sentences.jsonl"
    texts.write_text("".join(json.dumps({"text": text}) + "\n" for text in raw_sentences(bench.data)[0]))
    tasks = {"names": {"teacher": NER}, "sentiment": {"teacher": SENTIMENT}}
    return bench.train("merge", {"backbone": MINILM, "unlabelled": str(texts), "tasks": tasks})


def merge(bench: Bench) -> dict[str, Any]:
    """A span agrees if its label and both its ends, in characters, do."""
    import multihead as mh

    run, unseen = merged_run(bench), raw_sentences(bench.data)[1]
    answers = mh.load(run).predict(unseen)
    names, moods = (
        [next(iter(answer.values())) for answer in mh.load(name).predict(unseen)] for name in (NER, SENTIMENT)
    )

    def spans(predictions: list[dict[str, Any]]) -> set[tuple[Any, ...]]:
        return {(row, s["start"], s["end"], s["label"]) for row, p in enumerate(predictions) for s in p["spans"]}

    theirs, ours = spans(names), spans([answer["names"] for answer in answers])
    same = [answer["sentiment"]["label"] == mood["label"] for answer, mood in zip(answers, moods, strict=True)]
    found = {"span_f1": 2 * len(theirs & ours) / (len(theirs) + len(ours)), "same_labels": statistics.mean(same)}
    return {"steps": summary_of(run)["steps"], "sentences": len(unseen), "teachers_spans": len(theirs), **found}


def merge_speed(bench: Bench) -> dict[str, Any]:
    """The three models take turns on the same sentences, all in this package. Run nothing beside it."""
    import multihead as mh

    texts = random.Random(0).sample(raw_sentences(bench.data)[1], TIMED_SENTENCES)
    models = [mh.load(name) for name in (merged_run(bench), NER, SENTIMENT)]

    def seconds(model: Any) -> float:
        began = time.perf_counter()
        model.predict(texts)
        return time.perf_counter() - began

    rounds = [list(map(seconds, models)) for _ in range(1 + TIMED_ROUNDS)][1:]
    ratios = [round(sum(teachers) / student, 2) for student, *teachers in rounds]
    return {"times_as_fast": statistics.median(ratios), "rounds": ratios}


def many_lines(bench: Bench, count: int) -> dict[str, Any]:
    """The whole command's memory and time, with a tiny teacher that labels every line and a student of 200 steps."""
    folder, draw = bench.data / "clinc150", random.Random(0)
    queries, texts = (folder / "train/seq.in").read_text("utf-8").splitlines(), bench.runs / f"lines-{count}.txt"
    with texts.open("w", encoding="utf-8") as file:
        file.writelines(f"{draw.choice(queries)} {number}\n" for number in range(count))
    task = {"type": "classify", "train": str(folder / "train_10"), "teacher": "alone", "unlabelled": str(texts)}
    began = time.monotonic()
    run = bench.train(f"lines-{count}", {"backbone": TINY, "max_steps": 200, "tasks": {"intent": task}})
    return {
        "seconds": round(time.monotonic() - began),
        "peak_memory_mb": round(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 2**10),
        "targets_mb": round(sum(file.stat().st_size for file in run.glob("teachers/*.targets")) / 2**20),
    }


ROWS: dict[str, Callable[[Bench], dict[str, Any]]] = {
    "mix": lambda bench: taught_mix(bench, "mix", left_out_rows(bench.data, bench.runs / "data")),
    "mix_no_text": lambda bench: taught_mix(bench, "mix-no-text", {}),
    "mix_plain": plain_mix,
    "alone_longer": longer_alone,
    "clinc": clinc,
    "clinc_plain": clinc_plain,
    "clinc_shallow": clinc_shallow,
    "merge": merge,
    "merge_speed": merge_speed,
    "lines_100k": lambda bench: many_lines(bench, 100_000),
    "lines_1m": lambda bench: many_lines(bench, 1_000_000),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="+", choices=ROWS)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--runs", type=Path, default=Path("runs/teaching"))
    add_overrides(parser)
    options = parser.parse_args()

    options.runs.mkdir(parents=True, exist_ok=True)
    for seed, row in ((seed, row) for seed in options.seeds for row in options.rows):
        found = ROWS[row](Bench(options.runs.absolute(), seed, options.overrides))
        print(json.dumps({"row": row, "seed": seed, **found}), flush=True)


if __name__ == "__main__":
    main()
