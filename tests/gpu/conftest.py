import pytest

from multihead.engine import devices


@pytest.fixture(autouse=True, scope="module")
def gpu():
    if not devices.gpu_count():
        pytest.skip("Paddle sees no GPU.")
    devices.select([0])
