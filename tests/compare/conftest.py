from types import SimpleNamespace

import pytest

import multihead as mh
from tests.micro import write_config


@pytest.fixture(scope="session")
def compared(micro, tmp_path_factory):
    """The three micro tasks, compared over the seeds 5 and 6. Tests copy it before they change anything."""
    folder = tmp_path_factory.mktemp("compared")
    config = write_config(folder, micro, seed=5, progress=False)
    return SimpleNamespace(
        folder=folder, config=config, output=folder / "run-compare", found=mh.compare(config, seeds=2)
    )
