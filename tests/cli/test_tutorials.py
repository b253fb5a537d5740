"""Runs the commands and the Python of the pages on extending Kiln, on a copy away from the checkout."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
PAGES = ["plugins", "source-plugins", "linking"]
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
    assert len(steps) >= 3
    install(kiln, kiln.folder / "home")
    Path("work").mkdir()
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
