import os
import subprocess
import sys

import pytest
from filelock import FileLock

from tests.server.processes import ENVIRONMENT, Server

KEY = "open-sesame"
LIMITS = {"body-bytes": 100_000, "inputs": 40, "characters": 18_000, "top-k": 5, "response-bytes": 500_000, "queue": 6}


@pytest.fixture(scope="session")
def trained(tiny, tmp_path_factory):
    """A folder with `run` and `expected.json`. It is made in another process, which keeps the plugin out of this."""
    base = tmp_path_factory.getbasetemp()
    folder = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "every_kind"
    with FileLock(folder.with_suffix(".lock")):
        if not (folder / "expected.json").exists():
            subprocess.run([sys.executable, "-m", "tests.server.every_kind", tiny, folder], env=ENVIRONMENT, check=True)
    return folder


@pytest.fixture(scope="session")
def server(trained, tmp_path_factory):
    flags = [f"--max-{name}={value}" for name, value in LIMITS.items()]
    with Server(trained / "run", tmp_path_factory.mktemp("server"), *flags, "--batch-size=8") as running:
        yield running


@pytest.fixture(scope="session")
def guarded(trained, tmp_path_factory):
    """One with an API key, and with little patience."""
    flags = f"--api-key={KEY}", "--model-version=v7", "--max-stall-seconds=6", "--max-stalled=8"
    with Server(trained / "run", tmp_path_factory.mktemp("guarded"), *flags) as running:
        yield running
