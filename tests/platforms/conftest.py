import pytest

from systems import Linux, Windows


@pytest.fixture(params=[Linux, Windows], ids=lambda kind: kind.name)
def system(request, tmp_path):
    return request.param(tmp_path)


@pytest.fixture(params=[Linux], ids=["linux"])
def linux(request, tmp_path):
    return request.param(tmp_path)


@pytest.fixture(params=[Windows], ids=["windows"])
def windows(request, tmp_path):
    return request.param(tmp_path)
