"""`push` and `mh.load("org/name")`, with the hub's real client and a stand-in for the hub on a loopback port."""

import base64
import hashlib
import json
import threading
from http.server import ThreadingHTTPServer

import pytest
from huggingface_hub import ModelCard, constants
from typer.testing import CliRunner

import multihead as mh
from multihead.cli.app import app
from tests.backbones.test_hub import NAME, Handler, aim  # noqa: F401
from tests.distributed.parts import train_here
from tests.micro import requests, write_config

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::multihead.MultiheadWarning")]

TEXTS = [row["text"] for row in requests(5, 3)]


class Writable(Handler):
    def do_GET(self):
        try:
            super().do_GET()
        except FileNotFoundError:
            self.answer(403, {})

    do_HEAD = do_GET

    def do_POST(self):
        hub, body = self.server, self.rfile.read(int(self.headers["Content-Length"]))
        if self.headers["Authorization"] != "Bearer hf_writer":
            self.reply(401, {"error": "Invalid token"})
        elif self.path.endswith("/create"):
            hub.created.append(json.loads(body))
            self.reply(200, {"url": f"{constants.ENDPOINT}/{NAME}"})
        elif "/preupload/" in self.path:
            files = json.loads(body)["files"]
            self.reply(200, {"files": [file | {"uploadMode": "regular", "shouldIgnore": False} for file in files]})
        elif "/commit/" in self.path:
            self.commit(hashlib.sha1(body).hexdigest(), list(map(json.loads, body.splitlines())))
        else:
            self.reply(200, {})

    def commit(self, name, lines):
        hub = self.server
        files = {file.name: file.read_bytes() for file in hub.commits[hub.branches["main"]].iterdir()}
        for line in lines:
            if line["key"] == "file":
                files[line["value"]["path"]] = base64.b64decode(line["value"]["content"])
            elif line["key"] == "deletedFile":
                del files[line["value"]["path"]]
        hub.branches["main"], hub.commits[name] = name, hub.root / name
        hub.commits[name].mkdir()
        for file, content in files.items():
            (hub.commits[name] / file).write_bytes(content)
        self.reply(200, {"commitOid": name, "commitUrl": f"{constants.ENDPOINT}/{NAME}/commit/{name}"})

    def reply(self, status, content):
        self.answer(status, {}, body := json.dumps(content).encode())
        self.wfile.write(body)


@pytest.fixture
def hub(aim, tmp_path, monkeypatch):  # noqa: F811
    with ThreadingHTTPServer(("127.0.0.1", 0), Writable) as server:
        (empty := tmp_path / "empty").mkdir()
        server.root, server.commits, server.branches = tmp_path, {"0" * 40: empty}, {"main": "0" * 40}
        server.requests, server.created, server.gated = [], [], False
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        aim(server.server_port)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", False)
        monkeypatch.setenv("HF_TOKEN", "hf_writer")
        yield server
        server.shutdown()


@pytest.fixture(scope="module")
def run(micro, tmp_path_factory):
    folder = tmp_path_factory.mktemp("pushed")
    train_here(write_config(folder, micro, num_epochs=1), folder / "run")
    return folder / "run"


def push(hub, *arguments):
    """The files that the repository then has."""
    CliRunner().invoke(app, ["push", *map(str, arguments)], catch_exceptions=False)
    return {file.name: file for file in hub.commits[hub.branches["main"]].iterdir()}


def test_a_run_and_then_its_export_come_back_by_name_with_their_cards(hub, run, tmp_path, monkeypatch):
    files, first = push(hub, run, NAME), hub.branches["main"]
    assert files.keys() == {"README.md", "model.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json"}
    assert hub.created[0].get("private") or hub.created[0]["visibility"] == "private"
    card, f1 = (
        ModelCard(files["README.md"].read_text()),
        json.loads((run / "scores.json").read_text())["dev"]["slots"]["f1"],
    )
    assert (
        card.data.library_name == "multihead" and "| intent | classify | 64 tokens | book, taxi, weather |" in card.text
    )
    assert not any(str(run.parents[1]).encode() in file.read_bytes() for file in files.values())
    assert mh.load(NAME).predict(TEXTS) == mh.load(run).predict(TEXTS)
    assert mh.backbones.load(NAME).info.depth == 2

    export = mh.export(run, tmp_path / "export", tasks=["slots"]).path
    files = push(hub, export, NAME)
    assert "model.safetensors" not in files and "| intent" not in files["README.md"].read_text()
    assert all(f"| slots | f1 | {f1:.4f} |" in text for text in (card.text, files["README.md"].read_text()))
    hidden = files["model.onnx"].rename(tmp_path / "hidden")
    with pytest.warns(mh.MultiheadWarning, match="the cached one is used"):
        assert mh.load(NAME).tasks == ["intent", "slots", "mood"]
    hidden.rename(files["model.onnx"])
    assert mh.load(NAME).predict(TEXTS) == mh.load(export).predict(TEXTS)
    assert mh.load(f"{NAME}@{first}").tasks == ["intent", "slots", "mood"]
    assert mh.backbones.load(f"{NAME}@{first}").get_config()["revision"] == first
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert mh.load(NAME).tasks == ["slots"]


def test_a_wrong_token_another_librarys_model_and_a_folder_with_no_model_are_refused(hub, run, micro, monkeypatch):
    with pytest.raises(mh.CheckpointError, match="no run or ONNX export"):
        push(hub, micro, NAME)
    (hub.commits["0" * 40] / "config.json").write_text("{}")
    with pytest.raises(mh.ConfigError, match="holds a model of another library"):
        push(hub, run, NAME)
    (hub.commits["0" * 40] / "config.json").unlink()
    monkeypatch.setenv("HF_TOKEN", "hf_reader")
    with pytest.raises(mh.CheckpointError, match=r"(?s)401.*hf auth login"):
        push(hub, run, NAME)
    assert len(hub.commits) == 1
