"""Readers of a user's own that read text: what `parse`, `take` and `prepare` each get, and the public bases."""

import numpy as np
import pytest

import multihead as mh
from multihead import heads, readers
from multihead.readers import Column
from multihead.text.truncation import fit
from tests.inference.models import write_random
from tests.inference.test_predict_command import predict, written

ROWS = [{"text": "a", "title": "b", "weight": 1, "label": "x"}, {"text": "c", "title": "d", "weight": 2, "label": "y"}]


@mh.register_decoder("inputs")
class InputsDecoder(mh.Decoder):
    def decode(self, scores, batch, *, top_k=None):
        return [dict(example.inputs) for example in batch.examples]


@mh.register_head("inputs")
class Inputs(heads.SentenceHead):
    decoder = "inputs"
    targets = {}

    def output_names(self, schema):
        return ("score",)


@mh.register_reader("prefixed")
class Prefixed(readers.Reader):
    def columns(self):
        return [Column("text", ("text",)), Column("label", ("label",), target=True)]

    def parse(self, values, where, notes):
        if values["text"] == "bad":
            raise mh.DataError(f"{where}: a bad text.")
        return mh.Example({"text": f"query: {values['text']}"}, values.get("label"))

    def collate(self, examples, mode, seeds):
        sequences, _ = fit(self.tokenizer, [example.inputs["text"] for example in examples], None, self.max_len)
        return mh.TaskBatch(examples, mh.Tokens.pack(sequences))


@mh.register_reader("taking")
class Taking(Prefixed):
    def take(self, given):
        return {**super().take(given), "language": given.get("language", "en")}


@mh.register_reader("preparing")
class Preparing(Prefixed):
    def prepare(self, given):
        return {"text": given["body"].upper()}


@mh.register_reader("titled")
class Titled(Prefixed):
    def columns(self):
        return [Column("title", ("title",)), *super().columns()]

    def parse(self, values, where, notes):
        return mh.Example({"text": f"{values['title']}: {values['text']}"}, values.get("label"))


@mh.register_reader("needs_label")
class NeedsLabel(Prefixed):
    def parse(self, values, where, notes):
        return mh.Example({"text": values["text"]}, values["label"])


@mh.register_reader("skips_unlabelled")
class SkipsUnlabelled(Prefixed):
    def parse(self, values, where, notes):
        return mh.Example({"text": values["text"]}, values["label"]) if "label" in values else None


@mh.register_reader("weight_in_training")
class WeightInTraining(readers.ClassifyReader):
    def columns(self):
        return [*super().columns(), Column("weight", ("weight",))]


@mh.register_reader("titles")
class Titles(Prefixed):
    def columns(self):
        return [Column("title", ("title",), kind="text")]

    def parse(self, values, where, notes):
        return mh.Example({"text": values["title"].title()})


@mh.register_reader("lengths")
class Lengths(readers.WordReader):
    outputs_attr = {**readers.WordReader.outputs_attr, "lengths": mh.Spec("int64", ("words",), target=True)}

    def columns(self):
        return [*super().columns(), Column("lengths", ("lengths",), target=True, kind="words")]

    def parse(self, values, where, notes):
        labels = {key: values[key] for key in ("lengths",) if key in values}
        return mh.Example(self.parse_words(values, where, labels), list(map(int, labels.get("lengths", ()))) or None)

    def collate(self, examples, mode, seeds):
        return self.collate_words(examples, {} if mode == "predict" else {"lengths": [e.target for e in examples]})


def saved(folder, reader):
    return write_random(folder / "run", {"t": (reader, Inputs())})


@pytest.mark.parametrize(
    ("reader", "given", "inputs"),
    [
        (Prefixed, "hi", {"text": "query: hi"}),
        (Prefixed, {"words": ["hi", "you"]}, {"text": "query: hi you"}),
        (Taking, {"text": "hi", "language": "no"}, {"text": "hi", "language": "no"}),
        (Preparing, {"body": "hi"}, {"text": "query: HI"}),
        (Titled, {"title": "a", "text": "hi"}, {"text": "a: hi"}),
        (Titles, "hi you", {"text": "Hi You"}),
        *((reader, "hi", {"text": "hi"}) for reader in (Titled, NeedsLabel, SkipsUnlabelled, WeightInTraining)),
    ],
)
def test_an_input_becomes_the_example_that_its_reader_asks_for(tmp_path, reader, given, inputs):
    assert mh.load(saved(tmp_path, reader(ROWS))).predict(given) == {"t": inputs}


@pytest.mark.parametrize(
    ("reader", "inputs"),
    [(Prefixed, {"text": "query: hi"}), (Taking, {"text": "query: hi", "language": "en"}), (Titles, {"text": "Hi"})],
)
def test_a_line_of_a_file_is_parsed_once(tmp_path, reader, inputs):
    assert predict(saved(tmp_path, reader(ROWS)), written(tmp_path / "a.txt", "hi\n")) == [{"t": inputs}]


def test_what_parse_refuses_is_refused_in_prediction(tmp_path):
    with pytest.raises(mh.DataError, match="input 1: a bad text"):
        mh.load(saved(tmp_path, Prefixed(ROWS))).predict(["good", "bad"])


def test_a_word_reader_splits_cells_and_raw_text_and_keeps_a_text_that_looks_like_a_list(tmp_path):
    reader = Lengths(written(tmp_path / "a.csv", "words,lengths\ngo home,2 4\n"))
    model = mh.load(saved(tmp_path, reader))
    assert [answer["t"] for answer in model.predict(["[1, 2]", {"words": ["a"]}])] == [
        {"text": "[1, 2]"},
        {"words": ["a"]},
    ]
    batch = model._tasks["t"].collate(reader.read(), "train", [0])
    assert np.array_equal(batch.fields["lengths"], [2, 4]) and batch.details.sentences[0].words == ["go", "home"]


def test_an_unknown_kind_gets_the_nearest():
    with pytest.raises(mh.ConfigError, match=r"Unknown kind 'spans'\. Did you mean 'span'"):
        Column("subject", ("subject",), kind="spans")
