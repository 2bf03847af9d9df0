"""Placeholders for "no label", a column for each label, and columns or rows that a task should not be reading."""

import json
import random
import warnings
from dataclasses import replace

import pandas as pd
import pytest
from typer.testing import CliRunner

import multihead as mh
from multihead.cli.app import app
from multihead.readers import ClassifyReader, MatchReader, MultiLabelReader, RegressionReader, SequenceLabelReader, ops
from tests.formats.reading import write
from tests.tasks.parts import bound

NLI = ["entailment", "neutral", "contradiction"]
FLAGS = ["food", "staff", "speed"]
TEXTS = ["The soup was cold", "A rude waiter came", "We went on Tuesday", "Lovely bread and wine", "It took an hour"]


def rows(labels, **more):
    return [{"text": f"{TEXTS[at % 5]} {at}", "label": label, **more} for at, label in enumerate(labels)]


def read(reader, like=None):
    """The targets, and the warnings as one text."""
    with warnings.catch_warnings(record=True, action="always", category=mh.MultiheadWarning) as caught:
        examples = reader.read("eval" if like else "train", like)
    return [example.target for example in examples], "\n".join(str(warning.message) for warning in caught)


@pytest.mark.parametrize(
    ("labels", "more", "options", "classes"),
    [
        ([*NLI, "-"], {}, {}, tuple(sorted(NLI))),
        ([0, 1, 2, -1], {"text_b": "b"}, {}, ("0", "1", "2")),
        ([0, 1, 1, -1.0], {}, {"labels": ["no", "yes"]}, ("no", "yes")),
    ],
)
def test_a_mark_for_no_label_is_no_class(labels, more, options, classes):
    reader = ClassifyReader(rows(labels, **more), **options)
    targets, said = read(reader)
    assert (targets[-1], bound(reader)[0].schema.labels) == (None, classes)
    assert said.endswith("read as no label. If it is a class, list it in `labels` (the list in memory, record 4).")
    assert "\n" not in said


@pytest.mark.parametrize("kind", [ClassifyReader, MultiLabelReader])
@pytest.mark.parametrize("mark", ["-1", "-", "?", "NA", "n/a", "None", "null", "nan", "-100", "\\N", "unlabeled"])
def test_a_label_that_may_be_a_placeholder_stays_with_a_warning_whose_remedies_work(kind, mark):
    data = rows(["0", "1", "2", mark])
    targets, said = read(kind(data))
    assert targets[-1] in (mark, [mark])
    assert "drop_labels" in said
    assert read(kind(data, labels=["0", "1", "2", mark])) == (targets, "")
    assert read(kind(data, ops=[ops.DropLabels(labels=[mark])]))[0] == targets[:3]


@pytest.mark.parametrize("labels", [[-1, 0, 1], [-1, 1], [-2, -1, 0, 1, 2], ["+", "-"], ["none", "hate", "unknown"]])
def test_real_classes_are_not_doubted(labels):
    assert read(ClassifyReader(rows(labels, text_b="b"))) == (list(map(str, labels)), "")


def test_a_mark_is_a_class_if_it_is_the_unknown_label_or_the_model_has_it():
    assert read(ClassifyReader(rows([0, 1, 2, -1], text_b="b"), unknown=-1)) == (["0", "1", "2", "-1"], "")
    dev = ClassifyReader(rows([-1, -1]))
    assert read(dev, like=bound(ClassifyReader(rows([-1, 1])))[0]) == (["-1", "-1"], "")
    assert read(dev, like=bound(ClassifyReader(rows([0, 1]), unknown=-1))[0]) == (["-1", "-1"], "")
    assert read(ClassifyReader(rows([1, -1])), like=bound(ClassifyReader(rows([0, 1])))[0])[0] == ["1", None]


def test_a_placeholder_that_labels_lacks_is_refused_with_the_way_to_skip_it():
    with pytest.raises(mh.DataError, match=r'drop_labels, labels: \["NA"\]'):
        bound(ClassifyReader(rows(["a", "NA"]), labels=["a", "b"]))


@pytest.mark.parametrize(
    ("kind", "labels", "doubted"),
    [
        (RegressionReader, [0.5, 4, -1], True),
        (RegressionReader, [-1, -1], True),
        (RegressionReader, [0.5, -999, 1], True),
        (RegressionReader, [0.5, 1, -1], False),
        (RegressionReader, [-0.5, 4, -1], False),
        (MatchReader, [0, 1, -1], True),
        (MatchReader, [1, -1], False),
    ],
)
def test_a_negative_number_that_fits_no_scale_is_doubted(kind, labels, doubted):
    assert ("marks rows with no" in read(kind(rows(labels, text_b="b")))[1]) == doubted


