"""Word-level files whose words and tags are not simply the first and the last column."""

import csv
import io
import random

import pandas
import pytest

from multihead.core.errors import DataError, MultiheadWarning
from multihead.core.notes import Notes
from multihead.core.records import Example
from multihead.readers import DependencyReader, SequenceLabelReader
from tests.formats.reading import write
from tests.text.samples import tokenizer_of

pytestmark = pytest.mark.filterwarnings("error::multihead.core.errors.MultiheadWarning")

SENTENCES = [
    (["#", "Ferries", "leave", "New", "Harbour"], ["O", "O", "O", "B-LOC", "I-LOC"]),
    (["#rain", "in", "Riga"], ["O", "O", "B-LOC"]),
]


def read(source, mode="train", **options):
    examples = SequenceLabelReader(source, **options).read(mode)
    return [(example.inputs["words"], example.target and list(example.target)) for example in examples]


def conll(line, above="", first=1, sentences=SENTENCES):
    return "".join(
        above + "".join(line.format(n=n, s=s, w=w, t=t) + "\n" for n, (w, t) in enumerate(zip(*one), first)) + "\n"  # noqa: B905
        for s, one in enumerate(sentences)
    )


GERMEVAL = conll("{n}\t{w}\t{t}\tO", "#\tHarbour News, 1 March\t[2020-03-01]\t\n")
LAYOUTS = {
    "numbered": conll("{n}\t{w}\t{t}"),
    "numbered from 0": conll("{n} {w} {t}", first=0),
    "parts of speech first": conll("{n}\t{w}\tNN\t{t}"),
    "chunks first": conll("{n}\t{w}\tB-NP\t{t}"),
    "annotators last": conll("{n}\t{w}\t{t}\t-\t-", "# newdoc\n# text = a b\n").replace("C\t-\t-", "C\t-\tann"),
    "tags first": conll("{t}\t{w}"),
    "source and date": conll("{w}\tNN\t{t}", "#\tHarbour News\t[2020-03-01]\n"),
    "id and domain": conll("{w} _ _ {t}", "# id 0b7e41c2-55aa\tdomain=en\n"),
    "id and domain in as many columns": conll("{w} _ _ {t}", "# id 0b7e41c2-55aa domain=en\n"),
}


