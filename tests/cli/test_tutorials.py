"""Runs the commands and the Python of the pages on extending Kiln, on a copy away from the checkout."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
PAGES = ["plugins", "source-plugins", "existing-source", "linking"]
NEEDS_GPU = "# With a GPU"
COMMANDS = """
python() { "$PYTHON" "$@"; }
pip() { command pip "$@" --target "$PYTHONPATH"; }
"""


def install(kiln, home):
    """As the wheel would, with the examples beside it."""
    native = home / "site-packages/kiln/native"
    shutil.copytree(ROOT / "hosts/python/kiln", native.parent)
    shutil.copytree(kiln.program.parent, native, ignore=shutil.ignore_patterns("tests", "examples"))
    shutil.copytree(ROOT / "examples", home / "examples")
    kiln.environment.update(
        KILN=str(home),
        PATH=f"{native}:{os.environ['PATH']}",
        PYTHONPATH=str(home / "site-packages"),
        PYTHON=sys.executable,
    )


def follow(kiln, page, has_gpu):
    blocks = re.findall(r"^```(sh|python)\n(.*?)^```", (ROOT / f"docs/{page}.md").read_text(), re.M | re.S)
    steps = [
        code if language == "sh" else f"python - <<'END'\n{code}END\n"
        for language, code in blocks
        if has_gpu or not code.startswith(NEEDS_GPU)
    ]
    assert steps
    install(kiln, kiln.folder / "home")
    Path("work").mkdir()
    for code in blocks_of(page, "cpp|ini"):
        if name := re.match(r"(?://|;) (\S+)\n", code):
            Path("work", name[1]).write_text(code)
    script = COMMANDS + "".join(steps)
    done = subprocess.run(
        ["sh", "-exc", script],
        cwd="work",
        env=kiln.environment,
        text=True,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    )
    print(done.stdout)
    assert done.returncode == 0 and "kiln: warning" not in done.stdout


@pytest.mark.parametrize("page", PAGES)
def test_the_steps_that_need_no_gpu(kiln, posix, nvjitlink, page):
    follow(kiln, page, has_gpu=False)


@pytest.mark.parametrize("page", PAGES)
def test_every_step(kiln, posix, gpu, nvjitlink, page):
    follow(kiln, page, has_gpu=True)


def blocks_of(page, languages):
    return re.findall(rf"^```(?:{languages})\n(.*?)^```", (ROOT / f"docs/{page}.md").read_text(), re.M | re.S)


def test_the_raw_launch(kiln, posix, gpu):
    install(kiln, kiln.folder / "home")
    subprocess.run(
        [sys.executable, "-c", *blocks_of("raw-launch", "python")], env=kiln.environment, check=True
    )


@pytest.fixture
def host_with_a_stream(cc, posix):
    """The hosting page's program, built with NVIDIA's runtime as the wheel or a Toolkit has it."""
    roots = [ROOT / "build/deps/cuda-headers/nvidia/cu13", Path("/usr/local/cuda")]
    runtime = next((file for root in roots for file in root.glob("lib*/libcudart.so.*")), None)
    if runtime is None:
        pytest.skip("no CUDA runtime")
    Path("host.c").write_text(blocks_of("hosting", "c")[-1])
    folders = [
        f"-I{ROOT}/core/include",
        "-isystem",
        runtime.parents[1] / "include",
        f"-Wl,-rpath,{runtime.parent}",
    ]
    cc("-std=c11", "-Wall", "-Werror", *folders, "host.c", runtime, "-ldl", "-o", "host")
    return Path("host").resolve()


def test_the_host_with_its_own_stream(kiln, machine, host_with_a_stream):
    kiln.program = host_with_a_stream
    if machine["devices"]:
        assert kiln(machine["core"]).stdout == "10 30\n"
    else:
        kiln(machine["core"], status=2)
