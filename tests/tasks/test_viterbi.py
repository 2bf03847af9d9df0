"""The searches for tag sequences, against every sequence there is and against each other."""

import itertools

import numpy as np
import pytest

from multihead.core.batch import offsets_of
from multihead.core.records import Example
from multihead.decoding.sequence_label import SequenceLabelDecoder
from multihead.decoding.viterbi import DenseTransitions, RuleTransitions, best_paths, k_best_paths, penalties
from multihead.readers import SequenceLabelReader
from multihead.text.schemes import Scheme
from tests.tasks.parts import letters, peak_bytes

ROLES = {"BIO": "BI", "IOB1": "BI", "IOE": "IE", "BIOES": "BIES", "BMES": "BMES", "BILOU": "BILU", "plain": "BI"}


def tags_of(name, kinds):
    return ["O", *(f"{role}-k{kind}" for kind in range(kinds) for role in ROLES[name])]


def some_tags(name, kinds, rng):
    """In any order, and with some missing, as rare ones are from a training set."""
    tags = rng.permutation(tags_of(name, kinds)).tolist()
    return tags[: rng.integers(1, len(tags) + 1)]


@pytest.mark.parametrize("name", ROLES)
def test_the_rules_give_the_paths_and_the_totals_of_their_matrix(name):
    scheme, rng = Scheme(name), np.random.default_rng(0)
    for _ in range(20):
        tags, bounds = some_tags(name, 6, rng), offsets_of(rng.integers(0, 12, 5))
        # Whole numbers make ties, which both must break alike.
        scores = rng.normal(0, 3, (bounds[-1], len(tags))).round(rng.choice([0, 5])).astype(np.float32)
        rules, dense = RuleTransitions(scheme.rules(tags)), DenseTransitions(penalties(scheme.allowed(tags)))
        assert best_paths(scores, bounds, rules).tolist() == best_paths(scores, bounds, dense).tolist()
        assert list(k_best_paths(scores, bounds, rules, 4)) == list(k_best_paths(scores, bounds, dense, 4))
        assert rules.log_totals(scores, bounds) == pytest.approx(dense.log_totals(scores, bounds))


@pytest.mark.parametrize("crf", [False, True])
@pytest.mark.parametrize("name", ROLES)
def test_the_k_best_paths_are_the_best_of_all_valid_ones(name, crf):
    scheme, rng = Scheme(name), np.random.default_rng(1)
    for words, k in itertools.product(range(1, 6), (1, 7, 80)):
        tags = rng.permutation(tags_of(name, 2 if len(ROLES[name]) == 2 else 1)).tolist()
        scores, moves = rng.normal(0, 2, (words, 5)), rng.normal(0, 3 * crf, (6, 6))
        matrix = moves + penalties(scheme.allowed(tags))
        paths = np.array(list(itertools.product(range(5), repeat=words)))
        framed = np.pad(paths, ((0, 0), (1, 1)), constant_values=5)
        totals = scores[range(words), paths].sum(1) + matrix[framed[:, :-1], framed[:, 1:]].sum(1)
        best = [at for at in np.argsort(-totals)[:k] if totals[at] > -1e5]
        transitions = DenseTransitions(matrix) if crf else RuleTransitions(scheme.rules(tags))
        [found] = k_best_paths(scores, offsets_of([words]), transitions, k)
        assert found == [(paths[at].tolist(), pytest.approx(totals[at])) for at in best]


@pytest.mark.parametrize("name", ["BIO", "BIOES"])
def test_decoding_thousands_of_tags_holds_nothing_of_the_size_of_their_pairs(name):
    reader = SequenceLabelReader(labels=(tags := tags_of(name, 4000 // len(ROLES[name]))))
    reader = reader.bind(letters(), reader.learn([]), 64)
    batch = reader.collate([Example({"words": ["a"] * 8})], "predict", [])
    logits = np.random.default_rng(0).normal(0, 3, (10, len(tags))).astype(np.float32)
    scores = {"logits": logits}
    [found], peak = peak_bytes(lambda: SequenceLabelDecoder(reader.schema, {}).decode(scores, batch, top_k=5))
    assert found["tags"] == found["top_k"][0]["tags"] != [tags[at] for at in logits[1:-1].argmax(1)]
    assert peak < len(tags) ** 2 / 3
