"""An export's own answers, as another program gets them, held to `predict`."""

import json
import os
import random
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest

import multihead as mh
from multihead import heads, readers
from tests.conftest import ROOT
from tests.distributed.parts import train_here
from tests.inference.models import LABELLED, LETTERS, near, write_random
from tests.inference.test_export import session_of
from tests.micro import write_backbone, write_config

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::multihead.MultiheadWarning")]

LEADS = {"outside": 1.6, "inside": 2.2, "spread": 0.1}
# Each tagger's tags and options, and what it might have learned on dev.
TAGGERS = {
    "bio": ("O B-x I-x B-y I-y", {"min_score": 0.5}, {"calibration": {"fit": [0.8, 0.5, -0.5], "leads": LEADS}}),
    "crf": ("O B-x I-x B-y I-y", {"crf": True, "min_score": 0.8}, {"calibration": {"fit": [1.0, 0.2, 0.1]}}),
    "bioes": ("O B-x I-x E-x S-x S-y", {"crf": True}, {}),
    "iob1": ("O I-x B-x O I-y O I-x", {"min_score": 0.7}, {}),
    "plain": ("NOUN VERB O", {}, {}),
}
STATES = {name: state for name, (_, _, state) in TAGGERS.items()} | {
    "intent": {"temperature": 0.6},
    "scoped": {"temperature": 1.5, "scope": [3.0, -6.85]},
    "rivalled": {"scope": [1.0, 2.0, -4.0]},
    "topics": {"calibration": [1.5, -0.2], "threshold": 0.6},
}


def sentences(count, longest):
    draw = random.Random(0)
    sizes = [0, 1, *(draw.randint(1, longest) for _ in range(count - 2))]
    return [["".join(draw.choices(LETTERS, k=draw.randint(1, 3))) for _ in range(size)] for size in sizes]


@pytest.fixture(scope="module")
def export(tmp_path_factory):
    def classifier(**options):
        return readers.ClassifyReader(LABELLED, max_len=64, **options), heads.Classify(calibrate=True, pooling="max")

    parts = {"intent": classifier(), "scoped": classifier(unknown="other"), "unfitted": classifier(unknown="other")}
    parts["rivalled"] = classifier(unknown=LABELLED[0]["label"])
    parts["topics"] = (
        readers.MultiLabelReader([{"text": "a", "label": list("pqrs")}], max_len=64),
        heads.MultiLabel(pooling="max"),
    )
    for name, (tags, options, _) in TAGGERS.items():
        rows = [{"words": ["ab"] * len(tags.split()), "tags": tags.split()}]
        parts[name] = readers.SequenceLabelReader(rows, max_len=64), heads.SequenceLabel(**options)
    run = write_random(tmp_path_factory.mktemp("answers") / "model", parts)
    manifest = json.loads((run / "model.json").read_text())
    for name, state in STATES.items():
        manifest["tasks"][name]["decoder"]["state"] = state
    (run / "model.json").write_text(json.dumps(manifest))
    return mh.export(run, run.with_name("nlu")).path


@pytest.fixture(scope="module")
def both(export):
    """Some sentences, the graph's outputs by name, and what `predict` says."""
    from tokenizers import Tokenizer

    batch, tokenizer = sentences(60, 14), Tokenizer.from_file(str(export / "tokenizer.json"))
    tokenizer.enable_padding()
    rows = tokenizer.encode_batch(batch, is_pretokenized=True)
    parts = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}
    feed, session = {k: np.array([getattr(row, v) for row in rows]) for k, v in parts.items()}, session_of(export)
    assert not session.run(["crf/tags"], feed)[0].size
    for mask, row, words in zip(feed["attention_mask"], rows, batch, strict=True):
        mask[[row.word_ids.index(word) for word in range(len(words))]] = 2
    outputs = zip(session.get_outputs(), session.run(None, feed), strict=True)
    said = mh.load(export).predict([{"words": words} for words in batch], top_k=3)
    return batch, {port.name: array for port, array in outputs}, said


def test_the_graph_is_valid(export):
    import onnx

    onnx.checker.check_model(export / "model.onnx", full_check=True)


@pytest.mark.parametrize("task", ["intent", "scoped", "unfitted", "rivalled"])
def test_a_classifiers_label_and_scores(export, both, task):
    (_, found, said), labels = both, mh.load(export).labels[task]
    for row, right in enumerate(answer[task] for answer in said):
        assert [*labels, "other"][found[f"{task}/label"][row]] == right["label"]
        numbers = {key: float(found[f"{task}/{key}"][row]) for key in right.keys() & {"score", "in_scope"}}
        assert right == near(right | numbers)
        assert found[f"{task}/probabilities"][row].max() == near(
            right["top_k"][right.get("in_scope", 1) < 0.5]["score"]
        )
    assert task == "intent" or {answer[task]["in_scope"] < 0.5 for answer in said} == {True, False}


