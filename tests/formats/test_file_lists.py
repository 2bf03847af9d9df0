"""A list of files in which each may have options of its own."""

import pickle

import pytest

import multihead as mh
from multihead.config.file import ConfigFile
from multihead.config.yaml_text import dump_yaml
from multihead.readers import ClassifyReader, DataFile, SequenceLabelReader, ops
from multihead.training.from_config import train_config
from tests.formats.reading import pairs, write
from tests.micro import same, saved_weights
from tests.tasks.parts import bound

OWN = {"text": 1, "label": 0, "encoding": "cp1252", "delimiter": ";", "labels": {1: "bad", 2: "good"}}
EXPECTED = [("Cold soup", "bad"), ("Fine café", "good"), ("Slow, rude", "bad")]


@pytest.fixture
def files(tmp_path):
    return write(tmp_path, "a.tsv", "review\tlabel\nCold soup\tbad\n"), write(
        tmp_path, "b.csv", "2;Fine café\n1;Slow, rude\n".encode("cp1252")
    )


def config(folder, backbone="unused", **task):
    content = {"backbone": str(backbone), "num_epochs": 1, "progress": False, "output": "run"}
    content["tasks"] = {"mood": {"type": "classify", "text": "review", **task}}
    return ConfigFile(write(folder, "config.yaml", dump_yaml(content)))


def test_a_file_has_its_own_options_in_python_and_in_a_config(files, tmp_path):
    first, second = files
    write(tmp_path, "names.json", '{"1": "bad", "2": "good"}')
    listed = ["a.tsv", {"path": "b.csv", **OWN, "labels": "names.json"}]
    for reader in (
        ClassifyReader([first, DataFile(second, **OWN)], text="review"),
        ClassifyReader([first, {"path": second, **OWN}], text="review"),
        config(tmp_path, train=listed).reader("mood", "train"),
        config(tmp_path, train="a.tsv", dev=listed).reader("mood", "dev"),
    ):
        assert pairs(reader) == pairs(bound(reader)[0]) == EXPECTED
        assert reader.paths == [first, second]


def test_records_that_have_a_path_stay_records():
    assert pairs(ClassifyReader([{"path": "a.tsv", "text": "Cold soup", "label": "bad"}])) == EXPECTED[:1]


def test_tagged_files_may_differ_too(tmp_path):
    conll = write(tmp_path, "a.conll", "Oslo B-city NOUN\nnow O ADV\n")
    table = write(tmp_path, "b.tsv", "said\tslots\nto Rome\tO B-city\n")
    examples = SequenceLabelReader([DataFile(conll, label=1), DataFile(table, text="said", label="slots")]).read()
    assert [list(example.target) for example in examples] == [["B-city", "O"], ["O", "B-city"]]


def test_a_files_ops_come_before_the_readers_and_augmenting_keeps_its_labels(files):
    own = DataFile(files[1], **OWN, ops=[ops.Replace(pattern="Fine", replacement="GREAT")])
    reader = ClassifyReader([files[0], own], text="review", ops=[ops.Lowercase(), ops.WordDropout(rate=0)])
    examples = reader.augment(pickle.loads(pickle.dumps(reader.read())), range(3))
    assert [(example.inputs["text"], example.target) for example in examples] == [
        ("cold soup", "bad"),
        ("great café", "good"),
        ("slow, rude", "bad"),
    ]


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"path": "b.csv", "max_len": 9}, "`max_len` holds for all the files"),
        ({"path": "b.csv", "txet": 1}, "Did you mean 'text'"),
        ({"path": "b.csv", "ops": ["typos"]}, "cannot vary"),
        ({"text": 1}, r"train\.1\.path is None"),
    ],
)
def test_a_faulty_entry_is_refused_before_any_data_is_read(tmp_path, entry, message):
    with pytest.raises(mh.ConfigError, match=message):
        config(tmp_path, train=["a.tsv", entry])


@pytest.mark.slow
def test_the_saved_config_repeats_the_run(files, tmp_path, micro):
    train_config(config(tmp_path, micro, train=["a.tsv", {"path": "b.csv", **OWN, "ops": ["lowercase"]}]))
    train_config(ConfigFile(tmp_path / "run" / "config.yaml"), output=tmp_path / "again")
    assert same(saved_weights(tmp_path / "run"), saved_weights(tmp_path / "again"))
    assert mh.load(tmp_path / "again").predict("good stay")["mood"]["label"] in ("bad", "good")
