import numpy as np
import pytest
from sklearn.metrics import f1_score

import multihead as mh
from multihead.core.notes import Notes
from multihead.decoding.relation import RelationDecoder
from multihead.readers import RelationReader
from tests.inference.models import NESTED, near, two_tasks, write_random
from tests.tasks.toys import trips

TEXT = "The child lay in the cradle."
PAIR = {"text": TEXT, "subject": [4, 9], "object": [21, 27]}


def pairs(source, **options):
    examples = RelationReader(source, **options).read()
    return [(*(e.inputs["text"][slice(*e.inputs[key])] for key in ("subject", "object")), e.target) for e in examples]


@pytest.mark.parametrize(
    "row",
    [
        PAIR,
        PAIR | {"subject": "[4, 9]", "object": {"start": 21, "end": 27}},
        {"text": TEXT, "e1": "child", "e2": "cradle"},
        {"sentence": "The <e1> child </e1> lay in the <e2> cradle </e2>."},
        {"text": "The [SUBJ]child[/SUBJ] lay in the [OBJ]cradle[/OBJ]."},
        {"text": TEXT, "relations": [PAIR | {"label": "in"}]},
    ],
    ids=str,
)
def test_the_two_spans_come_in_any_form(row):
    [example] = RelationReader([row | {"label": "in"}]).read()
    assert (example.inputs, example.target) == (PAIR, "in")


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"text": TEXT}, "needs two spans, but there is no subject and no object"),
        (PAIR | {"object": None}, "there is no object"),
        (PAIR | {"object": [27, 21]}, r"`object` is \[27, 21\]"),
        ({"text": "<e1>a</e1> <e2>b"}, "does not mark two spans"),
        ({"text": TEXT, "relations": [[0, 1, "in"]]}, "Give a list of objects"),
    ],
)
def test_a_row_without_two_spans_is_refused(row, message):
    with pytest.raises(mh.DataError, match=f"record 1: .*{message}"):
        pairs([row | {"label": "in"}])


def test_the_spans_follow_their_words_through_ops():
    found = pairs([PAIR | {"label": "in"}], ops=[{"type": "replace", "pattern": "The", "replacement": "A"}])
    assert found == [("child", "cradle", "in")]


def test_with_entities_the_near_pairs_that_have_no_relation_are_examples_too():
    relations = [PAIR | {"label": "in"}, {"subject": [10, 13], "object": [4, 9], "label": "No-rel"}]
    rows = [{"text": TEXT, "spans": [[4, 9, "A"], [10, 13, "B"], [21, 27, "C"]], "relations": relations}]
    given = [("child", "cradle", "in"), ("lay", "child", "No-rel")]
    assert pairs(rows) == given
    others = [("child", "lay", "No-rel"), ("lay", "cradle", "No-rel"), ("cradle", "lay", "No-rel")]
    assert pairs(rows, entities=True, max_distance=2) == given + others


def test_the_public_sets_have_the_counts_that_their_makers_give(data):
    semeval = RelationReader(data / "semeval2010" / "test.tsv", label=0, text=1)
    prodigy = RelationReader(data / "prodigy-relations" / "annotations.jsonl")
    assert [len(list(reader.stream("train", Notes()))) for reader in (semeval, prodigy)] == [2717, 267]


def test_macro_f1_is_semevals():
    labels = ["Other", *(f"{name}({way})" for name in "ABC" for way in ("e1,e2", "e2,e1"))]
    right, given = np.random.default_rng(0).choice(labels, (2, 300)).tolist()
    judged = [(mh.Example({}, a), {"label": b}) for a, b in zip(right, given, strict=True)]
    # Pooling a relation's two directions counts an answer in the wrong one as a miss and as a false alarm.
    wanted = np.mean([f1_score(right, given, labels=labels[at : at + 2], average="micro") for at in (1, 3, 5)])
    decoder = RelationDecoder(mh.Schema(tuple(labels), facts={"unrelated": "Other"}), {})
    assert decoder.metrics(judged) == pytest.approx({"macro_f1": wanted, "accuracy": np.mean(np.array(right) == given)})


def test_a_pair_in_a_long_text_reads_only_the_words_around_it_and_a_raw_text_needs_a_tagger(tmp_path):
    parts = {"links": (RelationReader(NESTED, entities=True, max_len=16), mh.heads.Relation())}
    model = mh.load(write_random(tmp_path / "model", parts))

    def answer(before, after):
        text = f"{before}a b c d e f g h i j k {after}"
        return model.predict(
            {
                "text": text,
                "subject": [len(before) + 8, len(before) + 9],
                "object": [len(before) + 12, len(before) + 13],
            }
        )

    assert answer("x " * 300, "y " * 50) == near(answer("z " * 20, ""))
    with pytest.raises(mh.DataError, match="'links' reads text, subject, object"):
        model.predict("a b")
    with pytest.raises(mh.DataError, match=r"`object` is \[7, 9\], which is no word of the text's 3 characters"):
        model.predict({"text": "a b", "subject": [0, 1], "object": [7, 9]})


@pytest.mark.parametrize("entities", ["slots", "misspelt"])
def test_inputs_that_only_look_like_pairs_are_raw_text_and_never_stop_the_other_tasks(entities, tmp_path):
    parts = two_tasks() | {"links": (RelationReader(NESTED, entities=entities), mh.heads.Relation())}
    inputs = ["see <head> and <object> tags", {"text": "go", "subject": "Re: my trip"}, {"text": "go", "head": [0]}]
    for answer in mh.load(write_random(tmp_path / "model", parts)).predict(inputs):
        assert list(answer) == ["intent", "slots", *["links"] * (entities == "slots")]


def test_a_misspelt_source_of_entities_is_reported_before_training(micro):
    encoder = mh.backbones.load(micro)
    tasks = [mh.Trainer("names", encoder, mh.heads.Spans()), mh.Trainer("links", encoder, mh.heads.Relation())]
    readers = [mh.readers.SpansReader(trips(8)), RelationReader(trips(8), entities="nmes")]
    with pytest.warns(mh.MultiheadWarning, match="there is no task named 'nmes' that finds spans"):
        mh.MultiHeadTrainer(tasks, batch_size=4).fit_readers_with_mixratio(readers, num_epochs=1)
