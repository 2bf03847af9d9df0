"""The code in the README and the docs runs, on a part of the demo's data and with the tiny backbone."""

import json
import os
import re
import shlex
import subprocess
import sys
import types
from contextlib import contextmanager

import pytest
import yaml

from docs import make_api
from multihead.config.file import ConfigFile
from tests.conftest import ROOT
from tests.micro import command, fitted_trainer, run_command

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def blocks(page, language, backbone=""):
    text = page.read_text("utf-8").replace("sentence-transformers/all-MiniLM-L6-v2", backbone)
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.DOTALL | re.MULTILINE)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    for file in (ROOT / "multihead" / "demo").glob("*.*.*"):
        lines = file.read_text("utf-8").splitlines(keepends=True)
        (tmp_path / file.name).write_text("".join(lines[:: 1 + len(lines) // 80]), "utf-8")
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::multihead.MultiheadWarning")
@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.stem)
def test_a_pages_python_runs(page, folder, tiny, monkeypatch):
    module = types.ModuleType("ordinal" if page.stem == "plugins" else f"page_{page.stem}")
    monkeypatch.setitem(sys.modules, module.__name__, module)
    for block in blocks(page, "python", tiny):
        exec(compile(block, str(page), "exec"), vars(module))


@pytest.mark.parametrize("page", [ROOT / "README.md", ROOT / "docs" / "config.md"], ids=lambda page: page.stem)
def test_a_pages_config_makes_a_plan(page, folder, tiny):
    (folder / "config.yaml").write_text(blocks(page, "yaml", tiny)[0])
    assert ["intent", "slots"] in fitted_trainer(ConfigFile(folder / "config.yaml")).plan.groups


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_a_pages_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        file = page.parent / target if target else page
        assert file.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", file.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in headings], target


def test_every_public_class_function_and_method_has_a_docstring():
    assert make_api.undocumented() == []


def test_the_api_reference_is_what_the_docstrings_say():
    assert make_api.PAGE.read_text("utf-8").splitlines() == make_api.page().splitlines(), "Run `make docs`."


@pytest.mark.slow
def test_the_plugin_trains_and_predicts_and_is_imported_only_when_named(folder, tiny):
    page = ROOT / "docs" / "plugins.md"
    (folder / "ordinal.py").write_text(blocks(page, "python")[0] + "\nopen('imported', 'w').close()\n")
    (folder / "ordinal.yaml").write_text(blocks(page, "yaml", tiny)[0])
    for line in blocks(page, "sh")[0].splitlines():
        done = run_command(*shlex.split(line)[1:])
        assert done.returncode == 0, done.stderr
    labels = [json.loads(line)["stars"]["label"] for line in done.stdout.splitlines()]
    assert len(labels) == 48 and set(labels) <= {"negative", "mixed", "positive"}

    (folder / "imported").unlink()
    refused = run_command("evaluate", "runs/ordinal")
    assert refused.returncode == 2 and "needs these plugins: ordinal" in refused.stderr
    assert not (folder / "imported").exists()


def shell(line):
    """Runs a line as a reader would type it, with `multihead` standing for this interpreter's."""
    script = f'set -o pipefail; multihead() {{ {shlex.join(command())} "$@"; }}; {line}'
    done = subprocess.run(["bash", "-c", script], capture_output=True, text=True, env=os.environ | {"no_proxy": "*"})
    assert done.returncode == 0, f"{line}\n{done.stderr}"
    return done.stdout


@contextmanager
def serving(line):
    """Runs a `multihead serve` line on a free port, and gives its address."""
    arguments = shlex.split(line.replace("--port 8000", "--port 0"))[1:]
    with subprocess.Popen(command(*arguments), stderr=subprocess.PIPE, text=True) as server:
        try:
            banner = next((said for said in server.stderr if said.startswith("Serving")), "")
            assert banner.startswith("Serving intent, details at http://127.0.0.1:")
            yield banner.split()[-1]
        finally:
            server.kill()


def json_keys(output):
    return [re.findall(r'"(\w+)":', line) for line in output.splitlines() if line.startswith("{")]


@pytest.mark.slow
def test_the_tutorial_runs_from_the_csv_file_to_a_request_and_prints_the_keys_that_it_shows(
    tmp_path, monkeypatch, tiny
):
    page = ROOT / "docs" / "tutorial.md"
    for file in (ROOT / "demo" / "tutorial").glob("*.csv"):
        (tmp_path / file.name).write_text("".join(file.read_text("utf-8").splitlines(keepends=True)[:60]), "utf-8")
    monkeypatch.chdir(tmp_path)
    session = re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", "".join(blocks(page, "console")), re.MULTILINE)
    *steps, (serve, _), (request, response) = session

    for line, shown in steps:
        assert json_keys(shell(line)) == json_keys(shown), line
        if line.startswith("multihead init"):
            config = tmp_path / "assistant.yaml"
            drafted, printed = yaml.safe_load(config.read_text("utf-8")), yaml.safe_load(blocks(page, "yaml")[0])
            assert drafted["tasks"] == {name: task | {"dev_fraction": 0.2} for name, task in printed["tasks"].items()}
            config.write_text(yaml.safe_dump(drafted | {"backbone": tiny, "num_epochs": 3}, sort_keys=False))
    with serving(serve) as address:
        assert json_keys(shell(request.replace("http://127.0.0.1:8000", address))) == json_keys(response)
