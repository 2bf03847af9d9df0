"""Each metric against scikit-learn's or scipy's, on random sets that are full of ties and rare labels."""

import math

import numpy as np
import pytest
from scipy import stats
from sklearn import metrics
from sklearn.preprocessing import MultiLabelBinarizer

import multihead as mh
from multihead.core.registry import DECODERS
from multihead.decoding.match import Relevance
from tests.tasks.parts import judged

RANDOM = [np.random.default_rng(seed) for seed in range(8)]


def decoder(task):
    return DECODERS.get(task)(mh.Schema(tuple("abcd")), {})


def test_classify():
    for rng in RANDOM:
        right, predicted = rng.choice(list("abcz"), 20).tolist(), rng.choice(list("abcd"), 20).tolist()
        pairs = judged(right, [{"label": label, "score": 0.5} for label in predicted])
        assert decoder("classify").metrics(pairs) == pytest.approx(
            {
                "accuracy": metrics.accuracy_score(right, predicted),
                "macro_f1": metrics.f1_score(right, predicted, average="macro"),
                "mcc": metrics.matthews_corrcoef(right, predicted),
                "ece": abs(0.5 - metrics.accuracy_score(right, predicted)),
            }
        )
        table = np.transpose(metrics.precision_recall_fscore_support(right, predicted, zero_division=0))
        np.testing.assert_allclose([list(row.values()) for row in decoder("classify").per_label(pairs).values()], table)


def test_multi_label():
    for rng in RANDOM:
        right, predicted = ([[c for c in names if rng.random() < 0.3] for _ in range(12)] for names in ("abz", "abc"))
        flags = list(map(MultiLabelBinarizer().fit(right + predicted).transform, (right, predicted)))
        ours = decoder("multi_label").metrics(judged(right, [{"labels": labels} for labels in predicted]))
        assert ours == pytest.approx({f"{how}_f1": metrics.f1_score(*flags, average=how) for how in ("micro", "macro")})


def test_regression():
    for rng in RANDOM:
        right, predicted = rng.integers(5, size=(2, 15)) / 2
        assert decoder("regression").metrics(judged(right, [{"value": v} for v in predicted])) == pytest.approx(
            {
                "pearson": stats.pearsonr(right, predicted).statistic,
                "spearman": stats.spearmanr(right, predicted).statistic,
                "rmse": metrics.root_mean_squared_error(right, predicted),
            }
        )


def ranking(queries, relevant, scores):
    rows = zip(queries, relevant, scores, strict=True)
    return [(mh.Example({"text": str(q), "text_b": ""}, Relevance(float(r))), {"score": s}) for q, r, s in rows]


def test_match():
    for rng in RANDOM:
        queries, relevant, scores = rng.integers(6, size=40), rng.random(40) < 0.25, rng.integers(6, size=40) / 5
        ours = decoder("match").metrics(ranking(queries, relevant, scores))
        groups = [queries == query for query in set(queries[relevant])]
        precisions = [metrics.average_precision_score(relevant[own], scores[own]) for own in groups]
        orders = [sorted(zip(-scores[own], relevant[own], strict=True)) for own in groups]
        places = [[good for _, good in order].index(True) + 1 for order in orders]
        assert ours == pytest.approx(
            {
                "map": np.mean(precisions),
                "mrr": np.mean(1 / np.array(places)),
                "auc": metrics.roc_auc_score(relevant, scores),
            }
        )


@pytest.mark.parametrize(
    ("task", "pairs", "names"),
    [
        ("classify", judged(["a"], [{"label": "a", "score": 1.0}]), ["accuracy", "macro_f1", "mcc", "ece"]),
        ("multi_label", judged([[]], [{"labels": []}]), ["micro_f1", "macro_f1"]),
        ("regression", judged([0.1], [{"value": 2.0}]), ["pearson", "spearman", "rmse"]),
        ("match", ranking(["q"], [0], [0.5]), ["map", "mrr", "auc"]),
        ("mrc", judged([[]], [{"answer": ""}], question=""), ["f1", "exact_match"]),
        ("mask_lm", judged(["a"], [{"masked": 0, "guessed": 0, "loss": 0.0}]), ["perplexity", "accuracy"]),
    ],
)
def test_a_degenerate_set_has_plain_finite_scores_the_main_one_first(task, pairs, names):
    for copies in (0, 1, 3):
        scores = decoder(task).metrics(pairs * copies)
        assert list(scores) == names
        assert all(type(value) is float and math.isfinite(value) for value in scores.values())