def test_the_labels_that_reach_their_threshold(both):
    _, found, said = both
    for chosen, shares, answer in zip(found["topics/chosen"], found["topics/probabilities"], said, strict=True):
        ours = {label: float(share) for label, share, flag in zip("pqrs", shares, chosen, strict=True) if flag}
        assert ours == near(dict(zip(answer["topics"]["labels"], answer["topics"]["scores"], strict=True)))
    assert 0 < found["topics/chosen"].mean() < 1


@pytest.mark.parametrize("task", TAGGERS)
def test_a_taggers_tags_spans_and_scores(export, both, task):
    (batch, found, said), labels = both, mh.load(export).labels[task]
    names = json.loads((export / "model.json").read_text())["onnx"]["answers"][task]["span_labels"]
    assert [[labels[tag] for tag in row if tag >= 0] for row in found[f"{task}/tags"]] == [
        a[task]["tags"] for a in said
    ]
    spans = zip(found[f"{task}/spans"].tolist(), found[f"{task}/span_scores"].tolist(), strict=True)
    ours = [[row, " ".join(batch[row][first:stop]), names[label], score] for (row, first, stop, label), score in spans]
    right = [[row, s["text"], s["label"], s["score"]] for row, one in enumerate(said) for s in one[task]["spans"]]
    assert len(right) > 20 and ours == near(right)
    if "min_score" in TAGGERS[task][1]:
        assert any(answer[task]["tags"] != answer[task]["top_k"][0]["tags"] for answer in said)


def test_a_skipped_classifier_leaves_one_of_the_same_shape_alone(tmp_path):
    reviews = {"type": "classify", "train": "reviews.train.jsonl"}
    tasks = {"a": reviews, "b": reviews | {"private_layers": 1}}
    train_here(
        write_config(tmp_path, write_backbone(tmp_path / "wide", 96), tasks=tasks, max_steps=2), tmp_path / "run"
    )
    exported, run = mh.load(mh.export(tmp_path / "run", tmp_path / "onnx").path), mh.load(tmp_path / "run")
    for name in tasks:
        assert exported.predict("a lovely stay", tasks=[name]) == near(run.predict("a lovely stay", tasks=[name]))


@pytest.mark.parametrize("version", [None, "tokenizers>=1"])
def test_the_docs_python_runs_on_a_long_text_with_either_tokenizers(export, tmp_path, version):
    if version:
        subprocess.run([sys.executable, "-m", "pip", "install", "-q", "--no-deps", "-t", tmp_path, version], check=True)
    [code] = re.findall(r"```py\n(import json\n.*?)```", (ROOT / "docs" / "export.md").read_text(), re.DOTALL)
    text, options = "go to oslo " * 100, {"cwd": export.parent, "env": os.environ | {"PYTHONPATH": str(tmp_path)}}
    code = code.replace("book a table in Oslo", text)
    label, score = subprocess.check_output([sys.executable, "-c", code], text=True, **options).split()
    assert {"label": label, "score": float(score)} == near(mh.load(export).predict(text)["intent"])


@pytest.mark.skipif(shutil.which("npm") is None, reason="It needs Node.js and npm.")
def test_the_node_example_answers_as_predict_does(export, tmp_path):
    folder = shutil.copytree(ROOT / "demo" / "node", tmp_path / "node", ignore=shutil.ignore_patterns("node_modules"))
    subprocess.run(["npm", "install", "--ignore-scripts", "--no-audit", "--no-fund"], cwd=folder, check=True)
    texts = [*map(" ".join, sentences(20, 14)), "Go to Oslo, at 7:30!", "what's @ann (x-ray)?"]
    lines = subprocess.check_output(["node", "predict.js", export, *texts, "a b " * 200], cwd=folder).splitlines()
    assert len(lines) == len(texts) + 1
    for found, right in zip(map(json.loads, lines), mh.load(export).predict(texts), strict=False):
        expected = {task: {key: right[task][key] for key in found[task]} for task in right}
        expected["topics"]["labels"].sort()
        for span in (span for task in TAGGERS for span in expected[task]["spans"]):
            del span["start"], span["end"]
        assert found == near(expected)
