"""Fixtures for every Python test. The packages come from this checkout, and need no installing."""

import os
import shutil
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
HOSTS = ROOT / "hosts" / "python"
PACKAGES = [str(project.parent) for project in sorted(HOSTS.glob("*/pyproject.toml"))] + [str(HOSTS)]

sys.path[:0] = PACKAGES
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [*PACKAGES, os.environ.get("PYTHONPATH")]))
os.environ.setdefault("KILN_CACHE", str(ROOT / "build" / "caches" / "kernels"))
os.environ.setdefault("TORCHINDUCTOR_CACHE_DIR", str(ROOT / "build" / "caches" / "inductor"))
os.environ.setdefault("TORCH_EXTENSIONS_DIR", str(ROOT / "build" / "caches" / "extensions"))
os.environ.setdefault("OMP_NUM_THREADS", "1")


def open_runtime(settings=None):
    """The developer's own configuration must not change a result, nor a fallback pass for a kernel."""
    import kiln

    own = {"cache": os.environ["KILN_CACHE"], "fallback": "error", **(settings or {}).get("kiln", {})}
    kiln.open(settings={**(settings or {}), "kiln": own}, isolated=True)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("no GPU")


@pytest.fixture(scope="session", autouse=True)
def runtime():
    open_runtime()


@pytest.fixture(autouse=True)
def seed():
    if "torch" in sys.modules:
        sys.modules["torch"].manual_seed(0)


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    """Runs a test on "cpu", and on "cuda" or skipped. A test for the GPU alone has @pytest.mark.gpu."""
    return request.param


@pytest.fixture(params=["cpu", "formula", pytest.param("cuda", marks=pytest.mark.gpu)])
def way(request):
    """A provider, or the formula, which CPU tensors take where fallbacks are allowed."""
    if request.param == "formula":
        request.getfixturevalue("fallbacks")
    return request.param


@pytest.fixture
def place(way):
    """The device of that way."""
    return "cuda" if way == "cuda" else "cpu"


class Providers:
    def __init__(self, rows):
        self.rows = rows

    def of(self, op):
        """The names of the providers that have run `op` in this test."""
        return {row["provider"] for row in self.rows if row.get("op") == op and row.get("chosen")}

    def kernels(self):
        return [row for row in self.rows if row.get("kernel")]


@pytest.fixture
def providers():
    """assert providers.of("conv1d.forward") == {f"conv1d.{device}"}"""
    import kiln

    with kiln.trace() as rows:
        yield Providers(rows)


@pytest.fixture
def reopen():
    """reopen(settings) gives the test a runtime of its own."""
    yield open_runtime
    open_runtime()


@pytest.fixture
def fallbacks():
    """Lets plain PyTorch stand in for a kernel, as it does for users."""
    import kiln

    kiln.configure("kiln", "fallback", "allow")
    yield
    kiln.configure("kiln", "fallback", "error")


@pytest.fixture
def cold_cache(reopen, tmp_path):
    """No kernel is compiled yet, in memory or on disk."""
    reopen({"kiln": {"cache": tmp_path / "cache"}})


@pytest.fixture
def old_torch(reopen, monkeypatch):
    """Reads tensors and streams as under PyTorch before 2.10, which has no exchange API."""
    from kiln._pytorch import PYTORCH

    monkeypatch.setattr(PYTORCH, "exchange", None)
    reopen()


@pytest.fixture(params=["exchange", "attributes"])
def either_way_of_reading(request):
    if request.param == "attributes":
        request.getfixturevalue("old_torch")


@pytest.fixture
def binding_plugin(reopen, tmp_path):
    """Loads tests/fixtures/binding.c, whose ops take every kind of parameter."""
    from kiln import _paths

    for library in (_paths.native_folder() / "tests" / "fixtures").glob("binding.*"):
        shutil.copy(library, tmp_path)
    reopen({"plugins": {"path": [tmp_path]}})
