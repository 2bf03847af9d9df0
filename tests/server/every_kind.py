"""`every_kind.py BACKBONE FOLDER` trains a task of each kind, and writes down what `predict` says to `INPUTS`."""

import json
import sys
from pathlib import Path

import numpy as np

SENTENCE = "Ada 😀 lives in Oslo"
CONTEXT = "🎉🎉 Ada lives in Oslo and works at a bank."
INPUTS = [
    SENTENCE,
    "",
    {"id": 7, "words": ["Bo", "lives", "in", "Rome"]},
    {"text": "the soup was [MASK]", "text_b": "food"},
    {"text": SENTENCE, "choices": ["tea", "soup"]},
    {"id": "q", "question": "where?", "context": CONTEXT},
]


def train(backbone, folder):
    import multihead as mh
    from multihead import backbones, heads, readers
    from tests.server.witness import Witness, WitnessReader

    def labelled(*labels):
        return [{"text": text, "label": one} for text, one in zip((SENTENCE, "cold soup"), labels, strict=True)]

    words = {"words": SENTENCE.split()}
    tagged = [words | {"tags": ["B-person", "O", "O", "O", "B-city"]}]
    parsed = [words | {"heads": [3, 1, 0, 5, 3], "relations": ["nsubj", "discourse", "root", "case", "obl"]}]
    pairs = [{"text": SENTENCE, "text_b": "homes", "label": 1}, {"text": SENTENCE, "text_b": "food", "label": 0}]
    nested, choices = [[12, 19, "place"], [15, 19, "city"]], {"choices": ["tea", "soup"]}
    linked = [{"text": SENTENCE, "subject": [0, 3], "object": [15, 19], "label": "home"}]
    linked += [{"text": SENTENCE, "subject": [15, 19], "object": [0, 3], "label": "no_relation"}]
    partners = [{"text": SENTENCE, "text_b": "homes"}, {"text": "cold soup", "text_b": "food"}]
    parts = {
        "topic": (heads.Classify(), readers.ClassifyReader(labelled("<b>people</b>", "food"))),
        "moods": (heads.MultiLabel(), readers.MultiLabelReader(labelled(["glad", "calm"], ["cross"]))),
        "stars": (heads.Regression(), readers.RegressionReader(labelled(5, 1))),
        "relevance": (heads.Match(), readers.MatchReader(pairs)),
        "names": (heads.SequenceLabel(), readers.SequenceLabelReader(tagged)),
        "qa": (heads.MRC(), readers.MRCReader([{"question": "where?", "context": CONTEXT, "answers": ["Oslo"]}])),
        "gaps": (heads.MaskLM(), readers.MaskLMReader([{"text": "the soup was cold"}])),
        "syntax": (heads.Dependency(), readers.DependencyReader(parsed)),
        "nested": (heads.Spans(), readers.SpansReader([{"text": SENTENCE, "spans": nested}])),
        "links": (heads.Relation(), readers.RelationReader(linked, entities="names")),
        "quiz": (heads.MultipleChoice(), readers.MultipleChoiceReader([{"text": SENTENCE, "label": 1, **choices}])),
        "stems": (heads.Lemma(), readers.LemmaReader([words | {"lemmas": ["Ada", "😀", "live", "in", "Oslo"]}])),
        "search": (heads.Embedding(), readers.EmbeddingReader(partners)),
        "witness": (Witness(), WitnessReader(labelled("a", "b"))),
    }
    encoder = backbones.load(backbone, dropout=0.0)
    tasks = [mh.Trainer(name, encoder, head) for name, (head, _) in parts.items()]
    trainer = mh.MultiHeadTrainer(tasks, batch_size=2, optimizer=mh.AdamW(lr=1e-3))
    trainer.fit_readers_with_mixratio([reader for _, reader in parts.values()], "topic", num_epochs=20)
    trainer.train(folder / "run")
    np.save(folder / "states.npy", mh.load(folder / "run").embed(SENTENCE))
    (folder / "expected.json").write_text(json.dumps(mh.load(folder / "run").predict(INPUTS, top_k=2)))


if __name__ == "__main__":
    train(sys.argv[1], Path(sys.argv[2]))
