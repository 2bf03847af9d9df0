"""Hugging Face's `datasets`, in each form that a user may hold one."""

import pytest

from multihead.core.errors import DataError
from tests.formats.reading import Rows, Tagged, pairs

datasets = pytest.importorskip("datasets")

EXPECTED = [("good", "pos"), ("bad", "neg"), ("new", None), ("007", None), (None, "pos")]


@pytest.fixture(scope="module")
def reviews():
    features = {"text": datasets.Value("string"), "label": datasets.ClassLabel(names=["neg", "pos"])}
    columns = {"text": ["good", "bad", "new", "007", None], "label": [1, 0, -1, None, 1]}
    return datasets.Dataset.from_dict(columns, datasets.Features(features))


@pytest.fixture(scope="module")
def sentences():
    tags = datasets.List(datasets.ClassLabel(names=["O", "B-x"]))
    features = datasets.Features({"words": datasets.List(datasets.Value("string")), "tags": tags})
    return datasets.Dataset.from_dict({"words": [["a", "b"], ["c"]], "tags": [[1, 0], [0]]}, features)


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("form", [None, "pandas", "arrow", "numpy", pytest.param("torch", marks=pytest.mark.slow)])
def test_a_dataset_gives_the_same_examples_in_every_format(reviews, sentences, form, streamed):
    def held(dataset):
        return (dataset.to_iterable_dataset() if streamed else dataset).with_format(form)

    assert pairs(Rows(held(reviews))) == EXPECTED
    assert pairs(Tagged(held(sentences))) == [(["a", "b"], ["B-x", "O"]), (["c"], ["O"])]


def test_a_dataset_keeps_its_selection_its_transform_and_its_format(reviews):
    chosen = reviews.select([1, 0]).with_format("pandas")
    assert pairs(Rows(chosen)) == [("bad", "neg"), ("good", "pos")]
    assert chosen.format["type"] == "pandas"
    shouted = reviews.select([0]).with_transform(lambda rows: rows | {"text": [text.upper() for text in rows["text"]]})
    assert pairs(Rows(shouted)) == [("GOOD", "pos")]
    assert pairs(Rows({"text": chosen.with_format(None)["text"], "label": ["x", "y"]})) == [("bad", "x"), ("good", "y")]


def test_a_saved_dataset_is_read_in_order_with_its_class_names(reviews, sentences, tmp_path):
    reviews.with_format("pandas").save_to_disk(tmp_path / "saved", num_shards=3)
    assert pairs(Rows(tmp_path / "saved")) == EXPECTED
    sentences.select([1, 0]).save_to_disk(tmp_path / "tagged")
    sentences.select([1, 0]).to_parquet(tmp_path / "tagged.parquet")
    for source in (tmp_path / "tagged", tmp_path / "tagged.parquet", *tmp_path.glob("tagged/*.arrow")):
        assert pairs(Tagged(source)) == [(["c"], ["O"]), (["a", "b"], ["B-x", "O"])]


def test_a_saved_dataset_that_is_not_whole_is_refused(reviews, tmp_path):
    reviews.save_to_disk(tmp_path, num_shards=2)
    last = max(tmp_path.glob("*.arrow"))
    last.write_bytes(last.read_bytes()[:-40])
    with pytest.raises(DataError, match=f"{last.name} cannot be read"):
        pairs(Rows(tmp_path))
    last.unlink()
    with pytest.raises(DataError, match=f"There is no file .*{last.name}"):
        pairs(Rows(tmp_path))


def test_a_set_of_splits_is_refused_with_their_names(reviews, tmp_path):
    splits = datasets.DatasetDict(train=reviews, test=reviews)
    with pytest.raises(DataError, match=r"splits train, test. .* data\['train'\]"):
        pairs(Rows(splits))
    splits.save_to_disk(tmp_path)
    with pytest.raises(DataError, match=r"folder of one split: .*test, .*train"):
        pairs(Rows(tmp_path))
    assert pairs(Rows(tmp_path / "train")) == EXPECTED
