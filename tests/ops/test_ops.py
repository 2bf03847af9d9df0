import copy
import json
import pickle
import random
from dataclasses import replace

import pytest

from multihead.core.errors import ConfigError, DataError, MultiheadWarning
from multihead.core.notes import Notes
from multihead.core.registry import OPS
from multihead.readers import ClassifyReader, MatchReader, SequenceLabelReader, ops
from tests.formats.reading import Rows, pairs, write

ROWS = [{"title": "Hi", "text": "It Works. Buy it!", "label": 1}, {"title": None, "text": "NO", "label": "0"}]
LONG = [{"text": " ".join(f"word{chr(97 + n)}" for n in range(20)), "label": str(row)} for row in range(8)]
BUILT_IN = [
    ("lowercase", [("it works. buy it!", 1), ("no", "0")]),
    ({"type": "normalize", "form": "NFC"}, [("It Works. Buy it!", 1), ("NO", "0")]),
    ({"type": "replace", "pattern": r"(\w+)\.", "replacement": r"<\1>"}, [("It <Works> Buy it!", 1), ("NO", "0")]),
    ({"type": "join", "inputs": ["title", "text"], "separator": ": "}, [("Hi: It Works. Buy it!", 1), ("NO", "0")]),
    ({"type": "map_labels", "mapping": {0: "neg", "1": "pos"}}, [("It Works. Buy it!", "pos"), ("NO", "neg")]),
    ({"type": "length_filter", "min": 2}, [("It Works. Buy it!", 1)]),
    ({"type": "length_filter", "max": 2, "unit": "characters"}, [("NO", "0")]),
    ({"type": "drop_labels", "labels": [0]}, [("It Works. Buy it!", 1)]),
    ("split_sentences", [("It Works.", 1), ("Buy it!", 1), ("NO", "0")]),
    ("word_dropout", [("It Works. Buy it!", 1), ("NO", "0")]),
    ("typos", [("It Works. Buy it!", 1), ("NO", "0")]),
]


@pytest.mark.parametrize("op, wanted", BUILT_IN)
def test_a_built_in_op_works_as_written_rebuilt_and_pickled(op, wanted):
    reader = Rows(ROWS, ops=[op])
    (built,) = reader.get_config()["ops"]
    written = written_down(built)
    for one in (reader, Rows(ROWS, ops=[written]), pickle.loads(pickle.dumps(reader))):
        assert pairs(one) == wanted
    assert ROWS[0]["text"] == "It Works. Buy it!"


def test_sentences_are_split_in_chinese_and_not_inside_numbers():
    assert ops.SplitSentences().apply("很好。再来！\nIt is 3.5 m, i.e. long. Yes") == [
        "很好。",
        "再来！",
        "It is 3.5 m, i.e. long.",
        "Yes",
    ]


