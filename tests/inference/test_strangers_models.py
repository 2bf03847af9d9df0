"""A saved model reaches no file outside its folder, and takes no more memory than its weights warrant."""

import json
import os
import shutil
import typing
from pathlib import Path

import pytest

import multihead as mh
from multihead.core.options import parameters
from multihead.core.registry import HEADS, OPS, READERS
from multihead.readers.ops import patterns
from multihead.runs.layout import CheckpointState
from tests.backbones.folders import write_bert
from tests.conftest import ROOT
from tests.inference.models import LABELLED, two_tasks, write_random

SAVED = ROOT / "tests" / "fixtures" / "format-1"
OUTSIDE = "may name no file outside its folder"
AT_ODDS = "at odds with its weights"


def changed(model, tmp_path, key, value):
    """A copy of a model, with a new value under a dotted key of its manifest."""
    folder = shutil.copytree(model, tmp_path / "model")
    entry = manifest = json.loads((folder / "model.json").read_text())
    *path, last = key.split(".")
    for step in path:
        entry = entry[step]
    entry[last] = value
    (folder / "model.json").write_text(json.dumps(manifest))
    return folder


def start_from(folder):
    trainer = mh.Trainer("intent", mh.backbones.load(folder))
    trainer.fit_reader(mh.readers.ClassifyReader(LABELLED), start_from=folder)


@pytest.mark.parametrize(
    "key", ["intent.reader.options.labels", "slots.reader.options.labels", "slots.reader.options.source"]
)
def test_a_path_among_a_readers_options_is_refused(nlu, tmp_path, key):
    (tmp_path / "private.txt").write_text("one\ntwo\n")
    folder = changed(nlu, tmp_path, f"tasks.{key}", str(tmp_path / "private.txt"))
    for use in (mh.load, start_from, lambda model: mh.export(model, tmp_path / "out", format="transformers")):
        with pytest.raises(mh.CheckpointError, match=OUTSIDE):
            use(folder)
    assert not (tmp_path / "out").exists()


def test_no_other_built_in_option_takes_a_path():
    """A new one has to be refused in a saved model too."""
    parts = [registry.get(name) for registry in (READERS, HEADS, OPS) for name in registry.built_in_names()]
    options = [option for part in parts for option in parameters(part).values()]
    assert {option.name for option in options if Path in typing.get_args(option.annotation)} == {"labels"}


class Lexicon(mh.readers.ops.Map):
    def __init__(self, *, file: str, **options):
        super().__init__(**options)

    def apply(self, text):
        return text


def test_a_file_that_is_named_to_a_plugin_is_reported(nlu, tmp_path):
    (tmp_path / "private.txt").touch()
    op = {"type": OPS.name_of(Lexicon), "file": str(tmp_path / "private.txt")}
    with pytest.warns(mh.MultiheadWarning, match=r"a plugin may read: .*private\.txt"):
        mh.load(changed(nlu, tmp_path, "tasks.intent.reader.options.ops", [op]))


@pytest.mark.parametrize(
    "file", ["model/model.json", "model/model.safetensors", "model/tokenizer.json", "export/model.onnx"]
)
def test_a_link_out_of_the_folder_is_refused(tmp_path, file):
    shutil.copytree(SAVED / "run" / "model", tmp_path / "model")
    shutil.copytree(SAVED / "export", tmp_path / "export")
    link = tmp_path / file
    link.symlink_to(Path("..", link.rename(tmp_path / "private").name))
    for use in (mh.load, mh.backbones.load):
        with pytest.raises(mh.CheckpointError, match=OUTSIDE):
            use(link.parent)


def test_a_users_own_link_beside_the_models_files_is_harmless(nlu, tmp_path):
    folder = shutil.copytree(nlu, tmp_path / "model")
    (folder / "README.md").symlink_to(ROOT / "README.md")
    assert mh.load(folder).predict("go to oslo") == mh.load(nlu).predict("go to oslo")


def test_a_pipe_is_not_waited_for(nlu, tmp_path):
    folder = shutil.copytree(nlu, tmp_path / "model", ignore=shutil.ignore_patterns("model.json"))
    os.mkfifo(folder / "model.json")
    with pytest.raises(mh.CheckpointError, match="not a plain file"):
        mh.load(folder)


