"""Spans of characters, and the exports of the tools that mark them."""

import json
import random

import pytest

import multihead as mh
from multihead.config.datasets import find_data_sets
from multihead.core.notes import Notes
from multihead.readers import ClassifyReader, MultiLabelReader, RegressionReader, SequenceLabelReader
from multihead.text.schemes import Scheme
from tests.formats.reading import records, write
from tests.micro import StopAt, write_rows

RAIN = "🌧 Rain in New Riga's port."
TAGGED = [("New Riga", "LOC")]


def read(reader):
    notes = Notes()
    return list(reader.stream("train", notes)), {what.split(".")[0]: count for what, count in notes.counts.items()}


def marked(example):
    words = example.inputs["words"]
    return [(" ".join(words[start:end]), label) for start, end, label in Scheme("BIO").spans(example.target or ())]


def spans_in(source, **options):
    return list(map(marked, read(SequenceLabelReader(source, **options))[0]))


def labels_in(source, kind=ClassifyReader, **options):
    return [example.target for example in read(kind(source, **options))[0]]


@pytest.mark.parametrize(
    "cells",
    [
        {"label": [[10, 18, "LOC"]]},
        {"labels": [(10, 18, "LOC")]},
        {"entities": "[[10, 18, 'LOC']]"},
        {"spans": [{"start": 10, "end": 18, "label": "LOC"}]},
        {"entities": [{"start_offset": 10, "end_offset": 18, "label": "LOC"}]},
        {"entities": [{"start": 10, "end": 18, "entity": "LOC", "value": "Riga"}]},
        {"ner": [{"start": 10, "end": 18, "text": "New Riga", "labels": ["LOC"]}]},
        {"places": {"start": [10], "end": [18], "label": ["LOC"]}},
        {"annotations": {"entities": [(10, 18, "LOC")]}},
        {"label": "weather", "spans": [[10, 18, "LOC"]]},
        {"tokens": RAIN.split(), "spans": [[10, 18, "LOC"]]},
    ],
    ids=str,
)
def test_spans_of_characters_become_tags(cells):
    assert spans_in([{"text": RAIN, **cells}, {"text": "Nothing here"}]) == [TAGGED, []]


def test_a_tag_for_each_word_comes_before_spans_unless_those_are_chosen():
    rows = [{"text": "to Riga now", "label": "O O B-time", "entities": [[3, 7, "LOC"]]}]
    assert spans_in(rows) == [[("now", "time")]]
    assert spans_in(rows, label="entities") == [[("Riga", "LOC")]]


@pytest.mark.parametrize(
    ("spans", "kept", "note"),
    [
        ([[9, 18, "LOC"], [10, 18, "LOC"]], TAGGED, None),
        ([[11, 17, "LOC"]], TAGGED, "Spans that cut a word were widened to hold all of it"),
        ([[14, 18, "CITY"], [10, 18, "LOC"]], TAGGED, "Spans that overlap a longer one were skipped"),
        ([[10, 99, "LOC"]], [], "Spans that are empty, or reach outside their text, were skipped"),
        ([[18, 10, "LOC"]], [], "Spans that are empty, or reach outside their text, were skipped"),
        ([{"start": 10, "end": 14, "text": "Oslo", "label": "LOC"}], [], "Spans whose own text is nowhere in the text"),
        # As JavaScript counts, with two units for the emoji.
        ([{"start": 11, "end": 19, "text": "New Riga", "label": "LOC"}], TAGGED, "Spans whose offsets miss their own"),
    ],
)
def test_a_faulty_span_is_repaired_or_skipped_and_counted(spans, kept, note):
    [example], notes = read(SequenceLabelReader([{"text": RAIN, "spans": spans}]))
    assert marked(example) == kept
    assert [(what.startswith(note), count) for what, count in notes.items()] == ([(True, 1)] if note else [])


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([{"text": RAIN, "spans": [[10, 18, "LOC"], [2, "LOC"]]}], r"record 1: \[2, 'LOC'\] is where a span should be"),
        ([{"tokens": ["in", "Riga"], "spans": [[1, 2, "LOC"]]}], "count characters, but the text is a list of words"),
    ],
)
def test_what_is_no_span_of_characters_is_refused(rows, message):
    with pytest.raises(mh.DataError, match=message):
        spans_in(rows)


