"""How time and memory grow with a text, the labels, the tags and a request, each at a size and at ten times it.

    python benchmarks/growth.py [texts] [classify] [multi_label] [viterbi] [server]

texts: one text of SNIPS words, to tag, to answer a question on, and to classify in windows. Each is trained on for a
step, and then predicted from the run and from its export.
classify, multi_label: reading 10,000 rows and fitting the head, 20 steps, and the rest of the run, which tunes and
scores on 2,000 dev rows before the steps and after them.
viterbi: decoding random scores, so that every sentence is searched.
server: one request to `multihead serve` on loopback.

The encoder is a BERT of two layers. Seconds are the processor's, over all threads, and leave start-up out. Memory is
the peak of the whole process so far, and each model gets a new process.
"""

import argparse
import http.client
import json
import os
import re
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing, redirect_stdout
from itertools import cycle, islice
from multiprocessing import get_context
from pathlib import Path
from typing import Any

from harness import data_folder, multihead

TINY = "google/bert_uncased_L-2_H-128_A-2"
ROWS, DEV_ROWS, STEPS = 10_000, 2000, 20

Figures = Iterator[tuple[str, dict[str, float]]]


def timed(work: Callable[[], object]) -> dict[str, float]:
    start = time.process_time()
    work()
    return {"seconds": time.process_time() - start, "mb": peak_mb()}


def peak_mb() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def in_new_process(measure: Callable[..., Figures], *arguments: Any) -> Figures:
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        yield from process.submit(collected, measure, *arguments).result()


def collected(measure: Callable[..., Figures], *arguments: Any) -> list[tuple[str, dict[str, float]]]:
    with redirect_stdout(sys.stderr):
        return list(measure(*arguments))


def snips(count: int) -> list[dict[str, Any]]:
    folder = data_folder() / "snips" / "train"
    lines = zip(*((folder / name).read_text("utf-8").splitlines() for name in ("seq.in", "seq.out")), strict=True)
    return [{"words": text.split(), "tags": tags.split()} for text, tags in islice(cycle(lines), count)]


