"""`kiln doctor` on Python environments that have gone wrong. Each repair that it prints is run."""

import re
import shlex
import shutil
import zipfile

from environments import VERSION, WHEELS, Environment, stand_in_wheel
from systems import ROOT, Windows

NVIDIAS_APEX = {"apex/__init__.py": "", "apex/optimizers/__init__.py": "", "apex/only_theirs.py": ""}


def pretend_pytorch(user, version="2.11.0+cu128", cuda="12.8"):
    """The doctor reads only this file."""
    (user.packages / "torch").mkdir(exist_ok=True)
    (user.packages / "torch/__init__.py").touch()
    (user.packages / "torch/version.py").write_text(
        f"__version__ = {version!r}\ncuda: Optional[str] = {cuda!r}\n"
    )


def user_of(system, *distributions):
    user = Environment(system)
    pretend_pytorch(user)
    user.pip("install", "--no-deps", "--find-links", WHEELS, f"kiln-kernels=={VERSION}", *distributions)
    return user


def the_problem(user, *arguments):
    [row] = user.doctor(*arguments, status=1)["problems"]
    return row


def repair(user, row):
    _, *commands = row["remedy"].splitlines()
    for command in commands:
        python, *words = (
            word.strip('"') for word in shlex.split(command, posix=not isinstance(user.system, Windows))
        )
        assert python == user.system.path(user.scripts / f"python{user.suffix}")
        user.python(*words, cwd=WHEELS)
    assert commands and not user.doctor()["problems"]


def user_who_had_apex_first(system):
    user = user_of(system, system.path(stand_in_wheel(system.folder, "apex", "0.1", NVIDIAS_APEX)))
    user.pip("install", "--no-deps", "--find-links", WHEELS, "kiln-apex")
    return user


def test_uninstalling_nvidias_apex_takes_our_files_with_it(system):
    user = user_who_had_apex_first(system)
    user.pip("uninstall", "-y", "apex")
    row = the_problem(user)
    assert row["problem"] == f"kiln-apex {VERSION} is half removed: it lacks apex/__init__.py and 1 more."
    text = user.run("kiln", "doctor", status=1)
    assert text.count("\nProblems\n") == 1 and row["problem"] in text.partition("\nProblems\n")[2]
    repair(user, row)
    assert (user.packages / "apex/optimizers/__init__.py").read_text()


def test_two_apexes_in_one_folder(linux):
    user = user_who_had_apex_first(linux)
    row = the_problem(user)
    assert "is mixed with apex 0.1" in row["problem"]
    record = shutil.copytree(user.packages / "apex-0.1.dist-info", linux.folder / "record")
    repair(user, row)
    assert not (user.packages / "apex/only_theirs.py").exists()

    leftover = record.rename(user.packages / "~pex-0.1.dist-info")  # as an interrupted pip leaves it
    assert not user.doctor()["problems"]
    (leftover / "METADATA").write_text("\n")
    assert not user.doctor()["problems"]


def test_a_pin_has_replaced_a_drop_in_that_another_needs(linux):
    user = user_of(linux, "mamba_ssm", "causal_conv1d", "kiln-selective-scan")
    user.pip(
        "install", stand_in_wheel(linux.folder, "causal_conv1d", "1.4.0", {"causal_conv1d/__init__.py": ""})
    )
    row = the_problem(user)
    assert "needs Kiln's causal-conv1d, and is mixed with upstream's, 1.4.0" in row["problem"]
    repair(user, row)


def test_a_drop_in_of_an_earlier_release_has_the_same_version(linux):
    user = user_of(linux, "causal_conv1d")
    [metadata] = user.packages.glob("causal_conv1d-*/METADATA")
    metadata.write_text(metadata.read_text().replace(f"kiln-kernels>={VERSION}", "kiln-kernels>=0.1.0"))
    row = the_problem(user)
    assert "is of Kiln 0.1.0" in row["problem"]
    repair(user, row)


def test_shadows(linux):
    user = user_of(linux, "causal_conv1d")
    extension = stand_in_wheel(linux.folder, "vim", "1", {"causal_conv1d_cuda.so": ""})
    user.pip("install", extension)
    row = the_problem(user)
    assert "is shadowed by vim 1, whose causal_conv1d_cuda is imported" in row["problem"]
    repair(user, row)

    stray = linux.folder / "project/causal_conv1d/__init__.py"
    stray.parent.mkdir(parents=True)
    stray.write_text("raise SystemExit('the doctor imports nothing')")
    text = user.python("-m", "kiln", "doctor", cwd=stray.parents[1], status=1)
    assert f"`import causal_conv1d` finds {stray}" in text and f"rename {stray.parent}," in text


