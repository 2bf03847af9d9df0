"""An example of many windows runs in several passes, and nothing but the memory tells."""

import random

import numpy as np
import pytest

import multihead as mh
from multihead import heads, readers
from multihead.backbones.base import Backbone
from multihead.core.batch import LONG_EXAMPLE, PASS_TOKENS, Batch
from multihead.engine import paddle
from multihead.inference.onnx_runtime import OnnxRuntime
from tests.inference.models import ASKED, LABELLED, PAIRS, TAGGED, near, write_random
from tests.micro import CITIES, FILLERS

pytestmark = pytest.mark.filterwarnings("ignore::multihead.MultiheadWarning")


class Anchored(heads.SequenceLabel):
    """A head of the user's own, whose loss reads the states."""

    def loss(self, scores, inputs):
        total, count = super().loss(scores, inputs)
        return total + inputs["token_states"].tanh().sum() / 100, count


def document(size, seed=0):
    draw = random.Random(seed)
    words = ["oslo", *draw.choices([*CITIES, *FILLERS], k=size - 1)]
    tags, text = ["B-city" if word in CITIES else "O" for word in words], " ".join(words)
    asked = {"question": "what", "context": text, "answers": [{"text": "oslo", "answer_start": text.rindex("oslo")}]}
    return {"words": words, "tags": tags, "text": text, "label": "ab"[seed % 2], **asked}


def trainer_on(micro, rows, names, *, dropout=0.0, silent=(), **options):
    parts = {
        "tags": (heads.SequenceLabel(dropout=dropout), readers.SequenceLabelReader(rows)),
        "crf": (heads.SequenceLabel(dropout=dropout, crf=True, layer="mix"), readers.SequenceLabelReader(rows)),
        "own": (Anchored(dropout=dropout), readers.SequenceLabelReader(rows)),
        "topic": (heads.Classify(dropout=dropout), readers.ClassifyReader(rows, windows=10_000)),
        "start": (heads.Classify(dropout=dropout, pooling="first"), readers.ClassifyReader(rows)),
        "qa": (heads.MRC(dropout=dropout), readers.MRCReader(rows, max_len=32, overlap=4)),
    }
    backbone = mh.backbones.load(micro, dropout=dropout)
    own = {"topic": {"private_layers": 1}} | {name: {"loss_weight": 0} for name in silent}
    tasks = [mh.Trainer(name, backbone, parts[name][0], **own.get(name, {})) for name in names]
    trainer = mh.MultiHeadTrainer(tasks, **{"max_len": 32, "batch_size": 2, "progress": False} | options)
    trainer.fit_readers_with_mixratio({name: parts[name][1] for name in names}, num_epochs=1)
    return trainer


@pytest.fixture
def passes(monkeypatch):
    """The tokens of each pass through an encoder."""
    seen, forward = [], Backbone.forward

    def watched(self, layout, *others, **options):
        seen.append(layout.token_ids.shape[0])
        return forward(self, layout, *others, **options)

    monkeypatch.setattr(Backbone, "forward", watched)
    return seen


@pytest.fixture
def gradient_of(monkeypatch, passes):
    """The losses and the gradient of a trainer's first step."""
    seen = []
    monkeypatch.setattr(
        "multihead.training.optim.optimizer.Optimizer.update",
        lambda _, grads, *others: seen.append({name: grad.numpy() for name, grad in grads.items() if grad is not None}),
    )

    def step(trainer):
        batch = trainer.get_one_batch()
        passes.clear()
        return trainer.train_one_step(batch).losses, seen.pop()

    return step