@pytest.mark.parametrize("name", ["a.iob2", "a.tsv", "a.txt"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_words_and_tags_of_conll_are_found_where_it_is_plain(tmp_path, name, layout):
    path = write(tmp_path, name, LAYOUTS[layout])
    assert read(path) == SENTENCES
    assert read(path, "predict") == [(words, None) for words, _ in SENTENCES]


def test_a_header_says_where_the_words_and_tags_of_conll_are(tmp_path):
    path = write(tmp_path, "a.tsv", "sentence_id\ttoken\ttag\tnote\n" + conll("s{s}\t{w}\t{t}\tx"))
    assert read(path) == SENTENCES


def test_germeval_gives_its_outer_layer_unless_the_inner_is_chosen(tmp_path):
    path = write(tmp_path, "a.tsv", GERMEVAL.replace("I-LOC\tO", "I-LOC\tB-LOC"))
    with pytest.warns(MultiheadWarning, match="the outer one is read. Set `label` to 2"):
        assert read(path) == SENTENCES
    assert read(path, text=1, label=2) == read(path, label=2, format="conll") == SENTENCES
    assert read(path, label=3)[0] == (SENTENCES[0][0], ["O", "O", "O", "O", "B-LOC"])


def test_numbers_that_are_words_stay_words(tmp_path):
    sentences = [(["1", "2", "3", "go"], ["NUM", "NUM", "NUM", "VERB"]), (["on", "4"], ["ADP", "NUM"])]
    assert read(write(tmp_path, "a.conll", conll("{w} x {t}", sentences=sentences))) == sentences


def table(header, sentences=SENTENCES, *, once=False, delimiter=","):
    file = io.StringIO()
    rows = [
        ("" if once and at else f"Sentence: {number}", *pair)
        for number, sentence in enumerate(sentences)
        for at, pair in enumerate(zip(*sentence, strict=True))
    ]
    csv.writer(file, delimiter=delimiter).writerows([header.split(","), *rows])
    return file.getvalue()


@pytest.mark.parametrize("once", [False, True])
@pytest.mark.parametrize("header", ["sentence_id,words,labels", "Sentence #,Word,Tag", "sentence,token,ner"])
def test_a_row_for_each_word_gives_sentences(tmp_path, header, once):
    path = write(tmp_path, "a.csv", table(header, once=once))
    frame = pandas.read_csv(path)
    tsv = write(tmp_path, "a.tsv", table(header, once=once, delimiter="\t"))
    jsonl = write(tmp_path, "a.jsonl", frame.to_json(orient="records", lines=True))
    assert read(path) == read(tsv) == read(frame) == read(jsonl) == SENTENCES
    places = [(example.id, example.where[-6:]) for example in SequenceLabelReader(path).read()]
    assert places == [("Sentence: 0", "line 2"), ("Sentence: 1", "line 7")]


def test_random_sentences_come_back_from_a_row_for_each_word(tmp_path):
    words = ["#", '"', ",", "NA", "None", "很", "\u00a0", "word", "1", "[", "a", "b", "c"]
    for seed in range(100):
        rng = random.Random(seed)
        sizes = [8, *(rng.randint(1, 6) for _ in range(rng.randint(1, 5)))]
        sentences = [(rng.choices(words, k=size), rng.choices(["O", "B-x", "I-x"], k=size)) for size in sizes]
        path = write(tmp_path, "a.csv", table("sent_id,word,tag", sentences, once=rng.random() < 0.5))
        assert read(path) == sentences, seed


def test_a_row_for_each_word_may_have_spaces_after_its_commas_and_in_its_labels(tmp_path):
    sentences = [(["to", "New Harbour"], ["O", "B-port city"]), (["rain", "in", "Riga"], ["O", "O", "B-port city"])]
    assert read(write(tmp_path, "a.csv", table("sent_id,word,tag", sentences).replace(",", ", "))) == sentences


def test_the_option_id_names_the_column_of_sentences(tmp_path):
    path = write(tmp_path, "a.csv", table("utterance,words,tags"))
    with pytest.warns(MultiheadWarning, match="one word each.*set `id`"):
        assert len(read(path)) == 8
    assert read(path, id="utterance") == read(path, id=0, text=1, label=2) == SENTENCES


def test_sentences_may_be_counted_anew_in_each_document():
    rows = [{"doc_id": doc, "sent_id": 0, "word": word, "head": head, "deprel": f"r{head}"}
            for doc in "ab" for word, head in (("Go", 0), ("on", 1))]  # fmt: skip
    assert [example.target for example in DependencyReader(rows).read()] == [((0, "r0"), (1, "r1"))] * 2


def test_a_sentence_whose_rows_lie_apart_is_reported():
    rows = [{"sent_id": id, "word": word, "tag": "O"} for id, word in zip("112211", "abcdef", strict=True)]
    with pytest.warns(MultiheadWarning, match="lie apart.*record 5"):
        assert len(read(rows)) == 3


def test_whole_sentences_that_share_an_id_stay_apart():
    rows = [{"sentence_id": 1, "text": "to Riga", "tags": "O B-LOC"}] * 3
    assert read(rows) == [(["to", "Riga"], ["O", "B-LOC"])] * 3
    assert len(SequenceLabelReader([{"sentence_id": 1, "text": "去北京"}] * 3).read("predict")) == 3


@pytest.mark.parametrize(
    ("content", "message", "options"),
    [
        (conll("{s}\t{w}\t{t}"), "words are numbers.*`text`", {"text": 1}),
        (conll("s{s}\t{w}\t{t}"), "words are the same.*`text`", {"text": 1}),
        (conll("{t}\t{w}\tNN"), "words look like tags.*`text`", {"text": 1}),
        (conll("{w}\t{t}\t-"), "tags are mostly '-'.*`label`", {"label": 1}),
        (conll("{w}\t{t}\t{w}"), "tags repeat the words.*`label`", {"label": 1}),
        (conll("{w}\t{t}\t0.9{n}"), "tags are fractions.*`label`", {"label": 1}),
        (conll("{w}\t{t}\tt{s}{n}", sentences=SENTENCES * 8), "tags hardly ever repeat.*`label`", {"label": 1}),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_default_columns_that_make_no_sense_get_a_warning_whose_option_settles_it(tmp_path, content, message, options):
    path = write(tmp_path, "a.conll", content)
    with pytest.warns(MultiheadWarning, match=message):
        read(path)
    assert len(read(path, **options)) >= 2


def test_numbers_that_start_again_with_no_blank_line_are_reported(tmp_path):
    content = conll("{n} {w} {t}", sentences=[(["a", "b"] * 10, ["O"] * 20)] * 2).replace("\n\n", "\n")
    with pytest.warns(MultiheadWarning, match="start again"):
        read(write(tmp_path, "a.conll", content))


def test_a_column_of_underscores_has_no_tags(tmp_path):
    reader = SequenceLabelReader(write(tmp_path, "a.conllu", conll("{n}\t{w}\t_\t{t}" + "\t_" * 6)), label="xpos")
    with pytest.warns(MultiheadWarning, match="Every tag is '_'.*`label`"):
        examples = reader.read()
    with pytest.raises(DataError, match="has no tags"):
        reader.learn(examples)


def test_an_underscore_is_a_tag_only_where_it_stands_beside_others():
    blank = {"words": "a b", "tags": "_ _"}
    assert read([blank, {"words": "a b", "tags": "_ Case=Nom"}], label="tags")[0][1] == ["_", "_"]
    with pytest.warns(MultiheadWarning, match="adds nothing"):
        assert read([blank, {"words": "a b", "tags": "X Y"}])[0][1] is None


@pytest.mark.parametrize(
    ("reader", "message"),
    [
        (SequenceLabelReader([{"words": "a b", "tags": "O O"}]), "nothing to learn"),
        (DependencyReader([{"words": "a b", "heads": "0 1", "relations": "_ _"}]), "only the heads"),
    ],
)
def test_one_label_for_every_word_gets_a_warning(reader, message):
    with pytest.warns(MultiheadWarning, match=message):
        reader.learn(reader.read())


@pytest.mark.parametrize(
    ("trained", "tag", "is_miss"),
    [("I-P O", "B-P", False), ("I-P O", "B-Q", True), ("B-P I-P", "O", False), ("NOUN VERB", "O", True)],
)
def test_a_new_tag_is_called_a_miss_only_if_it_must_be_one(trained, tag, is_miss):
    reader, notes = SequenceLabelReader([{"words": "a b", "tags": trained}]), Notes()
    reader.bind(tokenizer_of(), reader.learn(reader.read()), 32).check([Example({"words": ["a"]}, (tag,))], notes)
    [what] = notes.counts
    assert (repr(tag) in what, "miss" in what) == (True, is_miss)


@pytest.mark.slow
@pytest.mark.parametrize("path", ["atis/dev", "wnut17/emerging.dev.conll", "ud-ewt/en_ewt-ud-dev.conllu"])
def test_public_data_raises_no_doubt(data, path):
    assert len(read(data / path)) >= 500
