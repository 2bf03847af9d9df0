import importlib.util
import json
import random
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

import multihead as mh
from multihead import heads, readers
from multihead.cli.app import app
from multihead.core.plugins import import_plugins
from multihead.core.registry import BACKBONES, HEADS, READERS
from tests.inference.models import CONFIGS, LABELLED, TAGGED, every_task, near, random_inputs, write_random

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:Texts longer")]
PLUGIN = Path(__file__).with_name("export_parts.py")


def session_of(folder, **settings):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    for name, value in settings.items():
        setattr(options, name, value)
    return onnxruntime.InferenceSession(str(folder / "model.onnx"), options)


def assert_same_answers(run, export, **options):
    paddle_model, onnx_model = mh.load(run, fused=False, **options), mh.load(export, **options)
    inputs = random_inputs(random.Random(1), 24, longest=45)
    assert onnx_model.predict(inputs, top_k=2) == near(paddle_model.predict(inputs, top_k=2), 1e-3)
    every = [
        {"text_b": "b", "question": "who?", "context": "it was ann", "choices": ["a", "b"]} | one for one in inputs[:6]
    ]
    for some in (every, [{**every[0], "text": "no mask"}]):
        tasks = paddle_model.tasks
        assert onnx_model.predict(some, tasks=tasks) == near(paddle_model.predict(some, tasks=tasks), 1e-3)


def test_the_tests_cover_every_built_in_backbone_and_head():
    assert set(CONFIGS) >= set(BACKBONES._built_in)
    assert {HEADS.name_of(type(head)) for _, head in every_task().values()} >= set(HEADS._built_in)


@pytest.mark.parametrize("architecture", CONFIGS)
def test_every_kind_of_task_predicts_the_same_from_the_export(request, tmp_path, architecture):
    if architecture == "bert":
        run, export = request.getfixturevalue("whole"), request.getfixturevalue("exported")
    else:
        # The other heads are built alike on every architecture.
        parts = {name: every_task()[name] for name in ("intent", "stars", "match", "crf", "qa", "lm")}
        run = write_random(tmp_path / "run", parts, architecture)
        export = mh.export(run, tmp_path / "onnx").path
    assert_same_answers(run, export)


def test_an_export_evaluates_and_embeds_as_the_run_does(whole, exported):
    run, export = mh.load(whole), mh.load(exported)
    data = {"intent": LABELLED, "crf": TAGGED, "lm": LABELLED}
    found, right = export.evaluate(data), run.evaluate(data)
    assert found == {name: pytest.approx(metrics, rel=1e-4) for name, metrics in right.items()}
    texts = ["a", "b c " * 80, "", *["def"] * 20]
    for ours, theirs in zip(export.embed(texts), run.embed(texts), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-4)
    with pytest.raises(mh.ConfigError, match="only the last layer"):
        export.embed(texts, layer=1)


def test_an_export_never_imports_paddle(exported, tmp_path):
    shutil.copytree(exported, tmp_path / "moved")
    (tmp_path / "in.tsv").write_text("text\tlabel\ngo to oslo\ttravel\n")
    script = """
import sys
import multihead as mh
from multihead.cli.app import app
model = mh.load("moved")
model.predict({"text": "a [MASK]", "text_b": "b", "question": "c", "context": "d", "choices": ["e"]}, tasks=model.tasks)
model.embed(["a"])
app(["predict", "moved", "in.tsv", "-o", "out.csv"], standalone_mode=False)
app(["evaluate", "moved", "intent=in.tsv", "--json"], standalone_mode=False)
print(sorted({"paddle", "paddle2onnx", "onnx", "numba", "onnxruntime"} & set(sys.modules)))
"""
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout.splitlines()[-1:] == ["['onnxruntime']"], done.stderr


