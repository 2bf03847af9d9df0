"""Labelled texts that are not one table: fastText's lines, a folder for each class, and files joined end to end."""

import gzip
import random

import pytest

import multihead as mh
from multihead.readers import ClassifyReader, MaskLMReader, MultiLabelReader, ops
from tests.formats.reading import pairs, write

pytestmark = pytest.mark.filterwarnings("error::multihead.MultiheadWarning")
ROWS = [("Cold soup, again", "bad"), ("A fine café", "good"), ("Slow service", "bad")]


def read(reader, mode="train", like=None):
    return [(example.inputs["text"], example.target) for example in reader.read(mode, like)]


def tree(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        write(folder, name, content)
    return folder


@pytest.mark.parametrize("name", ["a.txt", "a.train", "a.csv", "a.tsv"])
@pytest.mark.parametrize("line", ["__label__{1} {0}\n", "__label__{1}\t{0}\r\n", "{0}\t__label__{1}\n"])
def test_fasttext_labels_are_taken_out_of_the_line(tmp_path, name, line):
    assert read(ClassifyReader(write(tmp_path, name, "".join(line.format(*row) for row in ROWS)))) == ROWS


def test_fasttext_lines_give_back_any_texts_and_labels(tmp_path):
    rng, words, names = random.Random(0), ['"', "a,", "b;", "label", "text", "北京", "#"], ["x", "a-b", "7", "é"]
    rows = [(" ".join(rng.choices(words, k=5)), rng.sample(names, rng.randint(1, 3))) for _ in range(300)]
    content = "".join("".join(f"__label__{label} " for label in labels) + f"{text}\n" for text, labels in rows)
    assert pairs(MultiLabelReader(write(tmp_path, "a.txt", content))) == rows


def test_a_fasttext_line_with_no_label_is_counted_and_every_line_is_predicted(tmp_path):
    path = write(tmp_path, "a.txt", "__label__x one\n\ntwo\n__label__y three\n")
    with pytest.warns(mh.MultiheadWarning) as caught:
        assert read(ClassifyReader(path)) == [("one", "x"), ("two", None), ("three", "y")]
    assert ["line 2" in str(caught[0].message), "line 3" in str(caught[1].message)] == [True, True]
    assert [text for text, _ in pairs(ClassifyReader(path), "predict")] == ["one", "", "two", "three"]


def test_fasttext_labels_stay_where_the_user_has_another_way_to_read_them(tmp_path):
    path, table = write(tmp_path, "a.txt", "__label__x\tone\n__label__y\ttwo\n"), [("one", "__label__x")]
    assert read(ClassifyReader(path, text=1, label=0))[:1] == table
    assert read(ClassifyReader(write(tmp_path, "b.txt", "text\tlabel\none\t__label__x\n"))) == table
    lines = write(tmp_path, "c.txt", "__label__x one\n")
    split = ops.Map(lambda line: line.split()[::-1], inputs="text", outputs=["text", "label"])
    assert read(ClassifyReader(lines, ops=[split])) == table
    assert MaskLMReader(lines).read()[0].inputs["text"] == "__label__x one"


def test_each_subfolder_is_a_class_and_each_file_a_text(tmp_path):
    files = {
        "good/2.txt": "\ufeffA fine café\r\n\r\ntext,label\r\n",
        "good/old/1": "Kind staff".encode("utf-16"),
        "bad/1.txt.gz": gzip.compress(b"Cold soup\n"),
        "bad/.DS_Store": b"\xff",
        "bad/Thumbs.db": b"\xff",
        ".git/HEAD": "main",
    }
    examples = ClassifyReader(tree(tmp_path, files)).read()
    assert [(example.id, example.inputs["text"], example.target) for example in examples] == [
        ("bad/1.txt.gz", "Cold soup", "bad"),
        ("good/2.txt", "A fine café\n\ntext,label", "good"),
        ("good/old/1", "Kind staff", "good"),
    ]


def test_what_is_no_text_of_a_class_is_counted(tmp_path):
    files = {"urls.txt": "x", "test/1.txt": "a", "neg/1.txt": "b", "neg/index.csv": "x", "unsup/1.txt": "c"}
    with pytest.warns(mh.MultiheadWarning) as caught:
        assert read(ClassifyReader(tree(tmp_path, files))) == [("b", "neg"), ("a", "test"), ("c", None)]
    assert [str(warning.message).rpartition("/")[2] for warning in caught] == ["urls.txt).", "index.csv).", "1.txt)."]


@pytest.mark.parametrize(
    "names",
    [
        ["train/pos/1.txt", "extra/1.txt"],
        ["dev/1.txt", "test/1.txt"],
        ["a/train.txt", "b/train.txt"],
        ["a/x.csv", "b/y.csv"],
        ["1.txt"],
    ],
)
def test_splits_and_data_sets_are_not_taken_for_classes(tmp_path, names):
    with pytest.raises(mh.DataError, match="the folder of one split"):
        ClassifyReader(tree(tmp_path, dict.fromkeys(names, "a text"))).read()


def test_a_text_of_a_class_is_held_to_its_encoding_and_to_the_limit(tmp_path):
    tree(tmp_path, {"good/1.txt": "café".encode("cp1252")})
    with pytest.raises(mh.DataError, match=r"1\.txt, line 1.*`encoding`"):
        ClassifyReader(tmp_path).read()
    assert read(ClassifyReader(tmp_path, encoding="cp1252")) == [("café", "good")]
    with pytest.raises(mh.DataError, match="limit of 10 MB"):
        ClassifyReader(tree(tmp_path, {"good/1.txt": ("x" * 999_999 + "\n") * 11})).read()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "second", ["text,label\nKind,good\n", '"Text","Label "\r\nKind,good\r\n', "label,text\ngood,Kind\n"]
)
def test_tables_that_were_joined_keep_their_own_headers(tmp_path, encoding, second):
    path = write(tmp_path, "a.csv", "text,label\nCold,bad\n".encode(encoding) + second.encode(encoding))
    with pytest.warns(mh.MultiheadWarning, match="Repeats of the header.*line 3"):
        assert read(ClassifyReader(path)) == [("Cold", "bad"), ("Kind", "good")]


@pytest.mark.parametrize(
    ("name", "part", "options"),
    [
        ("a.tsv", "good\tKind\n", {"text": 1, "label": 0}),
        ("a.csv", '"Kind",good\n', {"text": 0, "label": 1}),
        ("a.txt", "__label__good Kind\n", {}),
        ("a.jsonl", '{"text": "Kind", "label": "good"}\n', {}),
    ],
)
def test_a_byte_order_mark_inside_a_file_is_no_part_of_its_data(tmp_path, name, part, options):
    assert (
        read(ClassifyReader(write(tmp_path, name, part.encode("utf-8-sig") * 2), **options)) == [("Kind", "good")] * 2
    )
