import numpy as np
import pytest
from scipy.special import log_expit

import multihead as mh
from multihead.decoding.match import MatchDecoder, query_of
from multihead.heads import Match
from multihead.readers import MatchReader
from tests.tasks.parts import bound, collated, loss_of, spelled


def rows(*cells, keys=("text_a", "text_b", "label")):
    return [dict(zip(keys, row, strict=True)) for row in cells]


CANDIDATES = rows(("q", "a", 1), ("q", "b", 0), ("r", "e", 0), ("q", "c", 0), ("q", "d", 0))
TRIPLES = rows(("q", "a", "b"), ("q", "a", "c"), keys=("text_a", "text_b", "text_b_neg"))


def comparisons(batch):
    seconds = [spelled(sequence).split()[3] for sequence in batch.tokens.sequences()]
    return [seconds[better] + seconds[worse] for better, worse in batch.fields["ranked"]]


def test_pointwise_loss_is_logistic_and_skips_empty_labels():
    reader, examples = bound(MatchReader(rows(("q", "a", "yes"), ("q", "b", False), ("q", "c", None))))
    total, count, _ = loss_of(Match(), reader, collated(reader, examples), [[2], [1], [5]])
    assert (total, count) == pytest.approx((-log_expit([2, -1]).sum(), 2))


def test_a_negative_column_makes_the_loss_pairwise():
    reader, examples = bound(MatchReader(TRIPLES))
    batch = collated(reader, examples)
    assert comparisons(batch) == ["ab", "ac"]
    total, count, _ = loss_of(Match(margin=0.5), reader, batch, [[9], [7], [0], [1]])
    assert (total, count) == pytest.approx((-log_expit([1.5, -1.5]).sum(), 2))
    assert reader.describe(examples[0]) == {"text": "q", "text_b": "a", "label": 1, "text_b_neg": "b"}


def test_a_negative_column_can_be_learnt_pointwise():
    reader, examples = bound(MatchReader(TRIPLES, learning_strategy="pointwise"))
    assert collated(reader, examples).fields["relevance"].tolist() == [1, 0, 1, 0]


def test_each_row_meets_a_rival_of_its_own_query_drawn_from_its_seed():
    reader, examples = bound(MatchReader(CANDIDATES, learning_strategy="pairwise"))
    batch = collated(reader, examples)
    assert len(examples) == 5
    assert comparisons(batch)[1:] == ["ab", "ac", "ad"]
    assert batch.fields["relevance"][batch.owners == 2].tolist() == [0]
    drawn = [comparisons(collated(reader, examples[:1], seeds=[seed]))[0] for seed in range(20)]
    assert set(drawn) == {"ab", "ac", "ad"}
    assert comparisons(collated(reader, examples[:1] * 20)) == drawn


def test_negatives_of_a_row_are_ranked_when_it_is_scored():
    reader, examples = bound(MatchReader(TRIPLES))
    decoder, batch = MatchDecoder(reader.schema, {}), collated(reader, examples, "eval")
    seen = decoder.observe({"logits": np.array([[1.0], [0], [1], [2]])}, batch)
    assert decoder.metrics(list(zip(examples, seen, strict=True))) == {"map": 0.5, "mrr": 0.5, "auc": 0.5}
    assert [decoder.error(*pair) > 0 for pair in zip(examples, seen, strict=True)] == [False, True]


def test_where_there_is_nothing_to_rank_the_best_model_is_chosen_by_auc():
    metrics = {"map": 1.0, "mrr": 1.0, "auc": 0.6}
    for given, merit in ((CANDIDATES, 1.0), (rows(("q", "a", 1), ("r", "b", 0)), 0.6)):
        assert MatchDecoder(bound(MatchReader(given))[0].schema, {}).merit(metrics) == merit


def test_two_named_labels_stand_for_no_match_and_a_match():
    examples = MatchReader(rows(("q", "a", "same"), ("q", "b", "other")), labels=["other", "same"]).read()
    assert [example.target.label for example in examples] == [1, 0]


@pytest.mark.parametrize(
    ("given", "options", "message"),
    [
        (rows(("q", "a", 3)), {}, "regression"),
        (rows(("q", "a", 1), ("r", "b", 0)), {"learning_strategy": "pairwise"}, "text_b_neg"),
        ([{"text": "q", "label": 1}], {}, "two texts"),
        ([{"text": "q", "text_b": "a"}], {}, "Set `label`"),
    ],
)
def test_data_that_cannot_be_learnt_is_refused(given, options, message):
    with pytest.raises(mh.DataError, match=message):
        bound(MatchReader(given, **options))


def test_wikiqa_is_grouped_by_its_questions(data):
    reader = MatchReader(data / "wikiqa/WikiQA-test.txt", text=[0, 1], label=2)
    examples = reader.read()
    assert (len(examples), len(set(map(query_of, examples)))) == (2351, 243)
