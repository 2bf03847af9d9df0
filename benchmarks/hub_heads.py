"""Holds the decoders to models that were fine-tuned elsewhere: their scores, and their logits beside transformers'."""

import argparse
import json
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from harness import data_folder

import multihead as mh
from multihead import readers
from multihead.core.batch import Batch

COMPARED = 8


def persons_and_locations(data: Path) -> Any:
    """wnut17's test sentences, with these two kinds under the model's names and every other kind left out."""
    names = {"person": "PER", "location": "LOC"}
    examples = readers.SequenceLabelReader(data / "wnut17" / "emerging.test.annotated").read()
    return readers.SequenceLabelReader(
        [
            {
                "words": example.inputs["words"],
                "tags": [t[:2] + names[t[2:]] if t[2:] in names else "O" for t in example.target],
            }
            for example in examples
        ]
    )


CASES: dict[str, tuple[str, str, Callable[[Path], Any]]] = {
    "xquad": (
        "distilbert/distilbert-base-cased-distilled-squad",
        "AutoModelForQuestionAnswering",
        lambda data: readers.MRCReader(data / "xquad" / "xquad.en.json"),
    ),
    "wikiqa": (
        "cross-encoder/ms-marco-MiniLM-L6-v2",
        "AutoModelForSequenceClassification",
        lambda data: readers.MatchReader(data / "wikiqa" / "WikiQA-test.txt", text=[0, 1], label=2),
    ),
    "wnut17": ("dslim/bert-base-NER", "AutoModelForTokenClassification", persons_and_locations),
}


def largest_gap(model: mh.Predictor, reader: Any, peer: Any) -> float:
    """The largest difference in a logit, over the first few examples."""
    (task,) = model.tasks
    batch = next(model.merge_inference_readers({task: reader}, batch_size=COMPARED)(task))
    scores = model._runtime.scores(Batch.merge({task: batch}))[task]
    theirs = []
    for start, end in pairwise(batch.tokens.offsets):
        inputs = {"input_ids": batch.tokens.token_ids, "token_type_ids": batch.tokens.segment_ids}
        if not hasattr(peer.config, "type_vocab_size"):
            del inputs["token_type_ids"]
        with torch.no_grad():
            out = peer(**{name: torch.tensor(ids[None, start:end]) for name, ids in inputs.items()})
        theirs.append(out.logits if "logits" in out else torch.stack([out.start_logits, out.end_logits], -1))
    ours = np.column_stack(list(scores.values())).ravel()
    return float(np.abs(ours - np.concatenate([logits.numpy().ravel() for logits in theirs])).max())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES), help=f"some of: {', '.join(CASES)}")
    for case in parser.parse_args().cases:
        name, peer_class, make_reader = CASES[case]
        model, reader = mh.load(name), make_reader(data_folder())
        gap = largest_gap(model, reader, getattr(transformers, peer_class).from_pretrained(name).eval())
        (scores,) = model.evaluate({model.tasks[0]: reader}, per_label=case == "wnut17").values()
        if by_label := scores.get("per_label"):
            scores = {label: by_label[label] for label in ("PER", "LOC")}
        print(json.dumps({"model": name, "data": case, "largest_logit_gap": gap, "scores": scores}), flush=True)


if __name__ == "__main__":
    main()