@pytest.mark.parametrize("seed", range(5))
def test_spans_that_start_and_end_with_words_come_back_exactly(seed):
    draw = random.Random(seed)
    for _ in range(40):
        text, spans = "", []
        for _ in range(draw.randint(1, 8)):
            text += draw.choice([" ", "  ", "\r\n", "-", "'", "(", "😀", "/"])
            part = " ".join(draw.choices(["Rīga", "U.S", "7:30", "北京", "x"], k=draw.randint(1, 3)))
            spans += [(len(text), len(text + part), draw.choice("AB"))] * (draw.random() < 0.6)
            text += part
        reader = SequenceLabelReader([{"text": text, "spans": draw.sample(spans, len(spans))}])
        [example], notes = read(reader)
        places = reader.sentence(example).places
        found = [(places[a][0], places[b - 1][1], label) for a, b, label in Scheme("BIO").spans(example.target)]
        assert (found, notes) == (spans, {})


def test_an_op_that_changes_the_text_leaves_the_spans_on_their_words():
    ops = [{"type": "replace", "pattern": "Rain", "replacement": "Drizzle"}, "lowercase"]
    reader = SequenceLabelReader([{"text": RAIN, "spans": [[10, 18, "LOC"]]}], ops=ops)
    assert list(map(marked, reader.read())) == [[("new riga", "LOC")]]
    assert reader.learn(reader.read()).facts["splitting"]["at_every_mark"]


def region(start, end, label, control="label", id=None):
    value = {"start": start, "end": end, "text": RAIN[start:end], "labels": [label]}
    return {"id": id, "from_name": control, "to_name": "body", "type": "labels", "value": value}


def choice(*choices, control="topic"):
    return {"from_name": control, "to_name": "body", "type": "choices", "value": {"choices": list(choices)}}


def task(*annotations, key="annotations"):
    return {"id": 7, "data": {"body": RAIN, "source": "mail"}, key: list(annotations)}


@pytest.mark.parametrize("key", ["annotations", "completions"])
def test_one_export_of_label_studio_gives_classes_and_spans(key, tmp_path):
    tasks = [task({"result": [region(10, 18, "LOC"), choice("weather")]}, key=key), task({"result": []}, key=key)]
    path = write(tmp_path, "export.json", json.dumps(tasks, indent=1))
    assert spans_in(path) == spans_in(path, label="label") == [TAGGED, []]
    assert labels_in(path) == labels_in(path, label="topic") == ["weather", None]
    assert labels_in(path, MultiLabelReader) == [["weather"], []]


def test_label_studios_controls_are_columns():
    rating = {"from_name": "stars", "type": "rating", "value": {"rating": 4}}
    of_a_span = choice("wrong") | {"value": {"start": 10, "end": 18, "choices": ["wrong"]}}
    results = [region(10, 18, "LOC", "places"), region(2, 6, "SKY", "things"), choice("wet, cold"), rating, of_a_span]
    tasks = [task({"result": [*results, choice("a", "b", control="tags")]})]
    assert spans_in(tasks, label="places") == [TAGGED]
    assert spans_in(tasks, label="spans") == [[("Rain", "SKY"), *TAGGED]]
    assert labels_in(tasks, MultiLabelReader, label="topic") == [["wet, cold"]]
    assert labels_in(tasks, MultiLabelReader, label="tags") == [["a", "b"]]
    assert labels_in(tasks, RegressionReader, label="stars") == [4]


def test_of_label_studios_annotations_the_ground_truth_or_the_newest_counts_and_never_a_cancelled_one():
    def said(label, day, **more):
        return {"result": [choice(label)], "created_at": f"2024-01-0{day}T10:00:00Z", **more}

    tasks = [
        task(said("newest", 2), said("old", 1), said("cancelled", 3, was_cancelled=True)),
        task(said("truth", 1, ground_truth=True), said("newer", 2)),
        task(said("cancelled", 1, was_cancelled=True)),
        task(),
    ]
    examples, notes = read(ClassifyReader(tasks))
    assert [example.target for example in examples] == ["newest", "truth"]
    assert list(notes.values()) == [2, 2]
    assert [example.inputs["text"] for example in ClassifyReader(tasks, text="body").read("predict")] == [RAIN] * 4


