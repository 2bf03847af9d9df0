import json
import random

import numpy as np
import pytest
from scipy.special import log_softmax

import multihead as mh
from multihead.decoding.mrc import MRCDecoder, judge_answer
from multihead.heads import MRC
from multihead.readers import MRCReader
from tests.tasks.parts import bound, collated, loss_of


def row(context, *answers, question="q"):
    return {"question": question, "context": context, "answers": [{"text": a, "answer_start": b} for a, b in answers]}


def described(*rows):
    reader = MRCReader(list(rows))
    return [reader.describe(example)["answers"] for example in reader.read()]


def taught(batch):
    """The logits of a model that has learnt the batch's targets."""
    logits = np.zeros((len(batch.tokens.token_ids), 2), np.float32)
    logits[np.take_along_axis(batch.fields["candidates"], batch.fields["answer_bounds"], 1), [0, 1]] = 9
    return {"logits": logits}


@pytest.mark.parametrize(
    "answers",
    [
        {"text": ["b c"], "answer_start": [6]},
        {"text": np.array(["b c"]), "answer_start": np.array([6])},
        '[{"text": "b c", "answer_start": 6}]',
        {"text": "b c", "answer_start": "6"},
        "b c",
    ],
)
def test_answers_are_read_in_every_usual_form(answers):
    assert described(row("ab cd b c") | {"answers": answers}) == [[{"text": "b c", "answer_start": 6}]]


def test_no_answer_differs_from_no_label():
    nothing = [[], {"text": [], "answer_start": []}, [{"text": "", "answer_start": -1}], None]
    with pytest.warns(mh.MultiheadWarning, match="adds nothing"):
        assert described(*(row("a") | {"answers": answers} for answers in nothing)) == [[], [], [], None]


@pytest.mark.parametrize(
    ("context", "given", "found"),
    [
        ("  ab x ab", ("ab", 5), ("ab", 7)),
        ("ab x ab", ("ab", -2), ("ab", 0)),
        ("x\r\na\r\nb", ("a\nb", 2), ("a\r\nb", 3)),
        ("x ab", (" ab", 1), ("ab", 2)),
        ("x Oslo", ("oslo", 2), ("Oslo", 2)),
    ],
)
def test_an_offset_that_misses_is_moved_to_the_nearest_match(context, given, found):
    with pytest.warns(mh.MultiheadWarning, match="moved"):
        assert described(row(context, given)) == [row(context, found)["answers"]]


def test_a_question_whose_answer_is_absent_is_skipped_and_counted_but_still_predicted():
    reader = MRCReader([row("a", ("z", 0)), row("a", ("a", 0)), row("b", ("z", 0))])
    with pytest.warns(mh.MultiheadWarning, match="skipped.*2 cases"):
        assert len(reader.read()) == 1
    assert len(reader.read("predict")) == 3


def test_an_answer_is_found_wherever_it_lies():
    rng, rows = random.Random(0), [row("a b c " * 9)]
    for _ in range(60):
        words = ["".join(rng.choices("abc", k=rng.randint(1, 2))) for _ in range(rng.randint(1, 40))]
        first = rng.choice([0, len(words) - 1, rng.randrange(len(words))])
        start = sum(len(word) + 1 for word in words[:first])
        rows.append(row(" ".join(words), (" ".join(words[first : first + 2]), start)))
    reader, examples = bound(MRCReader(rows), max_len=16)
    batch = collated(reader, examples)
    assert (batch.tokens.lengths.max(), list(batch.cut)) == (16, [])
    nothing, *predictions = MRCDecoder(reader.schema, {}).decode(taught(batch), batch)
    assert (nothing["answer"], nothing["start"], nothing["end"]) == ("", 0, 0)
    for given, one in zip(rows[1:], predictions, strict=True):
        assert given["answers"] == [{"text": one["answer"], "answer_start": one["start"]}]
        assert given["context"][one["start"] : one["end"]] == one["answer"]


def test_a_long_question_and_an_answer_longer_than_a_window_are_listed_as_cut():
    context = "a b " * 10
    rows = [row(context, ("a", 0), question="q " * 30), row(context, (context[:31], 0)), row(context, ("a", 0))]
    reader, examples = bound(MRCReader(rows), max_len=16)
    batch = collated(reader, examples)
    assert list(batch.cut) == [0, 1]
    assert batch.fields["answer_bounds"][batch.owners == 1].any()


