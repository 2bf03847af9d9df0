import warnings

import pytest

from tests.distributed.parts import train_here
from tests.inference.models import every_task, write_random
from tests.teaching.parts import write_taught


@pytest.fixture(scope="session")
def stranger(tmp_path_factory):
    """A random model with every kind of task, whose tokenizer makes a piece of each letter."""
    return write_random(tmp_path_factory.mktemp("stranger") / "model", every_task())


@pytest.fixture(scope="session")
def taught(micro, tmp_path_factory):
    """A config of three tasks with teachers, which has been trained into `run` beside it."""
    config = write_taught(tmp_path_factory.mktemp("taught"), micro, checkpoint={"every": 6})
    with warnings.catch_warnings(action="ignore"):
        train_here(config, config.parent / "run")
    return config