def test_a_pytorch_that_cannot_use_the_gpu(linux):
    user = user_of(linux, "kiln-apex")
    linux.install_stand_in("nvrtc", "12.8", user.packages / "nvidia/cuda_nvrtc/lib")
    linux.has_gpu(120, "12.9")
    gpu = f"--set=libraries.driver={linux.settings['libraries.driver']}"
    assert not user.doctor(gpu)["problems"]
    for version, cuda, fault in [
        ("2.3.1+cu121", "12.1", "older than 2.4"),
        ("2.6.0+cu126", "12.6", "CUDA 12.6, which does not know"),
        ("2.11.0+cu130", "13.0", "the driver serves only CUDA 12.9"),
        ("2.11.0+cpu", None, "built without CUDA"),
    ]:
        pretend_pytorch(user, version, cuda)
        row = the_problem(user, gpu)
        assert fault in row["problem"] and "from 12.8 to 12.x" in row["remedy"]
        assert f"{shlex.quote(str(user.scripts / 'python'))} -m pip install" in row["remedy"]
    assert not user.doctor("--set=libraries.driver=none")["problems"]
    shutil.rmtree(user.packages / "torch")
    assert "PyTorch is not installed" in the_problem(user, gpu)["problem"]


def test_the_report_holds_the_python_side(system):
    user = user_of(system, "kiln-apex")
    (user.packages / "amp_C.py").unlink()
    user.run("kiln", "report", "rope", "--device", "cpu", "-o", "my report.txt", status=1)
    text = (system.folder / "my report.txt").read_text()
    assert re.search(
        r"\nPython packages\n.*\nProblems\n.*lacks amp_C.py.*kiln selftest.* 0 failed", text, re.S
    )
    user.run("kiln", "report", "no-such-op", "--out", "my report.txt", status=1)
    assert (system.folder / "my report.txt").read_text() == text


BLOCKING = """
import ctypes, subprocess, sys

def block(*arguments, **options):
    raise ctypes.WinError(4551)

if sys.argv[1] == "library":
    ctypes._dlopen = block
else:
    subprocess._winapi.CreateProcess = block
sys.stderr, sys.argv[1:] = sys.stdout, ["doctor"]
import kiln.__main__
sys.exit(kiln.__main__.main())
"""


def test_a_binary_that_windows_blocks(windows):
    """Wine blocks nothing, so the error is raised where Windows would raise it."""
    user = user_of(windows)
    for kind, file in [("library", "kiln.dll"), ("program", "kiln.exe")]:
        assert f"{file}: Windows blocked it" in user.python("-c", BLOCKING, kind, status=1).splitlines()[-1]


def test_kiln_fla_lives_beside_the_real_one(linux):
    folder = ROOT / "hosts/python/fla"
    files = {
        str(file.relative_to(folder)): "__version__ = 'real'" for file in folder.glob("fla/**/__init__.py")
    }
    [ours], real = WHEELS.glob("kiln_fla-*.whl"), stand_in_wheel(linux.folder, "fla_core", "0.6.2", files)
    assert not {*zipfile.ZipFile(ours).namelist()} & {*zipfile.ZipFile(real).namelist()}
    user = Environment(linux).add_pytorch()

    def after(*pip):
        """The version that is imported, and what the doctor says."""
        if pip:
            user.pip(*pip)
        rows = [row["in_use"] for row in user.doctor()["packages"] if row["package"] == "fla"]
        return user.python("-c", "import fla; print(fla.__version__)").strip(), rows

    is_ours, is_real = ("0.6.2+kiln", ["kiln-fla"]), ("real", ["the real FLA"])
    assert after("install", "--find-links", WHEELS, ours) == is_ours
    assert after("install", real) == is_real
    assert "-m pip uninstall fla-core" in user.run("kiln", "doctor")
    assert after("uninstall", "-y", "kiln-fla") == ("real", [])
    assert after("install", ours) == is_real
    (user.packages / "fla/layers").mkdir()  # which stays, as the second of FLA's distributions would
    assert after("uninstall", "-y", "fla-core") == is_ours
    assert "kiln-fla is in use" in user.run("kiln", "doctor")
    user.python("-c", "import fla.modules, fla.ops.gated_delta_rule")

    zipfile.ZipFile(real).extractall(linux.folder / "checkout")
    (user.packages / "later_on_the_path.pth").write_text(str(linux.folder / "checkout"))
    assert after() == is_real
    assert user.python("-c", "import fla.ops as ops; print(ops.__version__)").strip() == "real"