def test_the_loss_is_over_the_context_and_the_first_token_alone():
    reader, examples = bound(MRCReader([row("a b c", ("b c", 2)), row("d"), row("e") | {"answers": None}]))
    logits = np.random.default_rng(0).normal(size=(17, 2))
    total, count, gradient = loss_of(MRC(), reader, collated(reader, examples), logits)
    first, second = log_softmax(logits[[0, 3, 4, 5]], 0), log_softmax(logits[[7, 10]], 0)
    assert (total, count) == pytest.approx((-(first[2, 0] + first[3, 1] + second[0].sum()) / 2, 2), rel=1e-5)
    assert np.flatnonzero(gradient[:, 0]).tolist() == [0, 3, 4, 5, 7, 10]


def test_n_best_are_the_best_distinct_spans_of_a_search_over_all_windows():
    reader, examples = bound(MRCReader([row("a b c d e f g h i j k l m n o p", ("a", 0))]), max_len=12)
    batch = collated(reader, examples, "predict")
    by_letter = np.random.default_rng(0).normal(size=(reader.tokenizer.vocab_size, 2))
    decoder = MRCDecoder(reader.schema, {"max_answer_len": 3})
    (one,) = decoder.decode({"logits": by_letter[batch.tokens.token_ids]}, batch, top_k=6)
    spans = [(a, b) for a in range(16) for b in range(a, min(a + 3, 16))]
    spans.sort(key=lambda span: -by_letter[5 + span[0], 0] - by_letter[5 + span[1], 1])
    assert [(best["start"], best["end"]) for best in one["top_k"]] == [(2 * a, 2 * b + 1) for a, b in spans[:6]]
    assert 0 < sum(best["score"] for best in one["top_k"]) < 1


def test_an_empty_context_gets_an_empty_answer():
    reader = bound(MRCReader([row("a", ("a", 0))]))[0]
    batch = collated(reader, [mh.Example({"question": "", "context": ""})], "predict")
    answers = MRCDecoder(reader.schema, {}).decode({"logits": np.zeros((3, 2))}, batch)
    assert answers == [{"answer": "", "start": 0, "end": 0, "score": 1.0}]


@pytest.mark.parametrize(("fixed", "answers"), [(None, ["b", ""]), (0.0, ["", ""]), (9.0, ["b", "c"])])
def test_the_null_threshold_is_tuned_on_dev_unless_it_is_fixed(fixed, answers):
    reader, examples = bound(MRCReader([row("b", ("b", 0)), row("c")]))
    batch, decoder = collated(reader, examples, "eval"), MRCDecoder(reader.schema, {"null_threshold": fixed})
    scores = {"logits": np.zeros((10, 2))}
    scores["logits"][[0, 5], 0] = [2, 4]
    tuned = decoder.tune(list(zip(examples, decoder.observe(scores, batch), strict=True)))
    assert json.loads(json.dumps([one for _, one in tuned])) == decoder.decode(scores, batch)
    assert [one["answer"] for _, one in tuned] == answers


def test_a_model_that_saw_only_answerable_questions_always_answers():
    reader, examples = bound(MRCReader([row("b", ("b", 0))]))
    scores = {"logits": np.array([[9.0, 9.0]] + [[0, 0]] * 4)}
    assert MRCDecoder(reader.schema, {}).decode(scores, collated(reader, examples, "predict"))[0]["answer"] == "b"


@pytest.mark.parametrize(
    ("predicted", "answers", "marks"),
    [
        ("The  U.S. Navy.", ["us navy"], (1, 1)),
        ("cat cat sat", ["a cat", "the dog sat on a cat"], (4 / 7, 0)),
        ("sat cat", ["cat sat"], (1, 0)),
        ("the-end", ["end"], (0, 0)),
        ("1914–18", ["191418"], (0, 0)),
        ("", ["the", "cat"], (0, 0)),
        ("", [], (1, 1)),
        ("cat", [], (0, 0)),
    ],
)
def test_answers_are_compared_by_squads_rules(predicted, answers, marks):
    assert judge_answer(predicted, answers, "why?") == pytest.approx(marks)


@pytest.mark.parametrize(
    ("predicted", "answers", "marks"), [("北京。", ["北京"], (1, 1)), ("是北京", ["北京市2008年"], (0.5, 0))]
)
def test_chinese_answers_are_compared_by_character(predicted, answers, marks):
    assert judge_answer(predicted, answers, "首都") == marks


@pytest.mark.slow
@pytest.mark.filterwarnings("error::multihead.MultiheadWarning")
def test_squad_files_are_read_with_nothing_to_repair(data):
    examples = MRCReader(data / "squad2/dev-v2.0.json").read()
    assert (len(examples), sum(example.target == [] for example in examples)) == (6078, 3168)
    assert len(MRCReader(data / "xquad/xquad.zh.json").read()) == 1190
