"""Thousands of labels give the results that a few would, in memory that is a small multiple of their logits."""

import numpy as np
import pytest
from scipy.sparse import csr_array
from scipy.special import expit, log_softmax, softmax

import multihead as mh
from multihead.decoding.classify import ClassifyDecoder
from multihead.decoding.multi_label import MultiLabelDecoder
from multihead.engine import paddle
from multihead.heads import Classify, probes
from multihead.readers import ClassifyReader
from tests.tasks.parts import bound, collated, judged, loss_of, peak_bytes

LABELS = tuple(f"l{number:04}" for number in range(5000))


def test_the_loss_over_thousands_of_labels_avoids_the_op_that_is_quadratic_in_them(monkeypatch):
    monkeypatch.delattr(paddle.nn.functional, "log_softmax")
    reader, examples = bound(ClassifyReader([{"text": "t", "label": LABELS[at]} for at in (3, 4999)], labels=LABELS))
    logits = np.random.default_rng(0).normal(0, 30, (2, len(LABELS)))
    total, _, gradient = loss_of(Classify(), reader, collated(reader, examples), logits)
    assert total == pytest.approx(-log_softmax(logits, axis=1)[[0, 1], [3, 4999]].sum())
    right = np.arange(len(LABELS)) == [[3], [4999]]
    np.testing.assert_allclose(gradient, softmax(logits, axis=1) - right, atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("several", [False, True])
def test_a_large_frozen_fit_holds_a_block_of_logits_and_ranks_as_the_whole_fit_does(monkeypatch, several):
    rng, labels = np.random.default_rng(0), np.arange(2000) % 100
    features = (rng.normal(0, 1, (100, 16))[labels] + rng.normal(0, 0.3, (2000, 16))).astype(np.float32)

    def answers():
        if several:
            return probes.fit_sigmoid(features, csr_array((np.ones(2000, np.float32), (np.arange(2000), labels))))
        return probes.fit_softmax(features, labels, np.ones(100))

    whole = answers()
    monkeypatch.setattr(probes, "_MOST_LOGITS", 1000)
    monkeypatch.setattr(probes, "_BLOCK", 5000)
    blocked, peak = peak_bytes(answers)
    exact, rough = (np.mean((features @ weight + bias).argmax(1) == labels) for weight, bias in (whole, blocked))
    assert rough > exact - 0.02 > 0.9 and peak < 8 * 2000 * 100


def tuned(decoder, logits, targets):
    seen = [one for rows in np.split(logits, 20) for one in decoder.observe({"logits": rows}, None)]
    return decoder.tune(judged(targets, seen))


@pytest.fixture(scope="module")
def logits():
    """Row `i` is right about label `i` more often than not."""
    found = np.random.default_rng(0).normal(-6, 1, (1000, len(LABELS))).astype(np.float32)
    found[np.diag_indices(1000)] += 5
    return found


@pytest.mark.slow
def test_tuning_thousands_of_labels_finds_the_best_threshold_and_keeps_no_list_of_scores(logits):
    decoder = MultiLabelDecoder(mh.Schema(LABELS), {})
    found, peak = peak_bytes(lambda: tuned(decoder, logits, [[label] for label in LABELS[:1000]]))
    likely, right = expit(logits[logits > -5]), expit(logits.diagonal())
    best = max(2 * (right >= at).sum() / ((likely >= at).sum() + 1000) for at in np.arange(1, 100) / 100)
    assert decoder.metrics(found)["micro_f1"] == pytest.approx(best) and peak < 4 * logits.nbytes
    assert found[7][1]["all_scores"] == pytest.approx(expit(logits[7]).tolist(), rel=1e-5)


@pytest.mark.slow
def test_calibrating_thousands_of_classes_makes_no_wide_copy_of_their_logits(logits):
    decoder = ClassifyDecoder(mh.Schema(LABELS, facts={"unknown": "other"}), {"calibrate": True})
    found, peak = peak_bytes(lambda: tuned(decoder, logits, LABELS[:1000]))
    assert decoder.metrics(found)["closed_set_accuracy"] == np.mean(logits.argmax(1) == np.arange(1000))
    assert decoder.state["temperature"] == pytest.approx(0.2, abs=0.03) and peak < 4 * logits.nbytes