@pytest.mark.parametrize(
    ("names", "options"),
    [
        *(([name], {}) for name in ("tags", "crf", "own", "topic", "qa")),
        (["tags", "crf", "topic", "start"], {"gradient_checkpointing": True}),
        (["tags", "crf"], {"silent": ["crf"]}),
        (["tags", "topic"], {"balancing": "pcgrad"}),
    ],
)
def test_passes_give_the_loss_and_the_gradient_of_the_whole(micro, passes, gradient_of, names, options):
    rows = [document(150), document(90, 1)]
    losses, whole = gradient_of(trainer_on(micro, rows, names, **options))
    assert max(passes) > 240
    again, divided = gradient_of(trainer_on(micro, rows, names, micro_batch_tokens=70, **options))
    assert again == pytest.approx(losses, rel=1e-5) and divided.keys() == whole.keys()
    assert max(passes) <= 70
    for name, grad in whole.items():
        np.testing.assert_allclose(divided[name], grad, atol=1e-5, err_msg=name)


def test_a_pass_that_is_run_again_drops_out_as_it_did_the_first_time(micro, gradient_of, monkeypatch):
    def keeping_activations(runs):
        parts = [run() for run in runs]
        return {key: paddle.concat([part[key] for part in parts]) for key in parts[0]}

    def step():
        return gradient_of(trainer_on(micro, rows, ["tags", "own", "topic"], dropout=0.3, micro_batch_tokens=70))

    rows = [document(150), document(90, 1)]
    losses, grads = step()
    monkeypatch.setattr("multihead.model.network.joined", keeping_activations)
    expected_losses, expected = step()
    assert losses == pytest.approx(expected_losses) and grads.keys() == expected.keys()
    for name, grad in expected.items():
        np.testing.assert_allclose(grads[name], grad, atol=1e-5, err_msg=name)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["tags", "topic", "qa"])
def test_with_no_settings_no_pass_of_a_run_holds_a_long_example(micro, passes, tmp_path, name):
    rows = [document(3 * LONG_EXAMPLE), document(9, 1)]
    trainer = trainer_on(micro, rows, [name])
    assert max(passes, default=0) < 1.1 * LONG_EXAMPLE  # the frozen fit
    passes.clear()
    assert len(trainer.get_one_batch().micro_batches) == 2
    trainer.train(tmp_path / "run", dev={name: rows})
    assert max(passes) <= PASS_TOKENS and sum(passes) > 9 * LONG_EXAMPLE


def test_a_run_with_the_first_defaults_keeps_its_one_pass_and_so_its_dropout(micro, passes, gradient_of):
    gradient_of(trainer_on(micro, [document(150)], ["tags"], micro_batch_tokens=70, defaults=1))
    assert min(passes) > 150


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    parts = {
        "topic": (readers.ClassifyReader(LABELLED, windows=10_000), heads.Classify(pooling="mean")),
        "stars": (readers.RegressionReader(PAIRS, text="text", windows=10_000), heads.Regression(pooling="first")),
        "start": (readers.ClassifyReader(LABELLED), heads.Classify(pooling="first")),
        "tags": (readers.SequenceLabelReader(TAGGED), heads.SequenceLabel()),
        "qa": (readers.MRCReader(ASKED, overlap=16), heads.MRC()),
    }
    return write_random(tmp_path_factory.mktemp("long") / "model", parts)


@pytest.mark.slow
@pytest.mark.parametrize("exported", [False, True])
def test_a_long_text_is_predicted_in_passes_as_it_is_in_one(model, passes, monkeypatch, tmp_path, exported):
    def watched(self, tokens, *others, feed=OnnxRuntime._feed):
        passes.append(len(tokens.token_ids))
        return feed(self, tokens, *others)

    predictor, text = mh.load(mh.export(model, tmp_path / "onnx").path if exported else model), document(6000)["text"]
    inputs = ["oslo", {"text": text, "question": "what", "context": text}]
    monkeypatch.setattr(OnnxRuntime, "_feed", watched)
    passes.clear()
    found = predictor.predict(inputs)
    assert max(passes) <= PASS_TOKENS
    monkeypatch.setattr(Batch, "is_large", False)
    whole = predictor.predict(inputs)
    assert max(passes) > 3 * LONG_EXAMPLE
    assert [one["tags"]["tags"] for one in found] == [one["tags"]["tags"] for one in whole]
    assert [one | {"tags": None} for one in found] == near([one | {"tags": None} for one in whole])
