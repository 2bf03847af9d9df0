"""A training set that is kept on disk gives the run, and the warnings, that it would give from memory."""

import random
import tempfile
import tracemalloc
import warnings

import pytest

import multihead as mh
from multihead import readers
from multihead.cli.train import run_training
from multihead.config.file import ConfigFile
from multihead.core import example_file
from multihead.core.example_file import ExampleFile
from multihead.readers.base import training_examples
from multihead.runs.fingerprints import data_fingerprint
from multihead.runs.layout import CheckpointState
from tests.micro import requests, same, saved_weights, write_config, write_rows

WORDS = ["st.", "st", ".", "n't", "do", "Oslo", "7:30", "a"]


def on_disk(monkeypatch, most=3):
    monkeypatch.setattr(example_file, "MOST_IN_MEMORY", most)


def odd_rows(draw, kind):
    """With gaps, marks for no label, soft labels and empty second texts, each in some of the sets."""
    labels = {
        "classify": ["yes", "no", None, "-", "B-x O", "entailment", {"yes": 0.8, "no": 0.2}],
        "multi_label": [["a"], ["a", "b"], None, ["?"], ["0.5"], {"a": 0.7, "b": 0.1}],
        "regression": [1.5, 4, None, -1, 3],
        "tags": ["O", "B-x", "I-x", "_", "-1"],
    }[kind]
    labels, second = labels[:1] + draw.sample(labels, 2), draw.choice([{}, {}, {"text_b": ""}, {"text_b": "b"}])
    for _ in range(draw.choice([17, 32, 50])):
        words = draw.choices(WORDS, k=draw.randint(1, 4))
        if kind == "tags":
            yield {"words": words, "tags": [draw.choice(labels)] * len(words)}
        else:
            yield {"text": " ".join(words), "label": draw.choice(labels), **second}


def outcome(reader):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        examples = training_examples(reader)
        schema = reader.learn(examples)
    return type(examples), (list(examples), data_fingerprint(examples), schema, [str(one.message) for one in caught])


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize(
    ("kind", "reader"),
    [
        ("classify", readers.ClassifyReader),
        ("classify", readers.MaskLMReader),
        ("multi_label", readers.MultiLabelReader),
        ("regression", readers.RegressionReader),
        ("tags", readers.SequenceLabelReader),
    ],
)
def test_odd_rows_are_read_learned_from_and_reported_as_in_memory(kind, reader, seed, monkeypatch):
    rows = list(odd_rows(random.Random(seed), kind))
    held, wanted = outcome(reader(rows))
    on_disk(monkeypatch)
    assert (held, outcome(reader(rows))) == (list, (ExampleFile, wanted))


@pytest.mark.parametrize("size", [0, 1, 16, 33])
def test_a_file_of_examples_is_indexed_and_sliced_as_a_list_is(size):
    examples = [mh.Example({"text": str(row)}, row, f"line {row}") for row in range(size)]
    file = ExampleFile(examples)
    assert [file[row] for row in range(-size, size)] == examples * 2
    for part in (slice(None), slice(5), slice(3, None, 7), slice(-2, None), slice(None, None, -1)):
        assert file[part] == examples[part]
    with pytest.raises(IndexError):
        file[size]


@pytest.mark.parametrize("options", [{}, {"micro_batch_tokens": 30}])
def test_a_run_ends_with_the_same_weights_and_identity(options, micro, tmp_path, monkeypatch):
    config = write_config(tmp_path, micro, **options)
    run_training(ConfigFile(config, {"output": str(tmp_path / "memory")}))
    on_disk(monkeypatch)
    run_training(ConfigFile(config, {"output": str(tmp_path / "disk")}))
    assert same(saved_weights(tmp_path / "disk"), saved_weights(tmp_path / "memory"))
    assert CheckpointState.latest(tmp_path / "disk").identity == CheckpointState.latest(tmp_path / "memory").identity


def test_the_examples_take_next_to_no_memory(tmp_path, monkeypatch):
    file, sizes = write_rows(tmp_path / "rows.jsonl", requests(3000)), []
    for most in (3000, 3):
        on_disk(monkeypatch, most)
        tracemalloc.start()
        examples = training_examples(readers.SequenceLabelReader(file))
        sizes.append(tracemalloc.get_traced_memory()[0])
        tracemalloc.stop()
        assert len(examples) == 3000
    assert sizes[1] < sizes[0] / 5


def test_a_subclass_of_a_reader_still_gets_a_list(monkeypatch):
    class Sorting(readers.ClassifyReader):
        def link(self, examples, notes):
            examples = super().link(examples, notes)
            examples.sort(key=lambda example: example.target)
            return examples

    on_disk(monkeypatch)
    labels = [example.target for example in training_examples(Sorting(requests(20)))]
    assert labels == sorted(labels)


def test_a_full_disk_is_explained(monkeypatch):
    on_disk(monkeypatch)
    monkeypatch.setattr(tempfile, "TemporaryFile", lambda: open("/dev/full", "r+b", buffering=0))  # noqa: SIM115, PTH123
    with pytest.raises(mh.DataError, match=r"No space left.*TMPDIR"):
        training_examples(readers.ClassifyReader(requests(20)))
