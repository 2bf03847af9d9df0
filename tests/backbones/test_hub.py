"""Loading by name, from a stand-in for the hub on a loopback port, into an empty cache."""

import hashlib
import json
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
from huggingface_hub import constants, hf_hub_download

from multihead import backbones
from multihead.backbones.checkpoints import sources
from multihead.core.errors import CheckpointError, MultiheadWarning
from tests.backbones.folders import bert_weights, last_states, mentions, write_bert

NAME = "acme/bert"


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub, parts = self.server, self.path.partition("?")[0].removeprefix("/api/models").split("/")[1:]
        hub.requests.append((self.command, self.path))
        revision = parts[3] if len(parts) > 3 else "main"
        commit = hub.branches.get(revision, revision)
        if "/".join(parts[:2]) != NAME:
            self.answer(401, {"X-Error-Code": "RepoNotFound"})
        elif commit not in hub.commits:
            self.answer(404, {"X-Error-Code": "RevisionNotFound"})
        elif self.path.startswith("/api/"):
            files = [{"rfilename": file.name} for file in hub.commits[commit].iterdir()]
            self.answer(200, {}, json.dumps({"id": NAME, "sha": commit, "siblings": files}).encode())
        elif hub.gated:
            self.answer(403, {"X-Error-Code": "GatedRepo"})
        else:
            data = (hub.commits[commit] / parts[4]).read_bytes()
            self.answer(200, {"X-Repo-Commit": commit, "ETag": hashlib.sha1(data).hexdigest()}, data)

    do_HEAD = do_GET

    def answer(self, status, headers, body=b""):
        self.send_response(status)
        for key, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(key, str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def aim(monkeypatch, tmp_path):
    """Points the hub's client at a loopback port."""
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)

    def at(port):
        endpoint = f"http://127.0.0.1:{port}"
        monkeypatch.setattr(constants, "ENDPOINT", endpoint)
        monkeypatch.setattr(
            constants, "HUGGINGFACE_CO_URL_TEMPLATE", endpoint + "/{repo_id}/resolve/{revision}/{filename}"
        )

    return at


@pytest.fixture
def unheard():
    """A socket of our own that refuses connections, or after `listen` takes them and never answers."""
    with socket.socket() as own:
        own.bind(("127.0.0.1", 0))
        yield own


@pytest.fixture
def hub(aim, tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.folder = write_bert(tmp_path / "main")
        server.commits = {"a" * 40: server.folder, "b" * 40: write_bert(tmp_path / "v1", bert_weights(1))}
        server.branches, server.requests, server.gated = {"main": "a" * 40, "v1": "b" * 40}, [], False
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        aim(server.server_port)
        yield server
        server.shutdown()


def downloads(hub):
    return {path.rpartition("/")[2] for method, path in hub.requests if method == "GET" and "/resolve/" in path}


def test_only_the_files_that_are_needed_are_fetched(hub):
    for spare in ("pytorch_model.bin", "tf_model.h5", "README.md", "model_state.pdparams"):
        (hub.folder / spare).write_text("spare")
    backbone = backbones.load(NAME)
    assert downloads(hub) == {"config.json", "vocab.txt", "model.safetensors"}
    assert backbone.origin["name"] == NAME
    np.testing.assert_array_equal(last_states(backbone), last_states(backbones.load(hub.folder)))


def test_a_cached_model_loads_in_silence_with_no_request(hub, capfd, caplog, recwarn):
    backbones.load(NAME)
    for record in (hub.requests, caplog, recwarn):
        record.clear()
    capfd.readouterr()
    backbones.load(NAME)
    assert (hub.requests, caplog.records, recwarn.list, *capfd.readouterr()) == ([], [], [], "", "")


def test_a_revision_gives_its_own_weights(hub):
    for revision, commit in [(None, "a" * 40), ("v1", "b" * 40), ("b" * 40, "b" * 40)]:
        expected = last_states(backbones.load(hub.commits[commit]))
        np.testing.assert_array_equal(last_states(backbones.load(NAME, revision=revision)), expected)
    with pytest.raises(CheckpointError, match="no revision 'v9'"):
        backbones.load(NAME, revision="v9")


def test_a_partly_cached_model_is_completed_from_the_same_commit(hub):
    (hub.folder / "tokenizer_config.json").write_text('{"do_lower_case": false}')
    for file in ("config.json", "vocab.txt"):
        hf_hub_download(NAME, file)
    hub.branches["main"] = "b" * 40
    backbone = backbones.load(NAME)
    assert backbone.tokenizer.pieces(["A"])[0].ids.tolist() == [backbone.tokenizer.unk_id]
    np.testing.assert_array_equal(last_states(backbone), last_states(backbones.load(hub.folder)))


def test_what_another_program_cached_serves_without_a_network(hub, aim, unheard):
    for file in ("config.json", "vocab.txt", "model.safetensors"):
        hf_hub_download(NAME, file)
    aim(unheard.getsockname()[1])
    with pytest.warns(MultiheadWarning, match="only its cached files"):
        assert backbones.load(NAME).info.depth == 2


@pytest.mark.parametrize("change", [{"model_type": "gpt2"}, {"is_decoder": True}])
def test_what_is_not_supported_is_refused_before_its_weights_are_fetched(hub, change):
    write_bert(hub.folder, **change)
    with pytest.raises(CheckpointError, match="supported"):
        backbones.load(NAME)
    assert "model.safetensors" not in downloads(hub)


def test_pytorchs_file_is_fetched_where_there_is_no_other(hub):
    (hub.folder / "model.safetensors").rename(hub.folder / "pytorch_model.bin")
    with pytest.raises(CheckpointError, match="not a state dict that PyTorch saved"):
        backbones.load(NAME)
    assert "pytorch_model.bin" in downloads(hub)


@pytest.mark.parametrize("name", ["acme/brt", "acme/two--dashes"])
def test_an_unknown_name_is_explained(hub, name):
    with pytest.raises(CheckpointError, match=mentions(name, "neither a folder nor a model", "spelling")):
        backbones.load(name)


def test_a_gated_model_says_how_to_get_in(hub):
    hub.gated = True
    with pytest.raises(CheckpointError, match=mentions("gated", "HF_TOKEN")):
        backbones.load(NAME)


def test_a_damaged_file_in_the_cache_is_mended_as_the_message_says(hub, tmp_path):
    backbones.load(NAME)
    blob = next((tmp_path / "cache").rglob("model.safetensors")).resolve()
    blob.write_bytes(b"damaged")
    with pytest.raises(CheckpointError, match=mentions("Delete", blob)):
        backbones.load(NAME)
    blob.unlink()
    assert backbones.load(NAME).info.depth == 2


@pytest.mark.parametrize("state", ["refuses", "silent", "offline"])
def test_no_network_is_explained(aim, unheard, monkeypatch, state):
    aim(unheard.getsockname()[1])
    monkeypatch.setattr(sources, "_PATIENCE_SECONDS", 0.2)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", state == "offline")
    if state == "silent":
        unheard.listen()
    with pytest.raises(CheckpointError, match=mentions(NAME, "cannot be reached", "folder")):
        backbones.load(NAME)
