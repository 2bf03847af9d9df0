"""Scores of spans, relations, choices, lemmas and vectors, with MiniLM and few settings.

Each row prints a line of JSON. A finished run is reused. Dev picks the weights, and the scored split is read once.
"""

import argparse
import json
import random
import re
import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import yaml
from harness import MINILM, add_overrides, data_folder, multihead, run_json

Pairs = list[dict[str, str]]

SEARCH_EPOCHS, SEARCH_BATCH, SEARCH_MAX_LEN = 2, 32, 128
# The rate of sentence-transformers' own training examples, and the default of its trainer. Dev picks between them.
PEER_RATES = (2e-5, 5e-5)


class Bench:
    def __init__(self, runs: Path, overrides: list[str]) -> None:
        self.runs, self.overrides, self.data = runs, overrides, data_folder()

    def train(self, name: str, task: dict[str, Any], **settings: Any) -> Path:
        run, file = self.runs / name, self.runs / f"{name}.yaml"
        if not (run / "scores.json").exists():
            config = {"backbone": MINILM, "output": str(run), **settings, "tasks": {"task": task}}
            file.write_text(yaml.safe_dump(json.loads(json.dumps(config, default=str)), sort_keys=False))
            subprocess.run(multihead("train", file, *self.overrides, "--resume"), stdout=subprocess.DEVNULL, check=True)
        return run


def scores(run: Path) -> dict[str, Any]:
    summary, test = (
        json.loads((run / "scores.json").read_text()),
        multihead("evaluate", run, "--split", "test", "--json"),
    )
    return {"steps": summary["steps"], "dev": summary["dev"]["task"], "test": run_json(test)["task"]}


def litbank(bench: Bench, kind: str) -> dict[str, Any]:
    """80, 10 and 10 documents. Either kind of task is held to all the gold spans, the nested ones too."""
    import multihead as mh

    files = sorted((bench.data / "litbank" / "brat").glob("*.ann"))
    random.Random(0).shuffle(files)
    splits = {"train": files[:80], "dev": files[80:90], "test": files[90:]}
    run = bench.train(f"litbank-{kind}", {"type": kind, **splits}, batch_size=1, num_epochs=6)

    def f1(split: str) -> float:
        examples = mh.readers.SpansReader(splits[split]).read()
        answers = mh.load(run).predict([example.inputs["text"] for example in examples])
        right = {(row, *span) for row, example in enumerate(examples) for span in example.target}
        given = {(row, s["start"], s["end"], s["label"]) for row, a in enumerate(answers) for s in a["task"]["spans"]}
        return 2 * len(right & given) / (len(right) + len(given))

    return {"dev": f1("dev"), "test": f1("test")}


def semeval(bench: Bench) -> dict[str, Any]:
    files = {split: bench.data / "semeval2010" / f"{split}.tsv" for split in ("train", "test")}
    return scores(bench.train("semeval", {"type": "relation", **files, "dev_fraction": 0.1, "label": 0, "text": 1}))


def ecare(bench: Bench) -> dict[str, Any]:
    """The set's own test labels are not public, so its dev file is scored as test, and a part of train is dev."""
    files = {"train": bench.data / "ecare" / "train.jsonl", "test": bench.data / "ecare" / "dev.jsonl"}
    columns = {"text": ["premise", "ask-for"], "choices": ["hypothesis1", "hypothesis2"]}
    return scores(bench.train("ecare", {"type": "multiple_choice", **files, "dev_fraction": 0.05, **columns}))


def lines(bench: Bench) -> dict[str, Any]:
    files = {split: bench.data / "ud-lines" / f"en_lines-ud-{split}.conllu" for split in ("train", "dev", "test")}
    return scores(bench.train("lines", {"type": "lemma", **files}))