def test_a_model_loads_from_the_hubs_cache_and_through_a_link_to_its_folder(nlu, tmp_path):
    snapshot = tmp_path / "snapshots" / "0a1b"
    snapshot.mkdir(parents=True)
    for blob in shutil.copytree(nlu, tmp_path / "blobs").iterdir():
        (snapshot / blob.name).symlink_to(Path("..", "..", "blobs", blob.name))
    (tmp_path / "latest").symlink_to(snapshot)
    assert mh.load(tmp_path / "latest").predict("go to oslo") == mh.load(nlu).predict("go to oslo")


@pytest.mark.parametrize("location", ["../private", "{}/private", "inner/link", "link"])
def test_a_graph_takes_no_weights_from_outside(tmp_path, location):
    onnx = pytest.importorskip("onnx")
    folder = shutil.copytree(SAVED / "export", tmp_path / "export")
    graph = onnx.load(folder / "model.onnx")
    weight = max(graph.graph.initializer, key=lambda tensor: len(tensor.raw_data))
    (tmp_path / "private").write_bytes(weight.raw_data)
    (folder / "inner").mkdir()
    for link in ("inner/link", "link"):
        (folder / link).symlink_to(tmp_path / "private")
    onnx.external_data_helper.set_external_data(weight, location.format(tmp_path))
    weight.ClearField("raw_data")
    (folder / "model.onnx").write_bytes(graph.SerializeToString())
    with pytest.raises(mh.CheckpointError, match=r"model\.onnx|link"):
        mh.load(folder)


def test_a_checkpoint_lists_no_file_outside(tmp_path):
    folder = shutil.copytree(SAVED / "run" / "checkpoints" / "step-20", tmp_path / "step-20")
    state = json.loads((folder / "state.json").read_text())
    (folder / "state.json").write_text(json.dumps(state | {"files": {"../private": "0:00000000"}}))
    with pytest.raises(mh.CheckpointError, match="no part of a checkpoint"):
        CheckpointState.read_verified(folder)


@pytest.mark.parametrize(
    ("architecture", "key", "cause"),
    [
        *(("bert", key, AT_ODDS) for key in ("vocab_size", "hidden_size", "intermediate_size", "type_vocab_size")),
        ("roberta", "max_position_embeddings", AT_ODDS),
        ("ernie", "task_type_vocab_size", AT_ODDS),
        ("albert", "embedding_size", AT_ODDS),
        ("modernbert", "hidden_size", AT_ODDS),
        *((architecture, "num_hidden_layers", "1000") for architecture in ("bert", "albert", "modernbert")),
        ("distilbert", "n_layers", "1000"),
        ("albert", "inner_group_num", "1000"),
    ],
)
def test_an_encoders_sizes_are_held_to_its_weights(tmp_path, architecture, key, cause):
    model = write_random(tmp_path / "sound", two_tasks(), architecture)
    folder = changed(model, tmp_path, f"backbone.config.{key}", 1e12)
    for use in (mh.load, mh.backbones.load):
        with pytest.raises(mh.CheckpointError, match=cause):
            use(folder)


def test_a_pretrained_encoders_sizes_are_held_to_its_weights(tmp_path):
    with pytest.raises(mh.CheckpointError, match=AT_ODDS):
        mh.backbones.load(write_bert(tmp_path, vocab_size=10**12))


@pytest.mark.parametrize(
    ("key", "value", "cause"),
    [
        ("tasks.tree.head.options.arc_size", 10**12, AT_ODDS),
        ("tasks.tree.head.options.relation_size", 10**12, AT_ODDS),
        ("tasks.crf.schema.labels", [f"B-{number}" for number in range(2500)], AT_ODDS),
        ("lora", {"rank": 10**12, "alpha": 1, "targets": None}, AT_ODDS),
        ("private_layers", {"intent": 3, "slots": 3}, r"lacks these weights.*private\.intent"),
        ("tasks.intent.max_len", 10**12, "200 positions"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_other_parts_sizes_are_held_to_the_weights(whole, tmp_path, key, value, cause):
    with pytest.raises(mh.CheckpointError, match=cause):
        mh.load(changed(whole, tmp_path, key, value))


def test_a_saved_pattern_cannot_backtrack_without_end(nlu, tmp_path, monkeypatch):
    monkeypatch.setattr(patterns, "_SECONDS", 0.05)
    op = {"type": "replace", "pattern": "(a|aa)+$"}
    model = mh.load(changed(nlu, tmp_path, "tasks.intent.reader.options.ops", [op]))
    with pytest.raises(mh.DataError, match="backtracks too much"):
        model.predict("a" * 80 + "!")