def test_functions_and_subclasses_chain_through_named_keys():
    class Halves(ops.Expand):
        def apply(self, text, size):
            yield text[: size // 2], "first"
            yield text[size // 2 :], "second"

    chain = [
        ops.Map(len, inputs="text", outputs="size"),
        ops.Filter(lambda size: size > 2, inputs="size"),
        Halves(inputs=["text", "size"], outputs=["text", "label"]),
    ]
    notes = Notes()
    assert pairs(Rows(ROWS, ops=chain), notes=notes) == [("It Works", "first"), (". Buy it!", "second")]
    assert notes.counts == {"The op Filter(<lambda>) dropped records": 1}


@pytest.mark.parametrize("inputs", [None, "words", 0])
def test_an_op_reaches_a_conll_column_by_any_of_its_names(tmp_path, inputs):
    path = write(tmp_path, "a.conll", "To O\nOslo B-city\n")
    for text in (None, 0):
        (example,) = SequenceLabelReader(path, text=text, ops=ops.Lowercase(inputs=inputs)).read()
        assert list(example.inputs["words"]) == ["to", "oslo"]


@pytest.mark.parametrize(
    "chain, message",
    [
        (["lowercas"], "Did you mean 'lowercase'"),
        ([str.lower], "is not an op"),
        ([{"type": "typos", "rat": 0.1}], "Did you mean 'rate'"),
        ([{"type": "replace", "pattern": "("}], "Cannot replace"),
        ([{"type": "lowercase", "inputs": "body"}], "reads 'body'.* The columns are: title, text, label"),
        (["typos", "split_sentences"], "Put split_sentences first"),
        ([{"type": "typos", "outputs": "noisy"}], "can only change a column that is there"),
        ([{"type": "typos", "modes": "eval"}], "cannot run in eval mode"),
        ([{"type": "length_filter", "modes": ["predict"]}], "cannot run in predict mode"),
        (
            [ops.Map(len, outputs="size", modes="eval"), ops.Filter(bool, inputs="size")],
            "reads 'size'",
        ),
    ],
)
def test_a_chain_that_cannot_work_is_refused_before_any_example(chain, message):
    with pytest.raises(ConfigError, match=message):
        next(Rows(ROWS, ops=chain).stream("train", Notes()))


def test_an_op_whose_output_nothing_reads_is_reported():
    with pytest.warns(MultiheadWarning, match="lowercase has no effect: it writes title"):
        Rows(ROWS, ops=ops.Lowercase(inputs="title")).read()


@pytest.mark.parametrize(
    "op, message",
    [
        (ops.Map(str.upper, inputs="title"), r"record 2: the op Map\(upper\) failed \(TypeError"),
        (ops.Expand(lambda text: (1 / 0 for _ in text)), "record 1: .* failed .ZeroDivisionError"),
        (ops.Expand(str.lower), "gave a string"),
        (ops.Map(max, inputs=["text", "text"], outputs=["a", "b"]), "for the outputs a, b"),
    ],
)
def test_a_failing_op_is_named_with_the_row(op, message):
    with pytest.raises(DataError, match=message):
        pairs(Rows(ROWS, ops=[op]))


def test_other_readers_inherit_the_ops_of_their_mode(tmp_path):
    chain = [ops.Lowercase(inputs="review"), ops.MapLabels(mapping={1: "pos"}), ops.LengthFilter(min=2), "typos"]
    trained = Rows(text="review", ops=[*chain[:3], ops.Replace(pattern="i", modes="train"), chain[3]])
    assert pairs(Rows(ROWS), "eval", like=trained) == [("it works. buy it!", "pos")]
    lines = Rows(write(tmp_path, "new.txt", "HI\n\n"))
    assert pairs(lines, "predict", like=trained) == [("hi", None), ("", None)]
    assert pairs(Rows(ROWS, ops="normalize"), "eval", like=trained)[1] == ("NO", "0")


@pytest.mark.parametrize(
    "options, given, wanted",
    [
        ({"ops": ["lowercase", "length_filter", "typos"]}, {"text": "HI"}, "hi"),
        ({"ops": "lowercase"}, {"words": ["HI", "YOU"]}, "hi you"),
        ({"ops": ops.Lowercase(inputs="review"), "text": "review"}, {"text": "HI"}, "hi"),
        ({"ops": ops.Lowercase(inputs=2), "text": 2}, {"text": "HI"}, "hi"),
        ({"ops": ops.Lowercase(inputs="text_a")}, {"text": "HI"}, "hi"),
        ({"ops": ops.Lowercase(inputs="text", outputs="clean"), "text": "clean"}, {"text": "HI"}, "hi"),
        ({"ops": ops.Lowercase(modes=["train"])}, {"text": "HI"}, "HI"),
        ({"ops": [ops.Join(inputs=["a", "b"]), "lowercase"]}, {"a": "HI", "b": "YOU"}, "hi you"),
        ({"ops": [ops.Join(inputs=["a", "b"]), ops.MapLabels(mapping={})]}, {"text": "HI"}, "HI"),
    ],
)
def test_an_input_to_predict_gets_the_maps_whose_inputs_it_has(options, given, wanted):
    reader, before = ClassifyReader(**options), dict(given)
    assert reader.take(reader.prepare(given)) == {"text": wanted}
    assert given == before


def test_augmentation_depends_on_the_examples_own_seed_alone():
    reader = Rows(LONG, ops=[ops.WordDropout(rate=0.3), ops.Typos(rate=0.3), ops.Map(str.upper)])
    examples, state = reader.read(), random.getstate()
    assert reader.varies
    assert examples[0].inputs["text"] == LONG[0]["text"].upper()
    varied = reader.augment(examples, range(8))
    assert len({one.inputs["text"] for one in [*varied, examples[0]]}) == 9
    assert all(one.inputs["text"].isupper() for one in varied)
    assert [one.target for one in varied] == list("01234567")
    twin, copies = pickle.loads(pickle.dumps((reader, examples)))
    assert twin.augment(copies[:2:-1], range(7, 2, -1)) == varied[:2:-1]
    assert random.getstate() == state


def test_without_every_pass_ops_examples_are_left_as_they_are():
    reader = Rows(ROWS, ops="lowercase")
    examples = reader.read()
    assert not reader.varies
    assert reader.augment(examples, [1, 2]) == examples


def test_word_dropout_keeps_each_tag_with_its_word():
    words = list("abcdefgh")
    rows = [{"words": words, "tags": [word.upper() * 2 for word in words]}]
    reader = SequenceLabelReader(rows, ops=ops.WordDropout(rate=0.5, inputs=["words", "tags"]))
    varied = reader.augment(reader.read() * 400, range(400))
    assert all(one.target == tuple(word.upper() * 2 for word in one.inputs["words"]) for one in varied)
    assert sum(len(one.target) for one in varied) / 3200 == pytest.approx(0.5, abs=0.03)
    careless = SequenceLabelReader(rows, ops=ops.WordDropout(rate=0.9))
    with pytest.raises(DataError, match="sound before word_dropout ran"):
        careless.augment(careless.read(), [0])


def test_an_op_that_changes_a_list_in_place_does_not_spoil_later_passes():
    reader = Rows(
        [{"text": list("abcdef"), "label": 1}], ops=ops.Augment(lambda words, rng: rng.shuffle(words) or words)
    )
    examples = reader.read()
    assert reader.augment(examples, [3]) == reader.augment(examples, [3]) != examples
    assert examples[0].inputs["text"] == list("abcdef")


def test_augmentation_keeps_what_was_learnt_from_other_rows():
    rows = [{"text": "some query here", "text_b": text, "label": label} for text, label in [("a", 1), ("b", 0)]]
    reader = MatchReader(rows, learning_strategy="pairwise", ops=ops.Augment(lambda text, rng: text + "!"))
    first = reader.read()[0]
    assert first.target.rivals == ("b",)
    assert reader.augment([first], [0]) == [replace(first, inputs={"text": "some query here!", "text_b": "a"})]


def written_down(op):
    return json.loads(json.dumps({"type": OPS.name_of(type(op)), **op.get_config()}))


@pytest.mark.parametrize(
    "name, value, wanted",
    [
        ("inputs", ("title",), [("hi", 1), (None, "0")]),
        ("inputs", "title", [("hi", 1), (None, "0")]),
        ("outputs", ("label",), [("It Works. Buy it!", "it works. buy it!"), ("NO", "no")]),
        ("modes", ("predict",), [("It Works. Buy it!", 1), ("NO", "0")]),
    ],
)
def test_an_attribute_that_is_set_later_is_both_used_and_written_down(name, value, wanted):
    op = ops.Lowercase(outputs="text")
    reader = Rows(ROWS, ops=[op])
    setattr(op, name, value)
    assert pairs(reader) == pairs(Rows(ROWS, ops=[written_down(op)])) == wanted
    assert op.get_config() == ops.Lowercase(**{"outputs": "text", name: value}).get_config()


def test_an_op_that_is_not_changed_keeps_its_arguments_as_they_were_given():
    join, labels = ops.Join(inputs=["title", "text"]), ops.MapLabels(mapping={0: 1})
    labels.modes, labels.inputs = labels.modes, "label"
    copy.copy(join).inputs = "title"
    assert join.get_config() == {"separator": " ", "inputs": ["title", "text"], "outputs": None, "modes": None}
    assert labels.get_config() == {"mapping": {0: 1}, "inputs": None, "outputs": None, "modes": None}


@pytest.mark.parametrize(
    "name, value, message",
    [("modes", "predict", "cannot run in predict"), ("modes", "test", "modes is 'test'"), ("outputs", "a", "filter")],
)
def test_an_attribute_is_checked_as_the_argument_is(name, value, message):
    op = ops.LengthFilter()
    with pytest.raises(ConfigError, match=message):
        setattr(op, name, value)
    assert (op.modes, op.outputs, op.get_config()) == (("train", "eval"), (), ops.LengthFilter().get_config())


def test_a_change_that_the_constructor_could_not_repeat_is_warned_of():
    class Shout(ops.Map):
        def __init__(self):
            super().__init__(inputs="title")

        def apply(self, text):
            return text.upper()

    op = Shout()
    with pytest.warns(MultiheadWarning, match="takes no `inputs`"):
        op.inputs = "text"
    assert pairs(Rows(ROWS, ops=[op]))[0] == ("IT WORKS. BUY IT!", 1)
