"""`multihead-runtime`, installed by pip into an environment of its own."""

import json
import os
import re
import shutil
import subprocess
import sys
import tomllib
import urllib.request
import venv

import pytest

import multihead as mh
from tests.conftest import ROOT
from tests.inference.models import LABELLED, near
from tests.micro import write_rows

pytestmark = pytest.mark.slow


def test_both_packages_have_one_version_and_agree_on_their_dependencies():
    runtime, main = (tomllib.loads((folder / "pyproject.toml").read_text()) for folder in (ROOT / "runtime", ROOT))
    declared = (ROOT / "setup.py").read_text() + (ROOT / "pyproject.toml").read_text()
    assert runtime["project"]["version"] == main["project"]["version"]
    assert [needed for needed in runtime["project"]["dependencies"] if f'"{needed}"' not in declared] == []


def test_it_predicts_evaluates_and_serves_an_export_in_under_300_mb(whole, exported, tmp_path):
    for part in ("runtime", "multihead", "readers", "backbones", "heads"):
        shutil.copytree(ROOT / part, tmp_path / "clone" / part, symlinks=True)
    venv.create(home := tmp_path / "venv", symlinks=True)
    pip = [sys.executable, "-m", "pip", "--python", home / "bin" / "python"]
    subprocess.run([*pip, "install", "-q", "--no-compile", tmp_path / "clone" / "runtime"], check=True)
    assert sum(file.lstat().st_size for file in home.rglob("*")) < 300e6
    program, rows = home / "bin" / "multihead", write_rows(tmp_path / "rows.jsonl", LABELLED)
    options = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": ""}, "text": True}

    def run(*arguments):
        return subprocess.run([program, *arguments], capture_output=True, **options)

    model, answers = mh.load(exported), run("predict", exported, rows).stdout.splitlines()
    assert list(map(json.loads, answers)) == near(model.predict(LABELLED))
    scores = run("evaluate", exported, f"intent={rows}", "--json").stdout
    assert json.loads(scores) == near(model.evaluate({"intent": rows}))
    refused = run("predict", whole, rows)
    assert refused.returncode == 2 and "multihead-runtime runs only ONNX exports" in refused.stderr
    with subprocess.Popen([program, "serve", exported, "--port", "0"], stderr=subprocess.PIPE, **options) as server:
        try:
            address = re.search(r"http://\S+", server.stderr.readline())[0]
            ask = urllib.request.build_opener(urllib.request.ProxyHandler({})).open
            assert json.load(ask(f"{address}/predict", b'{"inputs": ["a"]}'))["predictions"] == near(
                model.predict(["a"])
            )
            assert b"<title>multihead" in ask(address).read()
        finally:
            server.kill()
