"""A program for the first release may have given a part of its own a name that is now built in."""

import json

import pytest

import multihead as mh
from multihead.core.registry import HEADS, READERS
from tests.inference.models import LABELLED, NESTED, write_random


@pytest.fixture
def register(monkeypatch):
    def both():
        for registry in (READERS, HEADS):
            monkeypatch.setattr(registry, "_added", dict(registry._added))
        reader = mh.register_reader("spans")(type("OwnReader", (mh.readers.ClassifyReader,), {}))
        return reader, mh.register_head("spans")(type("OwnHead", (mh.heads.Classify,), {}))

    return both


@pytest.mark.parametrize("version", [2, 3])
def test_such_a_part_keeps_its_name_and_its_model_is_never_opened_with_the_built_in_one(
    register, monkeypatch, tmp_path, version
):
    reader, head = register()
    folder = write_random(tmp_path / "model", {"own": (reader(LABELLED), head())})
    if version == 2:
        text = json.dumps(json.loads((folder / "model.json").read_text()) | {"format_version": 2})
        (folder / "model.json").write_text(text.replace('"own": true, ', ""))
    assert "label" in mh.load(folder).predict("a")["own"]
    monkeypatch.undo()
    with pytest.raises(mh.CheckpointError, match="The reader 'spans' is one of your own"):
        mh.load(folder)


def test_the_built_in_part_is_never_opened_as_the_users(register, tmp_path):
    def saved(name):
        return write_random(tmp_path / name, {"nested": (mh.readers.SpansReader(NESTED), mh.heads.Spans())})

    before = saved("before")
    register()
    with pytest.raises(mh.CheckpointError, match="a plugin has taken its name"):
        mh.load(before)
    assert "spans" in mh.load(saved("after")).predict("a")["nested"]


def test_a_name_that_the_first_release_had_cannot_be_taken():
    with pytest.raises(mh.ConfigError, match="is taken"):
        mh.register_head("classify")(type("OwnHead", (mh.heads.Classify,), {}))
