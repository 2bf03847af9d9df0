import itertools

import numpy as np
import pytest

import multihead as mh
from multihead.core.notes import Notes
from multihead.decoding.spans import WIDTH_BUCKETS, SpansDecoder, candidates, width_buckets
from multihead.readers import SpansReader
from multihead.text.schemes import Span
from multihead.text.tokenizer import Tokenizer

TEXT = "get me a taxi to oslo today"


def described(source, **options):
    reader = SpansReader(source, **options)
    return [[tuple(span.values()) for span in reader.describe(example)["spans"]] for example in reader.read()]


def test_spans_that_nest_cross_and_coincide_are_all_kept():
    spans = [(7, 13, "car"), (7, 21, "ride"), (14, 27, "plan"), (17, 21, "city"), (17, 21, "port")]
    reader = SpansReader([{"text": TEXT, "spans": spans[::-1]}, {"text": "now"}])
    assert described(reader.source) == [spans, []]
    assert reader.learn(reader.read()).facts["overlaps"] == ["crossing", "equal", "nested"]


def test_words_with_tags_give_spans_of_their_joined_text():
    rows = [{"tokens": ["to", "New", "Riga", "!"], "ner_tags": ["O", "B-LOC", "I-LOC", "O"]}]
    assert described(rows) == [[(3, 11, "LOC")]]
    assert described([rows[0] | {"text": "to  New Riga!"}]) == [[(4, 12, "LOC")]]


def test_spans_follow_their_words_through_ops():
    ops = [
        {"type": "replace", "pattern": "get me", "replacement": "Book"},
        {"type": "map_labels", "mapping": {"a": "b"}},
    ]
    assert described([{"text": TEXT, "spans": [[17, 21, "a"]]}], ops=ops) == [[(15, 19, "b")]]


@pytest.mark.parametrize("op", ["typos", "word_dropout"])
def test_an_augmentation_keeps_each_span_on_what_is_left_of_its_words(op):
    reader = SpansReader(
        [{"text": "Bobby met young Anna and then Bobby", "spans": [[10, 20, "a"], [30, 35, "b"]]}],
        ops=[{"type": op, "rate": 0.3}],
    )
    for example in reader.augment(reader.read() * 60, range(60)):
        words = example.inputs["text"].split()
        found = {span.label: example.inputs["text"][span.start : span.end].split() for span in example.target}
        if op == "typos":
            assert found == {"a": words[2:4], "b": words[-1:]}
        else:
            assert found.get("a", []) == [word for word in words if word in ("young", "Anna")]


def test_litbank_keeps_every_span_of_its_documents(data):
    examples = list(SpansReader(data / "litbank" / "brat").stream("train", Notes()))
    assert (len(examples), sum(len(example.target) for example in examples)) == (100, 13_912)


@pytest.mark.parametrize("seed", range(5))
def test_pruning_loses_no_span_that_a_full_search_finds(seed):
    draw, bounds = np.random.default_rng(seed), np.array([0, 7, 7, 20])
    shapes = {"edges": (20, 6), "openers": (20, 3), "closers": (20, 3), "widths": (WIDTH_BUCKETS, 2)}
    parts = {key: draw.normal(0, 2, shape).astype(np.float32) for key, shape in shapes.items()}
    starts, ends, inside = np.split(parts["edges"], 3, axis=1)

    def logits(a, b):
        together = -np.logaddexp(0, -parts["openers"][a] @ parts["closers"][b - 1])
        within = -np.logaddexp(0, -inside[a:b]).sum(axis=0)
        return starts[a] + ends[b - 1] + within + parts["widths"][width_buckets(b - a)] + together

    every = [span for a, b in itertools.pairwise(bounds) for span in itertools.combinations(range(a, b + 1), 2)]
    wanted = [(a, b) for a, b in every if b - a <= 9 and logits(a, b).max() >= -2]
    spans, found = candidates(parts, bounds, 9, -2.0)
    assert list(map(tuple, spans.tolist())) == wanted != []
    np.testing.assert_allclose(found, [logits(*span) for span in wanted], atol=1e-4)


@pytest.mark.parametrize(
    ("overlaps", "wanted"),
    [([], ["oslo"]), (["nested"], ["to oslo", "oslo"]), (["nested", "crossing"], ["to oslo", "oslo today", "oslo"])],
)
def test_predicted_spans_overlap_only_as_the_training_datas_do(micro, overlaps, wanted):
    schema = mh.Schema(("x",), (1,), {"longest": 2, "overlaps": overlaps, "splitting": {}})
    batch = (
        SpansReader()
        .bind(Tokenizer.from_folder(micro), schema, 32)
        .collate([mh.Example({"text": TEXT})], "predict", [0])
    )
    edges = np.tile(np.float32([-20, -20, 20]), (9, 1))
    edges[[5, 6], 0], edges[[6, 7], 1] = (2, 3), (2, 0.5)
    pairs = np.full((9, 1), 5, np.float32)
    pairs[5] = 0.4
    closers = np.where(np.arange(9)[:, None] == 7, 0.5, 5).astype(np.float32)
    widths = np.float32([0, 0, *[-20] * (WIDTH_BUCKETS - 2)])[:, None]
    [found] = SpansDecoder(schema, {}).decode(
        {"edges": edges, "openers": pairs, "closers": closers, "widths": widths}, batch
    )
    assert [span["text"] for span in found["spans"]] == wanted


def test_a_span_is_right_only_with_its_label_and_both_ends():
    example = mh.Example({"text": TEXT}, (Span(7, 13, "car"), Span(7, 21, "ride"), Span(17, 21, "city")))
    given = [{"start": 7, "end": 13, "label": "car"}, {"start": 17, "end": 21, "label": "car"}]
    metrics = SpansDecoder(mh.Schema(("car", "city", "ride")), {}).metrics([(example, {"spans": given})])
    assert metrics == pytest.approx({"f1": 0.4, "precision": 0.5, "recall": 1 / 3})


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::multihead.MultiheadWarning")
def test_a_span_may_be_longer_than_a_window(micro):
    text = "please " * 9 + "book a table in oslo today soon again lima" + " now" * 12
    rows = [{"text": text, "spans": [[63, 105, "wish"], [79, 83, "city"]]}]
    task = mh.Trainer("long", mh.backbones.load(micro, dropout=0.0), mh.heads.Spans(dropout=0.0))
    task.fit_reader(SpansReader(rows, max_len=8), 60, optimizer={"lr": 5e-3}, progress=False)
    task.train()
    [answer] = task.predictor().predict([text])
    assert [[span["start"], span["end"], span["label"]] for span in answer["long"]["spans"]] == rows[0]["spans"]
