"""Prediction speed beside transformers, from raw SNIPS texts to decoded answers, and what int8 costs.

    python benchmarks/inference.py RUN

RUN is a run of demo/snips.yaml. The peers get its very weights, and batches of 32; multihead has its defaults. Each
side stays in a process of its own, and they take turns.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from harness import data_folder, median, multihead, run_json

BATCH_SIZE, SINGLES = 32, 100
SIDES = ("run", "export", "export_int8", "two_models", "two_heads_sorted")
EXPORTS = {
    "export": (),
    "export_int8": ("--int8",),
    "slots": ("--format", "transformers", "--tasks", "slots"),
}
Predict = Callable[[list[str]], list[dict[str, Any]]]


def prepare(run: Path, work: Path) -> dict[str, Any]:
    """Writes the exports, unless an earlier call left them in `work`. Returns the main scores without and with int8."""
    saved = work / "int8.json"
    if not saved.exists():
        for name, options in EXPORTS.items():
            run_json(multihead("export", run, "-o", work / name, *options, "--json"))
        scores: dict[str, Any] = {}
        for split in ("dev", "test"):
            files = data_folder() / "snips" / split
            full, small = (
                run_json(multihead("evaluate", model, files, "--json")) for model in (run, work / "export_int8")
            )
            for task, metrics in full.items():
                metric, before = next(iter(metrics.items()))
                after = small[task][metric]
                scores[f"{split} {task} {metric}"] = {
                    "float32": before,
                    "int8": after,
                    "points": 100 * (after - before),
                }
        saved.write_text(json.dumps(scores))
    return json.loads(saved.read_text())


def peer(run: Path, work: Path, *, shared: bool) -> Predict:
    """Two models on batches in the input's order, or with `shared`, one encoder on batches sorted by length.

    The intent head comes from the run, since its export would cost the peer an extra layer to average the tokens.
    """
    import torch
    from safetensors.torch import load_file
    from transformers import AutoModel, AutoModelForTokenClassification, AutoTokenizer, logging

    logging.disable_progress_bar()
    tokenizer = AutoTokenizer.from_pretrained(work / "slots")
    slots = AutoModelForTokenClassification.from_pretrained(work / "slots").eval()
    second = None if shared else AutoModel.from_pretrained(work / "slots", add_pooling_layer=False).eval()
    intent = json.loads((run / "model" / "model.json").read_text("utf-8"))["tasks"]["intent"]
    weights = load_file(run / "model" / "model.safetensors")
    weight, bias = (weights[f"heads.intent.classifier.{name}"] for name in ("weight", "bias"))
    intents, tags = intent["schema"]["labels"], slots.config.id2label
    pool = {
        "first": lambda states, mask: states[:, 0],
        "mean": lambda states, mask: (states * mask[..., None]).sum(1) / mask.sum(1, keepdim=True),
    }[intent["head"]["options"]["pooling"]]

    @torch.inference_mode()
    def predict(texts: list[str]) -> list[dict[str, Any]]:
        encodings = tokenizer(texts, truncation=True).encodings
        order = sorted(range(len(texts)), key=lambda index: len(encodings[index]) if shared else index)
        answers: list[Any] = [None] * len(texts)
        for start in range(0, len(texts), BATCH_SIZE):
            rows = order[start : start + BATCH_SIZE]
            width = max(len(encodings[row]) for row in rows)
            ids = torch.tensor([encodings[row].ids + [0] * (width - len(encodings[row])) for row in rows])
            mask = ids > 0
            states = slots.base_model(ids, mask).last_hidden_state
            intent_states = states if second is None else second(ids, mask).last_hidden_state
            logits = pool(intent_states, mask) @ weight + bias, slots.classifier(states)
            best = (values.tolist() for part in logits for values in part.softmax(-1).max(-1))
            for row, score, label, shares, tag_ids in zip(rows, *best, strict=True):
                spans = spans_of(texts[row], encodings[row].offsets, [tags[tag] for tag in tag_ids], shares)
                answers[row] = {"intent": {"label": intents[label], "score": score}, "slots": {"spans": spans}}
        return answers

    return predict


def spans_of(text: str, offsets: list[tuple[int, int]], tags: list[str], shares: list[float]) -> list[dict[str, Any]]:
    """A word's first piece has its tag."""
    spans: list[dict[str, Any]] = []
    tag = "O"
    for (start, end), piece_tag, share in zip(offsets[1:-1], tags[1:], shares[1:], strict=False):
        if start == 0 or text[start - 1] == " ":
            if piece_tag != "O" and (piece_tag[0] == "B" or piece_tag[2:] != tag[2:]):
                spans.append({"start": start, "label": piece_tag[2:], "score": share})
            tag = piece_tag
        if tag != "O":
            spans[-1] |= {"end": end, "text": text[spans[-1]["start"] : end]}
    return spans