def search_pairs(data: Path) -> dict[str, Pairs]:
    """SQuAD's questions, each with the sentence that holds its answer, split by article."""
    splits: dict[str, Pairs] = {"train": [], "dev": [], "test": []}
    for number, article in enumerate(json.loads((data / "squad2" / "dev-v2.0.json").read_text("utf-8"))["data"]):
        pairs = splits[{0: "test", 1: "dev"}.get(number % 7, "train")]
        for paragraph in article["paragraphs"]:
            sentences = list(re.finditer(r"\S.*?(?:(?<=[a-z)])[.?!](?= [A-Z])|$)", paragraph["context"]))
            for entry in (entry for entry in paragraph["qas"] if entry["answers"]):
                sentence = next(found for found in sentences if found.end() > entry["answers"][0]["answer_start"])
                pairs.append({"text": entry["question"], "text_b": sentence[0]})
    return splits


def mrr(encode: Callable[[list[str]], Any], pairs: Pairs) -> float:
    """Each question ranks all of the split's sentences."""
    sentences = list(dict.fromkeys(pair["text_b"] for pair in pairs))
    cosines = np.array(encode([pair["text"] for pair in pairs])) @ np.array(encode(sentences)).T
    own = cosines[np.arange(len(pairs)), [sentences.index(pair["text_b"]) for pair in pairs]]
    return float(np.mean(1 / (cosines >= own[:, None]).sum(axis=1)))


def peer_encoder(pairs: Pairs, rate: float | None) -> Any:
    """The library's own model and loss, under the optimizer and the schedule that its trainer would use."""
    import torch
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer.losses import MultipleNegativesRankingLoss
    from transformers import get_linear_schedule_with_warmup

    torch.manual_seed(0)
    model = SentenceTransformer(MINILM, device="cpu")
    model.max_seq_length = SEARCH_MAX_LEN
    if rate is None:
        return model
    batches = torch.utils.data.DataLoader(pairs, SEARCH_BATCH, shuffle=True, drop_last=True)
    steps, loss = SEARCH_EPOCHS * len(batches), MultipleNegativesRankingLoss(model.train())
    optimizer = torch.optim.AdamW(model.parameters(), rate, weight_decay=0.0)
    schedule = get_linear_schedule_with_warmup(optimizer, steps // 10, steps)
    for batch in (batch for _ in range(SEARCH_EPOCHS) for batch in batches):
        loss([model.preprocess(batch[key]) for key in ("text", "text_b")], None).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
    return model


def search(bench: Bench) -> dict[str, Any]:
    import multihead as mh

    splits, files = search_pairs(bench.data), {}
    for split, pairs in splits.items():
        files[split] = bench.runs / f"search.{split}.jsonl"
        files[split].write_text("".join(json.dumps(pair) + "\n" for pair in pairs))
    settings = {"num_epochs": SEARCH_EPOCHS, "batch_size": SEARCH_BATCH, "max_len": SEARCH_MAX_LEN}
    model = mh.load(bench.train("search", {"type": "embedding", **files}, **settings))
    peers = [peer_encoder(splits["train"], rate).encode for rate in PEER_RATES]
    sides = {
        "untrained": peer_encoder([], None).encode,
        "multihead": lambda texts: [answer["task"]["vector"] for answer in model.predict(texts)],
        "sentence-transformers": max(peers, key=lambda encode: mrr(encode, splits["dev"])),
    }
    return {side: {split: mrr(encode, splits[split]) for split in ("dev", "test")} for side, encode in sides.items()}


ROWS: dict[str, Callable[[Bench], dict[str, Any]]] = {
    "litbank": lambda bench: litbank(bench, "spans"),
    "litbank_tags": lambda bench: litbank(bench, "sequence_label"),
    "semeval": semeval,
    "ecare": ecare,
    "lines": lines,
    "search": search,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="+", choices=ROWS)
    parser.add_argument("--runs", type=Path, default=Path("runs/kinds"))
    add_overrides(parser)
    options = parser.parse_args()

    options.runs.mkdir(parents=True, exist_ok=True)
    for row in options.rows:
        print(json.dumps({"row": row, **ROWS[row](Bench(options.runs.absolute(), options.overrides))}), flush=True)


if __name__ == "__main__":
    main()
