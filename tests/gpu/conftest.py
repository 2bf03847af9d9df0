"""These tests run on the machine's cards if Paddle has any, and else on simulated ones.

Paddle looks for its devices as it is imported, so they need a command of their own: `pytest tests/gpu`.
"""

import os
import sys
import warnings

import pytest

from tests.gpu import simulated


def _prepare():
    """Why the tests cannot run, if they cannot. Processes that are started later inherit the choice."""
    if "paddle" in sys.modules:
        return "Run them by themselves, with `pytest tests/gpu`."
    if simulated.paddle_has_cards():
        return None
    if not simulated.has_compiler():
        return "Paddle sees no card, and the simulated ones need g++ on Linux."
    os.environ.update(simulated.environment())
    return None


_WHY_NOT = _prepare()
# On Ampere and later, a library may otherwise keep only 10 bits in float32 products.
os.environ["NVIDIA_TF32_OVERRIDE"] = "0"


def pytest_runtest_setup(item):
    if _WHY_NOT:
        pytest.skip(_WHY_NOT)
    if item.get_closest_marker("simulated") and not simulated.is_in_use():
        pytest.skip("It changes or watches the simulated cards.")


@pytest.fixture(params=["bf16", "fp16"])
def half(request):
    from multihead.engine import devices

    if not devices.computes_in({"bf16": "bfloat16", "fp16": "float16"}[request.param]):
        pytest.skip(f"This card lacks {request.param}.")
    return request.param


@pytest.fixture(scope="module")
def mix(micro, tmp_path_factory):
    """A config of every kind of task, which has been trained in fp32 into `card` beside it."""
    from tests.distributed.parts import train_here
    from tests.gpu.parts import write_every_kind

    config = write_every_kind(tmp_path_factory.mktemp("mix"), micro)
    with warnings.catch_warnings(action="ignore"):
        train_here(config, config.parent / "card")
    return config