@pytest.mark.parametrize(
    ("first", "last", "mark"), [("0 1 2", "0 -100 1", "-100"), ("0 1 2", "-1 -1 -1", "-1"), ("O B-x O", "? ? ?", "?")]
)
def test_a_tag_that_may_be_a_placeholder_stays_with_a_warning_whose_remedies_work(first, last, mark):
    data = [{"words": ["a", "b", "c"], "tags": tags.split()} for tags in (first, last)]
    targets, said = read(SequenceLabelReader(data))
    assert f"The tag {mark!r} is read as a class" in said
    assert read(SequenceLabelReader(data, labels=sorted({*first.split(), mark}))) == (targets, "")
    assert read(SequenceLabelReader(data, ops=[ops.DropLabels(labels=[mark])]))[0] == targets[:1]
    assert read(SequenceLabelReader(data, ops=[ops.MapLabels(mapping={mark: "O"})]))[1] == ""


def test_the_tags_of_punctuation_are_not_doubted():
    assert read(SequenceLabelReader([{"words": "well is it", "tags": ["-", "O", "?"]}]))[1] == ""


def test_a_printed_list_is_one_label_for_classify_and_several_items_are_doubted():
    assert read(ClassifyReader(rows(["[1]", "['no']"]), labels=["no", "yes"])) == (["yes", "no"], "")
    for cell in ("[ 2 14]", "[2, 14]", "['a' 'b']"):
        assert "multi_label" in read(ClassifyReader(rows([cell, "[3]"])))[1]
    ranges = ["[0, 10)", "[10, 20]"]
    assert read(ClassifyReader(rows(ranges)))[0] == ranges
    assert read(ClassifyReader(rows(ranges), labels=ranges)) == (ranges, "")
    for kind, target in ((ClassifyReader, "joy"), (MultiLabelReader, ["joy"])):
        assert read(kind(rows(["[3]"]), labels={"[3]": "joy"})) == ([target], "")


def test_a_model_whose_labels_have_brackets_is_scored_on_those_labels():
    labels = ["['a']", "[3]"]
    reader, _ = bound(ClassifyReader(rows(["x", "y"])))
    trained = reader.bind(reader.tokenizer, replace(reader.schema, labels=tuple(labels)), reader.max_len)
    assert read(ClassifyReader(rows(labels)), like=trained) == (labels, "")


@pytest.mark.parametrize("cell", ["{joy,love}", "[bug],[idea]"])
def test_labels_that_are_left_with_brackets_are_doubted_until_the_user_settles_it(cell):
    assert "A label starts with a bracket" in read(MultiLabelReader(rows([cell])))[1]
    assert read(MultiLabelReader(rows([cell]), separator=",")) == ([cell.split(",")], "")


@pytest.mark.parametrize("spell", [int, float, bool, "{:.2E}".format, lambda flag: "Yes" if flag else "no"])
def test_a_column_for_each_label_gives_the_labels_that_are_set(tmp_path, spell):
    rng = random.Random(0)
    expected = [[name for name in FLAGS if rng.random() < 0.4] for _ in range(30)]
    frame = pd.DataFrame(
        {"text": f"text {at}", **{name: spell(name in labels) for name in FLAGS}} for at, labels in enumerate(expected)
    )
    frame.to_csv(tmp_path / "a.csv")
    frame.to_csv(tmp_path / "bare.csv", header=False)
    for source in (frame, tmp_path / "a.csv"):
        assert read(MultiLabelReader(source, label=FLAGS)) == (expected, "")
    assert read(MultiLabelReader(tmp_path / "bare.csv", text=1, label=[2, 3, 4], labels=FLAGS))[0] == expected


def test_flags_may_be_blank_and_a_row_with_only_blanks_or_minus_ones_has_no_label(tmp_path):
    path = write(tmp_path, "a.csv", "text,food,staff,speed\na,x,,\nb,,,\nc,-1,-1,-1\nd,0,0,0\n")
    assert read(MultiLabelReader(path, label=FLAGS))[0] == [["food"], None, None, []]
    assert read(ClassifyReader(path, label=FLAGS))[0] == ["food", None, None, None]
    renamed = MultiLabelReader(path, label=FLAGS, ops=[ops.MapLabels(mapping={"food": "menu"})])
    assert read(renamed)[0][0] == ["menu"]


def test_a_dev_file_may_have_the_flags_in_another_order_or_a_column_of_labels(tmp_path):
    train = MultiLabelReader(label=FLAGS)
    for content in ("SPEED,text,Food,staff\n1,a,1,0\n", "text,labels\na,food;speed\n"):
        path = write(tmp_path, "dev.csv", content)
        for dev in (MultiLabelReader(path), train.with_source(path)):
            assert read(dev, like=train) == ([["food", "speed"]], "")


@pytest.mark.parametrize(
    ("label", "message"),
    [(None, "each label has a column"), (["food", "staf"], "no column 'staf'"), (FLAGS, "line 2: .*'speed' has '1.4'")],
)
def test_faults_in_columns_of_flags_are_named(tmp_path, label, message):
    with pytest.raises(mh.DataError, match=message):
        MultiLabelReader(write(tmp_path, "a.csv", "text,food,staff,speed\na,1,0,1.4\n"), label=label).read()