def test_label_studios_flat_rows_give_one_example_for_each_annotated_task():
    def row(id, annotation, day, **cells):
        return {"text": RAIN, "id": id, "annotator": 1, "annotation_id": annotation, "created_at": day, **cells}

    rows = [
        row(1, 11, "2024-01-02", topic={"choices": ["a", "b"]}, ner=[region(10, 18, "LOC")["value"]]),
        row(1, 10, "2024-01-01", topic="old"),
        row(2, None, None),
        row(3, 12, "2024-01-01", topic="a"),
    ]
    assert labels_in(rows, MultiLabelReader, label="topic") == [["a", "b"], ["a"]]
    assert spans_in(rows) == [TAGGED, []]


def test_every_tools_relations_come_in_one_form(tmp_path):
    def link(direction):
        return {"type": "relation", "from_id": "b", "to_id": "a", "direction": direction, "labels": ["in"]}

    ends = [region(2, 6, "SKY", id="a"), region(10, 18, "LOC", id="b")]
    prodigy = {"head_span": {"start": 2, "end": 6}, "child_span": {"start": 10, "end": 18}, "label": "in"}
    entities = [{"id": 1, "start_offset": 2, "end_offset": 6}, {"id": 2, "start_offset": 10, "end_offset": 18}]
    write(tmp_path, "a.txt", RAIN)
    sources = [
        [task({"result": [link("left"), *ends]})],
        [{"text": RAIN, "answer": "accept", "relations": [prodigy]}],
        [{"text": RAIN, "entities": entities, "relations": [{"from_id": 1, "to_id": 2, "type": "in"}]}],
        write(tmp_path, "a.ann", "R1\tin Arg1:T1 Arg2:T2\t\nT1\tSKY 2 6\tRain\nT2\tLOC 10 18\tNew Riga\n"),
    ]
    for source in sources:
        assert records(source)[0]["relations"] == [{"subject": [2, 6], "object": [10, 18], "label": "in"}]
    assert len(records([task({"result": [link("bi"), *ends]})])[0]["relations"]) == 2


def test_what_was_annotated_comes_before_imported_fields_and_spans_keep_to_their_text():
    imported = {"title": "Rain", "spans": [[0, 1, "OLD"]], "labels": ["old"]}
    of_title = {
        "from_name": "heads",
        "to_name": "title",
        "type": "labels",
        "value": {"start": 0, "end": 4, "labels": ["T"]},
    }
    results = [region(10, 18, "LOC"), region(2, 6, "SKY", "things"), of_title, choice("new")]
    tasks = [task({"result": results}), task({"result": []})]
    tasks = [one | {"data": one["data"] | imported} for one in tasks]
    assert spans_in(tasks) == spans_in(tasks, text="body") == [[("Rain", "SKY"), *TAGGED], []]
    assert spans_in(tasks, text="title") == [[("Rain", "T")], []]
    assert labels_in(tasks, MultiLabelReader) == [["new"], []]
    assert {example.inputs["text"] for example in ClassifyReader(tasks).read("predict")} == {RAIN}


@pytest.mark.parametrize("others", [{"predictions": [0.1]}, {"annotations": ["x"]}, {}])
def test_plain_rows_with_a_key_of_an_export_stay_plain(others):
    assert labels_in([{"text": "a", "label": "x", "data": {"size": 1}, **others}]) == ["x"]


def test_counted_columns_and_lone_tagged_words_are_read_as_they_are(tmp_path):
    table = write(tmp_path, "a.csv", "text,answer\na,accept\nb,reject\n")
    assert labels_in(table, text=0, label=1, header=True) == ["accept", "reject"]
    assert spans_in([{"tokens": ["Riga"], "tags": ["B-LOC"], "spans": [[0, 1, "X"]]}]) == [[("Riga", "LOC")]]
    assert labels_in([{"id": 1, "text": "no names", "label": []}], SequenceLabelReader) == [("O", "O")]