def document(characters: int) -> dict[str, Any]:
    """One row that every kind of task can read."""
    rows = snips(characters // 30)
    text = " ".join(word for row in rows for word in row["words"])[:characters].strip()
    words, tags = text.split(), [tag for row in rows for tag in row["tags"]]
    asked = {"question": "what", "context": text, "answers": [{"text": "music", "answer_start": text.rindex("music")}]}
    return {"text": text, "words": words, "tags": tags[: len(words)], "label": "long", **asked}


def labelled(kind: str, labels: int, count: int) -> list[dict[str, Any]]:
    def label(at: int) -> str | list[str]:
        return f"l{at % labels}" if kind == "classify" else [f"l{at % labels}", f"l{(7 * at + 1) % labels}"]

    return [{"text": " ".join(row["words"]), "label": label(at)} for at, row in enumerate(snips(count))]


def new_trainer(kind: str, rows: list[dict[str, Any]], steps: int, **options: Any) -> tuple[Any, Any]:
    """A trainer, and what fits it to the rows."""
    import multihead as mh

    head, reader = {
        "tags": (mh.heads.SequenceLabel, mh.readers.SequenceLabelReader),
        "mrc": (mh.heads.MRC, mh.readers.MRCReader),
        "windows": (mh.heads.Classify, lambda rows: mh.readers.ClassifyReader(rows, windows=100_000)),
        "classify": (mh.heads.Classify, mh.readers.ClassifyReader),
        "multi_label": (mh.heads.MultiLabel, mh.readers.MultiLabelReader),
        "mask_lm": (mh.heads.MaskLM, mh.readers.MaskLMReader),
    }[kind]
    trainer = mh.Trainer(kind, mh.backbones.load(TINY), head())
    options = {"batch_size": 32, "max_steps": steps, "progress": False} | options
    return trainer, lambda: trainer.fit_reader(reader(rows), steps, **options)


def train_on_text(kind: str, characters: int, folder: Path) -> Figures:
    import multihead as mh

    trainer, fit = new_trainer(kind, [document(characters), document(1000) | {"label": "short"}], 1, batch_size=2)
    yield f"{kind}: train", timed(lambda: (fit(), trainer.train(folder / "run")))
    mh.export(folder / "run", folder / "export")


def predict_text(kind: str, characters: int, model: Path) -> Figures:
    import multihead as mh

    def predict(text: str) -> object:
        return predictor.predict([{"text": text, "question": "what", "context": text}])

    predictor, text = mh.load(model), document(characters)["text"]
    predict("warm up")
    yield f"{kind}: predict from the {model.name}", timed(lambda: predict(text))


def train_on_labels(kind: str, labels: int, run: Path) -> Figures:
    """The rows are as many at either size, so that only the labels grow."""
    import multihead as mh

    class Watch(mh.Hook):
        def on_step_end(self, run: Any, record: Any) -> None:
            ends.append({"seconds": time.process_time(), "mb": peak_mb()})

    ends: list[dict[str, float]] = []
    trainer, fit = new_trainer(kind, labelled(kind, labels, ROWS), STEPS + 2, hooks=[Watch()])
    yield f"{kind}: read and fit", timed(fit)
    whole = timed(lambda: trainer.train(run, dev=labelled(kind, labels, DEV_ROWS)))
    steps = ends[STEPS]["seconds"] - ends[0]["seconds"]
    yield f"{kind}: {STEPS} steps", ends[STEPS] | {"seconds": steps}
    yield f"{kind}: score twice and save", whole | {"seconds": whole["seconds"] - steps}


def search(tags: int) -> Figures:
    import numpy as np

    import multihead as mh
    from multihead.decoding.sequence_label import SequenceLabelDecoder

    def decode(top_k: int | None) -> object:
        return [decoder.decode({"logits": logits}, batch, top_k=top_k) for _ in range(10)]

    labels = ["O", *(f"{role}-{kind}" for kind in range(tags // 2) for role in "BI")]
    reader = mh.readers.SequenceLabelReader(labels=labels)
    reader = reader.bind(mh.backbones.load(TINY).tokenizer, reader.learn([]), 128)
    batch = reader.collate([mh.Example({"words": row["words"]}) for row in snips(64)], "predict", [])
    logits = np.random.default_rng(0).normal(0, 3, (len(batch.tokens.token_ids), len(labels))).astype(np.float32)
    decoder = SequenceLabelDecoder(reader.schema, {})
    yield "viterbi", timed(lambda: decode(None))
    yield "viterbi: top_k 5", timed(lambda: decode(5))


def train_briefly(folder: Path) -> Figures:
    for kind in ("mask_lm", "tags"):
        trainer, fit = new_trainer(kind, [row | {"text": " ".join(row["words"])} for row in snips(2000)], 2)
        fit()
        trainer.train(folder / kind)
    yield from ()


def measure_request(run: Path, body: dict[str, Any]) -> dict[str, float]:
    def ask(body: dict[str, Any]) -> float:
        """The server's seconds so far, once it has answered."""
        with closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
            connection.request("POST", "/predict", json.dumps(body))
            response = connection.getresponse()
            answer = response.read()
        if response.status != 200:
            sys.exit(f"The server gave {response.status}: {answer.decode()}")
        ticks = Path(f"/proc/{server.pid}/stat").read_text().split()[13:15]
        return sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK")

    with subprocess.Popen(multihead("serve", run, "--port", 0), stderr=subprocess.PIPE, text=True) as server:
        try:
            port = next(int(found[1]) for line in server.stderr if (found := re.search(r"127\.0\.0\.1:(\d+)", line)))
            start = ask({"inputs": ["warm [MASK]"]})
            seconds = ask(body) - start
            peak = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{server.pid}/status").read_text())[1]
            return {"seconds": seconds, "mb": int(peak) / 1024}
        finally:
            server.terminate()


def texts(folder: Path, scale: int) -> Figures:
    for kind in ("tags", "mrc", "windows"):
        yield from in_new_process(train_on_text, kind, 100_000 * scale, folder / kind)
        for model in ("run", "export"):
            yield from in_new_process(predict_text, kind, 100_000 * scale, folder / kind / model)


def server(folder: Path, scale: int) -> Figures:
    yield from in_new_process(train_briefly, folder)
    gaps, tagger = folder / "mask_lm", folder / "tags"
    yield "server: masks", measure_request(gaps, {"inputs": ["[MASK]" * 40 * scale] * 10})
    yield "server: masks, top_k 50", measure_request(gaps, {"inputs": ["[MASK]" * 50 * scale], "top_k": 50})
    yield "server: tags, top_k 50", measure_request(tagger, {"inputs": [document(2000 * scale)["text"]], "top_k": 50})


PARTS: dict[str, Callable[[Path, int], Figures]] = {
    "texts": texts,
    "classify": lambda folder, scale: in_new_process(train_on_labels, "classify", 1000 * scale, folder),
    "multi_label": lambda folder, scale: in_new_process(train_on_labels, "multi_label", 1000 * scale, folder),
    "viterbi": lambda _, scale: in_new_process(search, 200 * scale),
    "server": server,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", default=list(PARTS), help=", ".join(PARTS))
    parser.add_argument("--scales", type=int, nargs="+", default=[1, 10], help="the multiples of the smaller size")
    options = parser.parse_args()
    os.environ["MULTIHEAD_CACHE_MB"] = "0"
    found: dict[str, list[dict[str, float]]] = {}
    for part in options.parts:
        for scale in options.scales:
            with tempfile.TemporaryDirectory() as scratch:
                for name, figures in PARTS[part](Path(scratch), scale):
                    found.setdefault(name, []).append({key: round(value, 2) for key, value in figures.items()})
                    print(f"{name}, times {scale}: {found[name][-1]}", file=sys.stderr)
    print(json.dumps(found))


if __name__ == "__main__":
    main()
