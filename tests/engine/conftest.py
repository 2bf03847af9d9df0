import pytest


@pytest.fixture(scope="session")
def reference():
    from multihead.engine.backend import Backend

    return Backend()


@pytest.fixture(scope="session")
def fused():
    from multihead.engine.fused.backend import FusedBackend

    return FusedBackend(threads=1, kernel_matmul=True)


@pytest.fixture(params=["reference", "fused"])
def backend(request):
    return request.getfixturevalue(request.param)
