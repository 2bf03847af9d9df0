import warnings

import pytest

from tests.distributed.mix import write_mix
from tests.distributed.parts import train_here


@pytest.fixture(scope="session")
def mix(micro, tmp_path_factory):
    """A config of all eight kinds of task, which one process has trained into `run` beside it."""
    config = write_mix(tmp_path_factory.mktemp("mix"), micro)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        train_here(config, config.parent / "run")
    return config
