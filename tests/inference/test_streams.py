"""A batch is answered in several streams, as it would be in one."""

import os
import random
import shutil
import subprocess
import sys
import threading

import pytest

import multihead as mh
from multihead.decoding.classify import ClassifyDecoder
from multihead.engine import setup
from tests.inference.models import near, random_inputs, two_tasks, write_random
from tests.micro import requests

pytestmark = pytest.mark.filterwarnings("ignore:.*longer than max_len")
TEXTS = [row["text"] for row in requests(200, 0)]


@pytest.fixture
def on_two_threads(monkeypatch):
    """Opens a model as a process with two threads would."""

    def load(folder):
        monkeypatch.setenv("OMP_NUM_THREADS", "2")
        monkeypatch.setitem(setup._applied, "threads", 2)
        return mh.load(folder)

    return load


@pytest.fixture
def decoding_threads(monkeypatch):
    names, decode = set(), ClassifyDecoder.decode

    def watched(*arguments, **options):
        names.add(threading.current_thread().name)
        return decode(*arguments, **options)

    monkeypatch.setattr(ClassifyDecoder, "decode", watched)
    return names


@pytest.mark.parametrize("model", ["whole", pytest.param("exported", marks=pytest.mark.slow)])
def test_every_kind_of_task_answers_as_in_one_stream(model, request, on_two_threads, decoding_threads):
    folder, inputs = request.getfixturevalue(model), random_inputs(random.Random(3), 150, longest=20)
    alone = mh.load(folder).predict(inputs, top_k=2)
    assert decoding_threads == {threading.current_thread().name}
    assert on_two_threads(folder).predict(inputs, top_k=2, batch_size=64) == near(alone, 1e-4)
    assert len(decoding_threads) == 3
    assert not any(thread.name.startswith("multihead-stream") for thread in threading.enumerate())


def test_a_head_of_ones_own_is_never_run_twice_at_once(micro, on_two_threads, decoding_threads, nlu):
    class Own(mh.heads.Classify):
        pass

    on_two_threads(nlu)
    trainer = mh.Trainer("intent", mh.backbones.load(micro), Own(init="random"))
    trainer.fit_reader(mh.readers.ClassifyReader(requests(32)))
    assert len(trainer.predictor().predict(TEXTS)) == len(TEXTS)
    assert decoding_threads == {threading.current_thread().name}


@pytest.mark.slow
def test_a_thread_that_outlives_the_main_one_still_gets_its_answers(nlu):
    script = f"""
import threading, multihead as mh
model = mh.load({str(nlu)!r})
model.predict("once")
threading.Thread(target=lambda: threading.main_thread().join() or print(len(model.predict({TEXTS!r})))).start()
"""
    done = subprocess.run(
        [sys.executable, "-c", script], env=os.environ | {"OMP_NUM_THREADS": "2"}, capture_output=True
    )
    assert done.stdout.split() == [b"200"], done.stderr


def test_stream_takes_no_input_beyond_the_batch_that_it_answers(nlu, on_two_threads):
    texts = iter(TEXTS)
    answers = on_two_threads(nlu).stream(texts, batch_size=80)
    next(answers)
    assert len(list(texts)) == len(TEXTS) - 80


def test_a_fault_in_a_stream_or_in_a_later_input_reaches_the_caller(nlu, on_two_threads, monkeypatch):
    model = on_two_threads(nlu)
    with pytest.raises(mh.DataError, match="Input 200 is a int"):
        model.predict([*TEXTS, 7], batch_size=80)
    monkeypatch.setattr(ClassifyDecoder, "decode", lambda *_, **__: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        model.predict(TEXTS, batch_size=80)


@pytest.mark.slow
@pytest.mark.parametrize("replaced", [False, True])
def test_an_open_export_keeps_its_answers_when_its_folder_goes(replaced, nlu, tmp_path, on_two_threads):
    pytest.importorskip("paddle2onnx")
    folder = mh.export(nlu, tmp_path / "export").path
    before, model = mh.load(folder).predict(TEXTS), on_two_threads(folder)
    shutil.rmtree(folder)
    if replaced:
        mh.export(write_random(tmp_path / "other", two_tasks(), seed=1), folder)
        assert mh.load(folder).predict(TEXTS) != near(before, 1e-4)
    assert model.predict(TEXTS) == near(before, 1e-4)
