"""Each of the manual's ways to install, in a clean environment on each system.

PyTorch starts slowly under Wine, so there only `all` is used with it, unless KILN_ALL_CASES=1 is set.
"""

import functools
import http.server
import os
import shutil
import threading
import urllib.parse
from pathlib import Path

import pytest

from environments import VERSION, WHEELS, Environment, stand_in_wheel
from systems import ROOT, run

AS_A_USER = Path(__file__).with_name("as_a_user.py")
BRINGS = {
    "mamba": {"mamba_ssm", "causal_conv1d", "kiln_selective_scan"},
    "qwen": {"causal_conv1d", "kiln_fla"},
    "apex": {"kiln_apex"},
    "build": {"kiln_build"},
}
BRINGS["all"] = set().union(*BRINGS.values())
PAGE, DOWNLOADS = (f"/owner/kiln/releases/{part}/v{VERSION}" for part in ("expanded_assets", "download"))


class ReleasePage(http.server.SimpleHTTPRequestHandler):
    """As GitHub's: a fragment of HTML, whose links are escaped, lie elsewhere and redirect."""

    def do_GET(self):
        if self.path == PAGE:
            names = (urllib.parse.quote(file.name) for file in WHEELS.iterdir())
            self.send_response(200)
            self.send_header("Content-Type", "text/html; charset=utf-8")
            self.end_headers()
            self.wfile.write("".join(f'<li><a href="{DOWNLOADS}/{name}"></a>' for name in names).encode())
        elif self.path.startswith(DOWNLOADS):
            self.send_response(302)
            self.send_header("Location", self.path.removeprefix(DOWNLOADS))
            self.end_headers()
        else:
            super().do_GET()


@pytest.fixture(scope="module")
def page():
    handler = functools.partial(ReleasePage, directory=WHEELS)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever).start()
        yield f"http://127.0.0.1:{server.server_port}{PAGE}"
        server.shutdown()


def assert_works(user, extra):
    assert user.installed() - {"git"} == {"kiln_kernels", *BRINGS[extra]}
    assert not user.doctor()["problems"]
    if user.system.name == "linux" or extra == "all" or os.environ.get("KILN_ALL_CASES") == "1":
        assert user.python(AS_A_USER, extra).strip() == "all is well"


@pytest.mark.parametrize("extra", BRINGS)
def test_one_command_serves_each_kind_of_user(system, extra, page):
    """`all` takes every wheel from a folder, and the others between them take every wheel from the page."""
    user = Environment(system).add_pytorch()
    if "kiln_build" in BRINGS[extra]:
        # What an index would supply. CUDA 12's headers for Windows serve Linux too.
        user.borrow(f"builder-{system.name}", "headers-windows")
    user.install(extra, WHEELS if extra == "all" else page)
    assert_works(user, extra)


def test_an_extra_replaces_upstreams_package_of_the_same_version(linux):
    user = Environment(linux).add_pytorch()
    user.pip("install", stand_in_wheel(linux.folder, "causal_conv1d", "1.7.0", {"causal_conv1d_cuda.so": ""}))
    user.install("qwen")
    assert not user.doctor()["problems"]
    assert "causal_conv1d==1.7.0+kiln" in user.pip("freeze", "--path", user.packages)


# ---- From a git URL ----

GIT = """
import sys, urllib.request
from dulwich import porcelain, repo

def main():
    verb, *words = sys.argv[1:]
    if verb == "version":
        print("git version 2.16.0")
    elif verb == "clone":
        porcelain.clone(urllib.request.url2pathname(words[-2].removeprefix("file://")), words[-1])
    elif [verb, *words] == ["rev-parse", "HEAD"]:
        print(repo.Repo(".").head().decode())
    else:
        sys.exit(f"no stand-in for git {verb}")
"""


def commit_copy(folder, *parts):
    """A repository with the working tree, or those parts of it."""
    for name in run("git", "-C", ROOT, "ls-files", "-z", *parts).split("\0"):
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    for command in ("init", "add .", "-c user.name=test -c user.email= commit -m test"):
        run("git", "-C", folder, *command.split())
    return folder


def install_from_git(user, *urls, **options):
    return user.pip("install", "--no-build-isolation", *urls, **options)


def test_linux_builds_everything_from_a_git_url(linux, tmp_path):
    repository = commit_copy(tmp_path / "repository")
    user, url = Environment(linux, "hatchling").add_pytorch(), f"git+{repository.as_uri()}"
    linux.environment["PATH"] = os.environ["PATH"]
    install_from_git(user, f"kiln-kernels[apex] @ {url}", f"{url}#subdirectory=hosts/python/apex")
    assert_works(user, "apex")


def test_windows_takes_a_drop_in_from_a_git_url_and_is_sent_to_the_wheel_for_the_rest(windows, tmp_path):
    parts = (
        "pyproject.toml",
        "packaging",
        "hosts/python/kiln/__init__.py",
        "hosts/python/apex",
    )  # Dulwich is slow
    repository = commit_copy(tmp_path / "repository", *parts)
    user, url = Environment(windows, "hatchling", "dulwich").add_pytorch(), f"git+file:///Z:{repository}"
    git = stand_in_wheel(windows.folder, "git", "1", {"git.py": GIT}, "[console_scripts]\ngit = git:main")
    user.pip("install", git, "--find-links", WHEELS, f"kiln-kernels=={VERSION}")
    windows.add_to_path(user.scripts)
    install_from_git(user, f"{url}#subdirectory=hosts/python/apex")
    assert_works(user, "apex")
    install_from_git(user, url, "--log", "log.txt", status=1)
    assert "win_amd64 wheel needs no compiler" in (windows.folder / "log.txt").read_text()