def test_a_damaged_export_is_refused_with_the_place_of_the_fault():
    with pytest.raises(mh.DataError, match=r"record 1: .* Label Studio, but `annotations.0.result` does not fit"):
        labels_in([task({"result": "none"})])


def test_doccanos_intents_and_slots_and_its_older_name_for_the_text():
    both = [{"id": 1, "text": RAIN, "cats": ["weather"], "entities": [[10, 18, "LOC"]]}]
    assert (labels_in(both), spans_in(both)) == (["weather"], [TAGGED])
    assert spans_in([{"id": 1, "data": RAIN, "label": [[10, 18, "LOC"]]}]) == [TAGGED]


def questions():
    tokens = [{"text": "🌧", "start": 0, "end": 1, "id": 0}]
    spans = [{"start": 10, "end": 18, "label": "LOC"}]
    return [
        {"text": RAIN, "tokens": tokens, "spans": spans, "accept": ["weather"], "answer": answer}
        for answer in ("accept", "reject", "ignore")
    ]


def test_prodigys_rejected_and_ignored_answers_are_left_out_unless_they_are_the_labels():
    assert (spans_in(questions()), labels_in(questions())) == ([TAGGED], ["weather"])
    assert list(read(ClassifyReader(questions()))[1].values()) == [2]
    assert labels_in(questions(), label="answer") == ["accept", "reject", "ignore"]
    assert len(SequenceLabelReader(questions()).read("predict")) == 3


@pytest.mark.filterwarnings("ignore::multihead.MultiheadWarning")
def test_a_run_with_the_first_defaults_resumes_on_the_rejected_rows_that_it_began_with(micro, tmp_path):
    answers = ["accept", "accept", "reject", "ignore"] * 4
    rows = [{"text": f"stay {at}", "label": "ab"[at % 2], "answer": answer} for at, answer in enumerate(answers)]
    path = write_rows(tmp_path / "rows.jsonl", rows)

    def trainer(**options):
        task = mh.Trainer("mood", mh.backbones.load(micro), mh.heads.Classify())
        return task, task.fit_reader(ClassifyReader(path), 2, batch_size=4, progress=False, **options).total_steps

    (first, all_rows), (later, accepted_rows) = trainer(defaults=1, hooks=[StopAt(3)]), trainer()
    assert (all_rows, accepted_rows) == (8, 4)
    first.train(tmp_path / "run", dev=ClassifyReader(path))
    assert later.train(tmp_path / "run", dev=ClassifyReader(path), resume=True).steps == 8


def test_a_brat_collection_is_read_with_its_line_ends_as_they_are(tmp_path):
    (inner := tmp_path / "inner").mkdir()
    write(inner, "a.txt", "Rain\r\nin New\r\nRiga, and far Oslo")
    lines = [
        "T1\tLOC 9 12;14 18\tNew Riga",
        "T2\tLOC 0 4;28 32\tRain Oslo",
        "#1\tAnnotatorNotes T1\tsure",
        "A1\tBig T1",
    ]
    write(inner, "a.ann", "\r\n".join(lines))
    write(tmp_path, "b.txt", "Not marked yet")
    [example], notes = read(SequenceLabelReader(tmp_path))
    assert (example.id, marked(example), list(notes.values())) == ("inner/a", TAGGED, [1, 1, 1])
    assert len(SequenceLabelReader(tmp_path).read("predict")) == 2
    write(inner, "a.ann", "T1 LOC 9 12 New")
    with pytest.raises(mh.DataError, match=r"a.ann, line 1: .* is not in brat's format"):
        spans_in(tmp_path)


def test_the_splits_of_a_brat_collection_are_not_joined(tmp_path):
    for split in ("train", "test"):
        (tmp_path / split).mkdir()
        write(tmp_path / split, "a.txt", "Riga")
        write(tmp_path / split, "a.ann", "T1\tLOC 0 4\tRiga\n")
    assert spans_in(tmp_path / "train") == [[("Riga", "LOC")]]
    with pytest.raises(mh.DataError, match="the folder of one split"):
        spans_in(tmp_path)


