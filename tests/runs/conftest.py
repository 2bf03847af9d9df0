import shutil

import pytest

from tests.runs.parts import train


@pytest.fixture(scope="session")
def finished(micro, tmp_path_factory):
    """A whole run, which no test may change."""
    return train(micro, tmp_path_factory.mktemp("finished") / "run", hooks=["ProfilerHook"]).output


@pytest.fixture
def run(finished, tmp_path):
    """A copy of it."""
    return shutil.copytree(finished, tmp_path / "run")
