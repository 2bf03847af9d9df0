"""What pip would install, and what importing the package asks of the platform."""

import json
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

from tests.conftest import ROOT

pytestmark = pytest.mark.slow

# Imports every module as on Windows. Libraries may still have what Windows lacks, since they have their own guards.
WITHOUT_UNIX = """
import builtins, importlib, os, pkgutil, signal
import filelock, numba, paddle, uvicorn

real_import = builtins.__import__

def guarded_import(name, scope=None, *arguments, **options):
    if name in {"fcntl", "grp", "pty", "pwd", "resource", "termios", "tty"}:
        if (scope or {}).get("__name__", "").startswith("multihead"):
            raise ModuleNotFoundError(name)
    return real_import(name, scope, *arguments, **options)

builtins.__import__ = guarded_import
del os.sched_getaffinity, os.killpg, os.getuid, os.fork, signal.SIGKILL, signal.SIGHUP

import multihead
for module in pkgutil.walk_packages(multihead.__path__, "multihead."):
    if not module.name.endswith("__main__"):
        print(importlib.import_module(module.name).__name__)
"""


@pytest.mark.parametrize("build", ["paddlepaddle", "paddlepaddle-gpu"])
def test_the_package_asks_for_the_build_of_paddle_that_the_environment_has(build, tmp_path):
    """The build runs as pip runs it: in the environment's Python, with the environment's packages hidden."""
    venv.create(tmp_path)
    packages = Path(sysconfig.get_path("platlib", vars={"platbase": tmp_path}))
    (record := packages / f"{build.replace('-', '_')}-3.3.1.dist-info").mkdir()
    (record / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {build}\nVersion: 3.3.1\n")
    pip = [sys.executable, "-m", "pip", "--python", tmp_path / "bin" / "python"]
    asked = [*pip, "install", "--quiet", "--dry-run", "--no-deps", "--report", "-", f"{ROOT}[onnx]"]
    [package] = json.loads(subprocess.run(asked, stdout=subprocess.PIPE, check=True).stdout)["install"]
    builds = [needed for needed in package["metadata"]["requires_dist"] if needed.startswith("paddlepaddle")]
    assert builds == [f"{build}<3.4,>=3.3.1"]


def test_no_import_needs_what_only_unix_has():
    done = subprocess.run([sys.executable, "-c", WITHOUT_UNIX], capture_output=True, text=True, cwd=ROOT)
    assert done.returncode == 0, done.stderr
    assert {"multihead.training.benchmark", "multihead.distributed.launcher"} <= set(done.stdout.split())