def work_as(side: str, run: Path, work: Path) -> None:
    """Prints its answers, and then does a round for each line on standard input."""
    if side.startswith("two_"):
        predict = peer(run, work, shared=side == "two_heads_sorted")
    else:
        import multihead as mh

        predict = mh.load(run if side == "run" else work / side).predict

    texts = (data_folder() / "snips" / "test" / "seq.in").read_text("utf-8").splitlines()
    answers = predict(texts[: 4 * BATCH_SIZE])
    print(json.dumps([[a["intent"]["label"], [s["text"] for s in a["slots"]["spans"]]] for a in answers]), flush=True)
    for _ in sys.stdin:
        rate = len(texts) / seconds(predict, texts)
        single = statistics.median(seconds(predict, [text]) for text in texts[:SINGLES])
        print(json.dumps({"texts_per_second": rate, "one_text_ms": 1000 * single}), flush=True)


def seconds(predict: Predict, texts: list[str]) -> float:
    start = time.perf_counter()
    predict(texts)
    return time.perf_counter() - start


def compare(run: Path, work: Path, rounds: int) -> dict[str, Any]:
    pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    command = [sys.executable, __file__, str(run), "--work", str(work), "--side"]
    results: dict[str, list[dict[str, float]]] = {side: [] for side in SIDES}
    with ExitStack() as stack:
        workers = {side: stack.enter_context(subprocess.Popen([*command, side], **pipes)) for side in SIDES}
        answers = {side: json.loads(worker.stdout.readline()) for side, worker in workers.items()}
        for turn in range(1, rounds + 1):
            for side, worker in workers.items():
                time.sleep(0.3)  # the last side's threads stop spinning
                print(file=worker.stdin, flush=True)
                results[side].append(json.loads(worker.stdout.readline()))
                print(f"round {turn}, {side}: {results[side][-1]}", file=sys.stderr)
    rates = {side: median(runs, "texts_per_second") for side, runs in results.items()}
    times = {side: median(runs, "one_text_ms") for side, runs in results.items()}
    ours = SIDES[:3]
    return {
        "texts_per_second": rates,
        "one_text_ms": times,
        "speed_against_two_models": {side: rates[side] / rates["two_models"] for side in ours},
        "speed_against_two_heads_sorted": {side: rates[side] / rates["two_heads_sorted"] for side in ours},
        "one_text_time_against_two_models": {side: times[side] / times["two_models"] for side in ours},
        "answers_same_as_the_run": {
            side: statistics.mean(a == b for a, b in zip(found, answers["run"], strict=True))
            for side, found in answers.items()
        },
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("run", type=Path)
    parser.add_argument("--rounds", type=int, default=5, help="with 0, it only exports and scores")
    parser.add_argument("--work", type=Path, help="a folder that keeps this run's exports for another call")
    parser.add_argument("--side", choices=SIDES, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.side:
        work_as(options.side, options.run, options.work)
        return
    with tempfile.TemporaryDirectory() as scratch:
        work = options.work or Path(scratch)
        scores = prepare(options.run, work)
        print(json.dumps((compare(options.run, work, options.rounds) if options.rounds else {}) | {"int8": scores}))


if __name__ == "__main__":
    main()
