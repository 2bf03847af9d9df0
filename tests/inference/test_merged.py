import json
import random
import runpy
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import multihead as mh
from multihead import readers
from tests.inference.models import near, random_inputs, two_tasks, write_random

pytestmark = pytest.mark.filterwarnings("ignore:Texts longer")


def watched(model):
    """A list that gets (layer, tokens) for every layer that runs."""
    seen = []
    for number, layer in enumerate(model._runtime.backbone.layers, 1):
        layer.register_forward_pre_hook(lambda _, given, number=number: seen.append((number, given[0].shape[0])))
    return seen


def test_tasks_on_the_same_tokens_share_one_pass(whole):
    model = mh.load(whole)
    seen = watched(model)
    answers = model.predict(["go to oslo", "rain"], tasks=["intent", "slots", "topics", "crf", "tree"])
    assert [list(answer) for answer in answers] == [["intent", "slots", "topics", "crf", "tree"]] * 2
    assert seen == [(1, 16), (2, 16), (3, 16)]


def test_only_the_sequences_that_differ_are_encoded_twice(whole):
    model = mh.load(whole)
    seen = watched(model)
    model.predict(["rain", "abcdefghijklmnop"], tasks=["intent", "again"])
    assert seen[0] == (1, 6 + 18 + 12)


def test_the_pass_goes_only_as_deep_as_the_tasks_need(whole):
    model = mh.load(whole)
    seen = watched(model)
    model.predict("rain", tasks=["stars"])
    assert seen == [(1, 6)]


@pytest.mark.parametrize("form", ["whole", "exported"])
def test_an_answer_depends_neither_on_batch_mates_nor_on_other_tasks(request, form):
    model, inputs = mh.load(request.getfixturevalue(form)), random_inputs(random.Random(0), 12)
    for given, together in zip(inputs, model.predict(inputs), strict=True):
        assert ("qa" in together, "match" in together) == ("question" in given, "text_b" in given)
        assert together == near({name: model.predict(given, tasks=[name])[name] for name in together})


@pytest.mark.parametrize("form", ["whole", "exported"])
def test_many_threads_share_one_predictor(request, form):
    model = mh.load(request.getfixturevalue(form))
    batches = [random_inputs(random.Random(seed), 1 + seed % 3, longest=8) for seed in range(24)]
    alone = [model.predict(batch) for batch in batches]
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(model.predict, batches)) == alone


def test_several_models_live_in_one_process(nlu, tmp_path):
    first = mh.load(nlu)
    before = first.predict("go to oslo")
    second = mh.load(write_random(tmp_path / "other", two_tasks(), "albert", seed=1))
    assert second.predict("go to oslo") != before
    assert first.predict("go to oslo") == before == mh.load(nlu).predict("go to oslo")


def test_an_auxiliary_task_answers_only_by_name(whole):
    model = mh.load(whole)
    assert "lm" not in model.predict("go [MASK]")
    assert [mask["start"] for mask in model.predict("go [MASK]", tasks=["lm"])["lm"]["masks"]] == [3]


def test_ids_and_empty_texts_keep_their_places(nlu):
    answers = mh.load(nlu).predict([{"id": 0, "text": "a"}, "", {"id": "x", "words": ["b", "c"]}], batch_size=2)
    assert [answer.get("id") for answer in answers] == [0, None, "x"]
    assert [answer["slots"]["words"] for answer in answers] == [["a"], [], ["b", "c"]]


@pytest.mark.parametrize("form", ["whole", "exported"])
def test_merged_readers_give_each_task_its_own_inputs(request, form):
    model = mh.load(request.getfixturevalue(form))
    inputs = {"intent": [{"text": "a"}, {"text": "b c"}, {"text": "d"}], "qa": [{"question": "a?", "context": "b c"}]}
    own = {"intent": readers.ClassifyReader(inputs["intent"]), "qa": readers.MRCReader(inputs["qa"])}
    batches = model.merge_inference_readers(own, batch_size=2)
    for name, given in inputs.items():
        found = [one for batch in batches(name) for one in model.predict_one_batch(name, batch)]
        assert found == near([answer[name] for answer in model.predict(given, tasks=[name])])


def test_merged_readers_may_be_a_list_in_the_order_of_the_tasks(nlu):
    model = mh.load(nlu)
    own = [readers.ClassifyReader([{"text": "a"}]), readers.SequenceLabelReader([{"words": ["b", "c"]}])]
    batches = model.merge_inference_readers(own)
    assert model.predict_one_batch("slots", next(batches("slots")))[0]["words"] == ["b", "c"]
    with pytest.raises(mh.ConfigError, match="Give it a ClassifyReader"):
        model.merge_inference_readers(own[::-1])
    with pytest.raises(mh.ConfigError, match="1 readers for the tasks intent, slots"):
        model.merge_inference_readers(own[:1])


def test_a_batch_of_another_task_is_refused(nlu):
    model = mh.load(nlu)
    batch = next(model.merge_inference_readers({"intent": [{"text": "a"}]})("intent"))
    with pytest.raises(mh.DataError, match=r"made for task 'intent'.*batches\('slots'\)"):
        model.predict_one_batch("slots", batch)


@pytest.mark.parametrize(
    ("inputs", "options", "message"),
    [
        (["a", 3], {}, "Input 1 is a int"),
        ([{"txt": "a"}], {}, "Input 0 has only: txt"),
        ([{"words": "a b"}], {}, "Give a list of strings"),
        (["a"], {"tasks": ["intnet"]}, "Did you mean 'intent'"),
        (["a"], {"top_k": 0}, "top_k is 0"),
    ],
)
def test_a_bad_input_is_named(nlu, inputs, options, message):
    with pytest.raises(mh.MultiheadError, match=message):
        mh.load(nlu).predict(inputs, **options)


def test_embedding_pools_the_vectors_of_each_text(nlu):
    model = mh.load(nlu)
    vectors = model.embed(["ab", "c d e"])
    assert [one.shape for one in vectors] == [(4, 16), (5, 16)]
    np.testing.assert_allclose(model.embed(["c d e"], pooling="mean")[0], vectors[1].mean(0), atol=1e-5)


HOST = """
import json, logging, os, random, signal, sys, warnings
import numpy as np

def host():
    root = logging.getLogger()
    streams = [sys.stdin, sys.stdout, sys.stderr, os.fstat(1).st_ino, os.fstat(2).st_ino]
    seeds = [random.getstate(), np.random.get_state()[1].tolist()]
    return [root.level, list(root.handlers), signal.getsignal(signal.SIGTERM), *streams, *seeds]

before = host()
import multihead as mh
mh.load(sys.argv[1]).predict(["go to oslo"])
mh.load(mh.export(sys.argv[1], sys.argv[2]).path).predict(["go to oslo"])
print(json.dumps([a == b for a, b in zip(before, host())]))
"""


@pytest.mark.slow
def test_loading_predicting_and_exporting_leave_the_host_alone_and_print_nothing(nlu, tmp_path):
    done = subprocess.run([sys.executable, "-c", HOST, nlu, tmp_path / "out"], capture_output=True, text=True)
    assert done.stderr == ""
    assert json.loads(done.stdout) == [True] * 10


def test_the_demo_script_shows_both_ways(nlu, capsys, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["merged_inference.py", str(nlu)])
    runpy.run_path(str(Path(__file__).parents[2] / "demo" / "merged_inference.py"), run_name="__main__")
    out = capsys.readouterr().out
    assert out.count("intent:") == out.count("slots:") == 4