NLU = """\
version: "3.1"
nlu:
- intent: yes
  examples: |
    - sure [really]
- synonym: Riga
  examples: |
    - Rīga
- intent: book/flight
  examples: |
    - from [Rīga](city:Riga) to [Oslo]{"entity": "city", "role": "goal"} at [noon](time)
- intent: ask
  examples:
  - text: |
      is [New Riga][{"entity": "city"}] far
    metadata: {mood: calm}
"""


def test_rasas_examples_lose_their_marks_and_know_their_lines(tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "tests").mkdir()
    path = write(tmp_path / "data", "nlu.yml", NLU)
    write(tmp_path / "data", "stories.yml", "stories: []\n")
    write(tmp_path / "tests", "nlu.yml", NLU)
    write(tmp_path, "domain.yml", "intents: []\n")
    for source in (path, path.parent, tmp_path):
        examples = read(ClassifyReader(source))[0]
        assert [(e.inputs["text"], e.target, e.where.rpartition(" ")[2]) for e in examples] == [
            ("sure [really]", "yes", "5"),
            ("from Rīga to Oslo at noon", "book/flight", "11"),
            ("is New Riga far", "ask", "14"),
        ]
        flight = [("Rīga", "city"), ("Oslo", "city.goal"), ("noon", "time")]
        assert spans_in(source) == [[], flight, [("New Riga", "city")]]


def test_rasas_test_data_is_never_joined_with_its_training_data(tmp_path):
    paths = [write(tmp_path, f"{split}_data.yml", NLU) for split in ("training", "test")]
    with pytest.raises(mh.DataError, match="Name a file"):
        labels_in(tmp_path)
    [found], _ = find_data_sets([tmp_path])
    assert found.files == {"train": paths[:1], "test": paths[1:]}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("stories: []", "has no key `nlu`"),
        ("nlu:\n- intent: a\n  examples: '- x'\n  intent: b", "line 4: the key 'intent' comes twice"),
        ("nlu:\n- intent: a\n  example: '- x'", "needs `examples: |`"),
        ("nlu: [", "is not valid YAML"),
        ("nlu:\n- intent: a\n  examples: |\n    - [x]{entity}", r"line 4: \{entity\} does not describe an entity"),
    ],
)
def test_faulty_rasa_files_are_refused(content, message, tmp_path):
    with pytest.raises(mh.DataError, match=message):
        labels_in(write(tmp_path, "nlu.yml", content))


@pytest.mark.filterwarnings("ignore::multihead.MultiheadWarning")
def test_an_intent_and_its_slots_share_their_pass_and_raw_text_is_split_as_the_spans_were(micro):
    rows = [
        {"text": f"{start} {city}'s, please!", "label": start, "spans": [[len(start) + 1, len(start) + 5, "city"]]}
        for start in ("book", "taxi")
        for city in ("oslo", "lima")
    ]
    encoder = mh.backbones.load(micro)
    tasks = [mh.Trainer("intent", encoder, mh.heads.Classify()), mh.Trainer("slots", encoder, mh.heads.SequenceLabel())]
    trainer = mh.MultiHeadTrainer(tasks, progress=False)
    plan = trainer.fit_readers_with_mixratio([ClassifyReader(rows), SequenceLabelReader(rows)], num_epochs=1)
    assert plan.groups == [["intent", "slots"]]
    assert trainer.get_one_batch().batch.picks == {"intent": None, "slots": None}
    assert trainer.predictor().predict(["oslo's"])[0]["slots"]["words"] == ["oslo", "'", "s"]


@pytest.mark.parametrize(
    ("name", "texts", "spans", "relations"),
    [
        ("label-studio/heritage.json", 261, 663, 0),
        ("prodigy-relations/annotations.jsonl", 149, 466, 267),
        ("rasa-financial/data", 578, 258, 0),
        ("litbank/brat", 100, 13_912, 0),
    ],
)
def test_the_public_exports_have_the_counts_that_their_makers_give(data, name, texts, spans, relations):
    found = records(data / name, names=["spans"])
    counts = [sum(len(record.get(key, ())) for record in found) for key in ("spans", "relations")]
    assert [len(found), *counts] == [texts, spans, relations]
