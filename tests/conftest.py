import os
import tempfile
from pathlib import Path

import pytest

# The suite runs in two processes, on models so small that more threads only get in the way.
os.environ.setdefault("OMP_NUM_THREADS", "1")
# No test, nor any process that one starts, may touch the user's own cache.
_CACHE = tempfile.TemporaryDirectory(prefix="multihead-cache-")
os.environ["MULTIHEAD_CACHE"] = _CACHE.name
os.environ.pop("MULTIHEAD_CACHE_MB", None)
# Some tests open a graph in onnxruntime themselves.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

ROOT = Path(__file__).parents[1]


@pytest.fixture(scope="session")
def data():
    """The folder of public data sets."""
    folder = Path(os.environ.get("MULTIHEAD_DATA", ROOT.parent / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip(f"There are no public data sets in {folder}. Set MULTIHEAD_DATA to their folder.")
    return folder


@pytest.fixture(scope="session")
def tiny():
    """The hub name of a two-layer BERT."""
    return "google/bert_uncased_L-2_H-128_A-2"


@pytest.fixture(scope="session")
def micro(tmp_path_factory):
    """The folder of a random BERT that knows only the words of `tests.micro`."""
    from tests.micro import write_backbone

    return write_backbone(tmp_path_factory.mktemp("micro"))