def test_a_text_column_that_is_left_unread_is_named_until_the_user_chooses():
    data = [{"question": f"Why {text}?", "sentence": TEXTS[at - 1], "label": at % 2} for at, text in enumerate(TEXTS)]
    assert "not 'question'. To read a pair, set `text: [sentence, question]`" in read(ClassifyReader(data))[1]
    assert read(ClassifyReader(data, text="sentence"))[1] == ""
    assert read(ClassifyReader(data, ops=[ops.Join(inputs=["question", "sentence"], outputs="sentence")]))[1] == ""


def test_columns_that_add_no_text_are_left_unread_in_silence():
    about = ["this one is about the food and the drink", "this one is about the people who work there"]
    data = [
        {"text": text, "label": at % 2, "about": about[at % 2], "clean": text.lower(), "tokens": text.split()}
        | {"url": f"example.org/{at}", "day": "2020-01-01 10:00", "mood": "very bad", "slots": "O O O B-day"}
        | {"place": ["New York, NY", "San Jose", "Cape Town", "Hong Kong", "Port Louis"][at]}
        for at, text in enumerate(TEXTS)
    ]
    assert read(ClassifyReader(data))[1] == ""


@pytest.mark.parametrize("first", ["{}", "doc_{}.txt", "9f3a-{}c"])
def test_ids_that_are_taken_for_texts_are_pointed_out(tmp_path, first):
    lines = "".join(f"{first.format(at)}\t{text}\t{at % 2}\n" for at, text in enumerate(TEXTS))
    by_name = ClassifyReader(write(tmp_path, "a.tsv", f"sentence\treview\tlabel\n{lines}"))
    for reader in (by_name, ClassifyReader(write(tmp_path, "b.tsv", lines), text=0, label=2)):
        assert "The texts are numbers or ids" in read(reader)[1]


def test_equal_texts_with_different_labels_are_counted_unless_they_are_rare():
    twice = [{"text": "A dog runs", "label": label} for label in "ab"]
    assert "Equal texts have different labels" in read(ClassifyReader(twice + rows("ab")))[1]
    assert read(ClassifyReader(twice + rows("ab" * 20)))[1] == ""
    assert read(MultiLabelReader([{"text": "a", "labels": labels} for labels in ("x,y", "y,x")]))[1] == ""
    assert read(MatchReader([{"text": "q", "text_b": "a", "text_b_neg": worse} for worse in "bc"]))[1] == ""


@pytest.mark.parametrize(
    ("last", "lines"),
    [
        ("Total;14,5", [7]),
        (";14,5", [7]),
        ("All five reviews;14,5", [7]),
        ("合计;14,5\nAverage:;2,9", [7, 8]),
        ("Average;4", []),
        ("A total mess;1", []),
    ],
)
def test_a_last_row_of_totals_is_pointed_out_in_each_file(tmp_path, last, lines):
    table = "".join(f"{text};{score}\n" for text, score in zip(TEXTS, [1, 2, "3,5", 5, 3], strict=True))
    paths = [write(tmp_path, "a.csv", f"text;score\n{table}{last}\n"), write(tmp_path, "b.csv", "text;score\nOk;3\n")]
    said = [line for line in read(RegressionReader(paths))[1].splitlines() if "looks like a total" in line]
    assert [line.endswith("a.csv, line 7).") for line in said] == [True] * bool(lines)
    assert any("2 cases" in line for line in said) == (len(lines) == 2)


@pytest.mark.slow
def test_a_model_trained_on_columns_of_flags_scores_and_predicts_such_files(tmp_path, micro):
    path = write(tmp_path, "a.csv", "text,food,staff,speed\ngood stay,1,0,0\nbad stay,0,1,1\n")
    trainer = mh.Trainer("topics", mh.backbones.load(micro), mh.heads.MultiLabel(threshold=1e-6))
    trainer.fit_reader(MultiLabelReader(path, label=FLAGS), num_epochs=1)
    trainer.train(tmp_path / "run")
    assert mh.load(tmp_path / "run").evaluate({"topics": path})["topics"]["micro_f1"] == pytest.approx(2 / 3)
    for inputs in (path, write(tmp_path, "new.txt", "good stay\nbad stay\n")):
        printed = CliRunner().invoke(app, ["predict", str(tmp_path / "run"), str(inputs)]).stdout
        assert [sorted(json.loads(line)["topics"]["labels"]) for line in printed.splitlines()] == [sorted(FLAGS)] * 2


@pytest.mark.slow
def test_public_sets_give_no_cause_for_doubt(data):
    for reader in (
        ClassifyReader(data / "chnsenticorp/dev.tsv", text=0, label=1),
        ClassifyReader(data / "atis/train"),
        MultiLabelReader(data / "goemotions/dev.tsv", text=0, label=1),
        RegressionReader(data / "stsb/stsb-en-train.csv", text=[0, 1], label=2),
        MatchReader(data / "palm-samples/match4mrqa/train.tsv"),
    ):
        assert read(reader)[1] == ""