def test_chosen_tasks_run_in_plain_onnxruntime_on_the_standard_inputs(whole, tmp_path):
    import onnx
    from tokenizers import Tokenizer

    out = tmp_path / "deep" / "out"
    result = CliRunner().invoke(
        app, ["export", str(whole), "-o", str(out), "--tasks", "slots,intent", "--no-answers", "--json"]
    )
    assert json.loads(result.stdout)["tasks"] == ["slots", "intent"] == mh.load(out).tasks
    assert {file.name for file in out.iterdir()} == {
        "model.onnx",
        "model.json",
        "tokenizer.json",
        "tokenizer_config.json",
    }
    onnx.checker.check_model(out / "model.onnx", full_check=True)
    session, tokenizer = session_of(out), Tokenizer.from_file(str(out / "tokenizer.json"))
    assert {one.name: one.shape for one in (*session.get_inputs(), *session.get_outputs())} == {
        **dict.fromkeys(("input_ids", "attention_mask", "token_type_ids"), ["batch", "length"]),  # noqa: RUF024
        "slots/logits": ["batch", "length", 4],
        "intent/logits": ["batch", 3],
        "last_hidden_state": ["batch", "length", 16],
    }
    tokenizer.enable_padding(length=20)
    texts = ["go to oslo", "a"]
    rows = tokenizer.encode_batch(texts)
    parts = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}
    [logits] = session.run(["intent/logits"], {k: np.array([getattr(r, v) for r in rows]) for k, v in parts.items()})
    shares = np.exp(logits.max(1)) / np.exp(logits).sum(1)
    assert shares.tolist() == near([one["intent"]["score"] for one in mh.load(whole).predict(texts, tasks=["intent"])])


def test_a_costly_head_runs_only_when_it_is_wanted(exported):
    import onnx

    onnx.checker.check_model(exported / "model.onnx", full_check=True)
    session, ids = session_of(exported), np.array([[2, 4, 3]])
    assert [one.name for one in session.get_inputs()][3:] == ["lm/masked"]
    feed = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0, "lm/masked": np.array([1])}
    names = ["intent/logits", "tree/arc_heads", "lm/logits"]
    everything = session.run(names, feed)
    only_intent = session.run(names, feed | {"wanted": np.arange(len(every_task()) + 1) == 0})
    assert [bool(array.size) for array in (*everything, *only_intent)] == [True, True, True, True, False, False]
    np.testing.assert_array_equal(only_intent[0], everything[0])


def test_asking_for_a_low_task_skips_the_layers_above_it(tmp_path):
    parts = {
        "low": (readers.ClassifyReader(LABELLED), heads.Classify(layer=1)),
        "top": (readers.ClassifyReader(LABELLED), heads.Classify()),
    }
    run = write_random(tmp_path / "run", parts, config=CONFIGS["bert"] | {"intermediate_size": 1024})
    model = mh.load(mh.export(run, tmp_path / "out", answers=False).path)  # answers have a softmax of their own
    counts = {}
    for name in parts:
        profiled = session_of(tmp_path / "out", enable_profiling=True, profile_file_prefix=str(tmp_path / name))
        model._runtime._session = profiled
        model.predict("go to oslo", tasks=[name])
        events = json.loads(Path(profiled.end_profiling()).read_text())
        counts[name] = sum(event.get("args", {}).get("op_name") == "Softmax" for event in events)
    assert counts == {"low": 1, "top": 3}


def own_tasks(**chosen):
    import_plugins([PLUGIN])
    return {name: (READERS.get(reader)(data), HEADS.get(head)()) for name, (reader, data, head) in chosen.items()}


def test_parts_of_ones_own_export_with_their_fields(tmp_path):
    parts = own_tasks(weighed=("weighed", LABELLED, "weighed"), table=("classify", LABELLED, "pair_table"))
    run = write_random(tmp_path / "run", parts, "halved", config=CONFIGS["bert"])
    export = mh.export(run, tmp_path / "out", plugins=[PLUGIN]).path
    assert [one.name for one in session_of(export).get_inputs()][3:] == ["weighed/weights"]
    assert_same_answers(run, export, plugins=[PLUGIN])


@pytest.mark.parametrize(
    ("head", "message"),
    [
        ("peeking", "The head Peeking of task 'bad' cannot be traced"),
        ("two_faced", "bad/logits differs from the Paddle model's"),
        ("unconvertible", "paddle2onnx could not convert.*unsupported operators"),
    ],
)
def test_a_failed_export_leaves_the_earlier_one(exported, tmp_path, head, message):
    run = write_random(tmp_path / "run", own_tasks(bad=("classify", LABELLED, head)))
    out = shutil.copytree(exported, tmp_path / "out")
    with pytest.raises(mh.CheckpointError, match=message):
        mh.export(run, out)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["out", "run"]
    assert (out / "model.onnx").read_bytes() == (exported / "model.onnx").read_bytes()
    assert list(mh.load(run).predict("a")) == ["bad"]


