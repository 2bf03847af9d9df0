"""Frozen sentence vectors with logistic regression, and SetFit, on CLINC150's few-shot splits.

It needs `pip install setfit`. The regression's C is chosen on dev for both, and test is scored once.
"""

import argparse
import json
import tempfile
import time
from typing import Any

from datasets import Dataset
from harness import MINILM, data_folder
from setfit import SetFitModel, Trainer, TrainingArguments
from sklearn.linear_model import LogisticRegression

PENALTIES = (1, 10, 100, 1000)


def read(split: str) -> tuple[list[str], list[str]]:
    folder = data_folder() / "clinc150" / split
    texts, labels = ((folder / name).read_text("utf-8").splitlines() for name in ("seq.in", "label"))
    return texts, labels


def tune_body(model: SetFitModel, split: str, iterations: int, seed: int) -> None:
    """SetFit's contrastive stage, on `iterations` pairs of each kind for each example.

    Its default is every pair of examples, which for 1,500 of them is over two million.
    """
    texts, labels = read(split)
    ids = [sorted(set(labels)).index(label) for label in labels]
    with tempfile.TemporaryDirectory() as scratch:
        arguments = TrainingArguments(
            scratch, num_iterations=iterations, seed=seed, save_strategy="no", report_to="none", show_progress_bar=False
        )
        trainer = Trainer(model, arguments, train_dataset=Dataset.from_dict({"text": texts, "label": ids}))
        trainer.train_embeddings(texts, ids, args=arguments)


def fit_head(model: SetFitModel, split: str) -> tuple[LogisticRegression, float]:
    (texts, labels), (dev_texts, dev_labels) = read(split), read("valid")
    vectors, dev_vectors = model.encode(texts), model.encode(dev_texts)
    heads = [LogisticRegression(C=c, max_iter=1000).fit(vectors, labels) for c in PENALTIES]
    return max(((head, head.score(dev_vectors, dev_labels)) for head in heads), key=lambda pair: pair[1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("splits", nargs="+", choices=["train_5", "train_10"])
    parser.add_argument(
        "--iterations", type=int, default=0, help="SetFit's num_iterations; 0 leaves the vectors frozen"
    )
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--backbone", default=MINILM)
    options = parser.parse_args()

    for split in options.splits:
        began, model = time.process_time(), SetFitModel.from_pretrained(options.backbone)
        if options.iterations:
            tune_body(model, split, options.iterations, options.seed)
        head, dev = fit_head(model, split)
        found: dict[str, Any] = {"split": split, "iterations": options.iterations, "C": head.C, "dev": dev}
        found["cpu_seconds"] = round(time.process_time() - began)
        texts, labels = read("test")
        print(json.dumps(found | {"test": head.score(model.encode(texts), labels)}), flush=True)


if __name__ == "__main__":
    main()
