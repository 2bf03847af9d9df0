import pytest

import multihead as mh
from tests.inference.models import every_task, two_tasks, write_random


@pytest.fixture(scope="session")
def nlu(tmp_path_factory):
    """The folder of a model with an intent and slots."""
    return write_random(tmp_path_factory.mktemp("nlu") / "model", two_tasks())


@pytest.fixture(scope="session")
def whole(tmp_path_factory):
    """The folder of a model with every kind of task."""
    return write_random(tmp_path_factory.mktemp("whole") / "model", every_task(), auxiliary=["lm"])


@pytest.fixture(scope="session")
def exported(whole):
    pytest.importorskip("paddle2onnx", reason="Writing an export needs Python 3.11 or 3.12.")
    return mh.export(whole, whole.with_name("onnx")).path