def test_int8_reports_each_dev_score_and_shrinks_the_file(tmp_path, tiny):
    demo = Path(mh.__file__).with_name("demo")
    trainer = mh.Trainer("intent", mh.backbones.load(tiny), heads.Classify())
    own = {
        split: readers.ClassifyReader(demo / f"requests.{split}.jsonl", label="intent") for split in ("train", "dev")
    }
    trainer.fit_reader(own["train"], num_epochs=1)
    trainer.train(tmp_path / "run", dev=own["dev"])
    result = CliRunner().invoke(app, ["export", str(tmp_path / "run"), "-o", str(tmp_path / "out"), "--int8"])
    run, export = mh.load(tmp_path / "run"), mh.load(tmp_path / "out")
    before, after = (model.evaluate({"intent": own["dev"]})["intent"] for model in (run, export))
    lines = [line.split() for line in result.stdout.splitlines()]
    for name in before:
        assert ["intent", name, f"{before[name]:.4f}", f"{after[name]:.4f}"] in [line[:4] for line in lines]
    sizes = [(tmp_path / file).stat().st_size for file in ("out/model.onnx", "run/model/model.safetensors")]
    assert sizes[0] < 0.3 * sizes[1]

    texts = ["book a table", "is it going to rain in oslo tomorrow", "a taxi " * 20]
    ours, theirs = (np.concatenate(model.embed(texts)) for model in (export, run))
    assert 0 < np.linalg.norm(ours - theirs) < 0.1 * np.linalg.norm(theirs)
    assert export.predict(texts) == near([export.predict(text) for text in texts], 1e-3)

    # Each of the 8 products runs in integers, and the dev data has fixed the scale of some.
    import onnx

    session_of(tmp_path / "out", optimized_model_filepath=str(tmp_path / "optimized.onnx"), log_severity_level=3)
    ops = [node.op_type for node in onnx.load(tmp_path / "optimized.onnx").graph.node]
    assert 0 < ops.count("QGemm") == 8 - ops.count("MatMulIntegerToFloat")
    assert {node.domain for node in onnx.load(tmp_path / "out" / "model.onnx").graph.node} == {""}


def test_int8_without_dev_data_says_so_and_keeps_every_task(whole, exported, tmp_path):
    out = shutil.copytree(exported, tmp_path / "out")
    with pytest.warns(mh.MultiheadWarning, match="was not measured"):
        assert mh.export(whole, out, int8=True).dev == {}
    small, full = (mh.load(path).predict("go to [MASK]", tasks=["lm", "stars"]) for path in (out, exported))
    assert small != full
    assert small["stars"] == near(full["stars"], 0.05)
    assert small["lm"]["masks"][0]["token"] in [one["token"] for one in full["lm"]["masks"][0]["top_k"]]


def test_export_replaces_nothing_but_an_export(nlu, exported, tmp_path):
    noted = shutil.copytree(exported, tmp_path / "noted")
    (noted / "notes.txt").write_text("mine")
    for place in (nlu, nlu.parent, noted, noted / "notes.txt"):
        with pytest.raises(mh.ConfigError, match="is there already"):
            mh.export(nlu, place)
    assert (noted / "notes.txt").read_text() == "mine"


def test_a_mistaken_export_is_refused(nlu, exported, tmp_path, monkeypatch):
    mistakes = {
        "Did you mean 'slots'": (nlu, {"tasks": ["slot"]}),
        "an export already": (exported, {}),
        "format is 'torch'": (nlu, {"format": "torch"}),
        "Only ONNX can be quantized": (nlu, {"format": "transformers", "int8": True}),
    }
    for message, (run, options) in mistakes.items():
        with pytest.raises(mh.ConfigError, match=message):
            mh.export(run, tmp_path / "out", **options)
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(mh.ConfigError, match=r"\[onnx\] extra"):
        mh.export(nlu, tmp_path / "out")
    assert not list(tmp_path.iterdir())


def test_a_damaged_export_is_named(exported, tmp_path):
    out = shutil.copytree(exported, tmp_path / "out")
    manifest = json.loads((out / "model.json").read_text())
    del manifest["onnx"]["tasks"]["qa"]
    (out / "model.json").write_text(json.dumps(manifest))
    with pytest.raises(mh.CheckpointError, match="has other tasks"):
        mh.load(out)
    (out / "model.onnx").write_bytes((exported / "model.onnx").read_bytes()[:1000])
    with pytest.raises(mh.CheckpointError, match=r"model\.onnx is missing or damaged"):
        mh.load(out)
