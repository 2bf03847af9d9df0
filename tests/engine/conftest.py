import pytest


@pytest.fixture(scope="session")
def reference():
    from multihead.engine.reference import ReferencePath

    return ReferencePath()


@pytest.fixture(scope="session")
def fused():
    from multihead.engine.fused.path import FusedPath

    return FusedPath(threads=1, own_products=True)


@pytest.fixture(params=["reference", "fused"])
def path(request):
    return request.getfixturevalue(request.param)
