"""Which copy of a CUDA library Kiln takes, and what `kiln doctor` says about the others."""

import shutil

import pytest

from systems import Linux, Windows

NOT_A_LIBRARY = b"Loading this would fail."
KERNEL = ("--case", "conv1d.forward x=f32[1,4,8] weight=f32[4,2]")


def by_version(rows):
    return {row["version"]: row for row in reversed(rows)}


def compiled_target(system):
    return system.json("compile", *KERNEL)["kernels"][0]["target"]


def remedies(findings):
    return [finding["remedy"] for finding in findings]


# The variable that names the installation, the release, and where its installer puts NVRTC.
INSTALLATIONS = [
    (Linux, "VIRTUAL_ENV", "12.8", "lib/python3.12/site-packages/nvidia/cuda_nvrtc/lib"),
    (Linux, "VIRTUAL_ENV", "13.0", "lib/python3.12/site-packages/nvidia/cu13/lib"),
    (Linux, "CONDA_PREFIX", "13.0", "lib/python3.13t/site-packages/torch/lib"),
    (Linux, "CONDA_PREFIX", "12.8", "lib"),
    (Linux, "CUDA_HOME", "12.8", "lib64"),
    (Linux, "CUDA_PATH", "13.0", "targets/x86_64-linux/lib"),
    (Linux, "LD_LIBRARY_PATH", "12.8", ""),
    (Windows, "VIRTUAL_ENV", "12.8", "Lib/site-packages/nvidia/cuda_nvrtc/bin"),
    (Windows, "VIRTUAL_ENV", "13.0", "Lib/site-packages/nvidia/cu13/bin/x86_64"),
    (Windows, "VIRTUAL_ENV", "12.8", "Lib/site-packages/torch/lib"),
    (Windows, "CONDA_PREFIX", "12.8", "Library/bin"),
    (Windows, "CONDA_PREFIX", "13.0", "Library/bin/x64"),
    (Windows, "CUDA_PATH", "12.8", "bin"),
    (Windows, "CUDA_PATH", "13.0", "bin/x64"),
]


@pytest.mark.parametrize(
    "kind, variable, version, folder", INSTALLATIONS, ids=lambda x: getattr(x, "name", x)
)
def test_real_nvrtc_compiles_from_where_its_installer_puts_it(tmp_path, kind, variable, version, folder):
    system = kind(tmp_path)
    installed = system.install_real_nvrtc(version, f"root/{folder}")
    system.set(**{variable: system.folder / "root"})
    system.has_gpu(120, driver=version)
    winner = system.winner()
    assert (winner["version"], winner["source"]) == (version, variable)
    assert winner["path"].startswith(system.path(installed)) and ".alt" not in winner["path"]
    assert compiled_target(system) == "sm_120"


def test_real_nvrtc_compiles_from_a_long_path(system):
    folder = system.install_real_nvrtc("13.0", "/".join(["a rather long name for a folder"] * 10))
    system.settings["libraries.nvrtc"] = system.path(folder)
    system.has_gpu(120, driver="13.0")
    assert compiled_target(system) == "sm_120"


def test_a_stale_toolkit_loses_to_conda_without_being_loaded(system):
    stale = system.install_stand_in("nvrtc", "11.4", f"toolkit/{system.toolkit_libraries}", NOT_A_LIBRARY)
    system.install_real_nvrtc("12.8", f"conda/{system.conda_libraries}")
    system.settings["libraries.search"] = system.path(stale)
    system.set(CUDA_PATH=stale.parent, CONDA_PREFIX=system.folder / "conda")
    system.add_to_path(stale)
    system.has_gpu(86, driver="12.8")
    rows = system.candidates()
    assert [(row["version"], row["chosen"]) for row in rows[:2]] == [("11.4", False), ("12.8", True)]
    assert rows[0]["reason"] == "it is too old: Kiln needs 12.1 or later"
    assert compiled_target(system) == "sm_86"


@pytest.mark.parametrize(
    "nearer, farther, architecture, driver, winner, reason",
    [
        ("13.0", "12.8", 120, "12.9", "12.8", "it needs a driver for CUDA 13, and this one is for 12.9"),
        ("13.0", "12.8", 120, "13.0", "13.0", "a nearer one fits"),
        ("12.4", "12.8", 120, "12.8", "12.8", "it does not know sm_120"),
        ("12.4", "12.8", 89, "12.8", "12.4", "a nearer one fits"),
        ("12.8", "12.4", 89, "12.2", "12.8", "a nearer one fits"),
    ],
)
def test_fitness_comes_before_nearness(system, nearer, farther, architecture, driver, winner, reason):
    system.set(CUDA_PATH=system.install_stand_in("nvrtc", nearer, "nearer"))
    system.set(CUDA_HOME=system.install_stand_in("nvrtc", farther, "farther"))
    system.has_gpu(architecture, driver)
    rows = by_version(system.candidates())
    assert rows[winner]["chosen"] and not rows[winner]["remedy"]
    assert rows[farther if winner == nearer else nearer]["reason"].startswith(reason)


def test_real_13_gives_way_on_a_gpu_that_it_dropped(system):
    system.set(VIRTUAL_ENV=system.real_nvrtc("13.0"), CUDA_HOME=system.real_nvrtc("12.8"))
    system.has_gpu(70, driver="13.0")
    rows = by_version(system.candidates())
    assert rows["12.8"]["chosen"] and rows["13.0"]["reason"] == "it does not know sm_70"


@pytest.mark.parametrize(
    "version, architecture, target",
    [
        ("12.1", 120, "compute_90"),
        ("12.8", 121, "sm_120"),
        ("12.8", 103, "sm_100"),
        ("12.8", 110, "compute_100"),
    ],
)
def test_a_newer_gpu_gets_the_best_that_real_nvrtc_has(linux, version, architecture, target):
    linux.settings["libraries.nvrtc"] = linux.real_nvrtc(version)
    linux.has_gpu(architecture, driver="13.0")
    assert compiled_target(linux) == target


def test_the_librarys_own_version_overrules_its_name(system):
    folder = system.install_stand_in("nvrtc", "12.4", "misnamed")
    system.install_stand_in(
        "nvrtc", "12.9", "misnamed", (folder / system.file_names("nvrtc", "12", "4")[0]).read_bytes()
    )
    system.set(CUDA_PATH=folder, CUDA_HOME=system.real_nvrtc("12.8"))
    system.has_gpu(120, driver="12.9")
    assert [(row["version"], row["chosen"]) for row in system.candidates()[:2]] == [
        ("12.4", False),
        ("12.8", True),
    ]
    assert compiled_target(system) == "sm_120"


@pytest.mark.parametrize("damaged, reason", [(0, "it does not load: "), (1, "it needs ")])
def test_a_damaged_copy_gives_way(system, damaged, reason):
    folder = system.install_stand_in("nvrtc", "12.9", "damaged")
    (folder / system.file_names("nvrtc", "12", "9")[damaged]).write_bytes(NOT_A_LIBRARY)
    system.set(CUDA_PATH=folder, CUDA_HOME=system.install_stand_in("nvrtc", "12.8", "sound"))
    system.has_gpu(120, driver="12.9")
    first, second = system.candidates()[:2]
    assert first["reason"].startswith(reason) and second["chosen"]


def test_a_setting_binds_even_if_another_copy_would_fit(system):
    system.set(CUDA_PATH=system.install_stand_in("nvrtc", "12.8", "fits"))
    system.has_gpu(120, driver="12.8")
    unfit = system.install_stand_in("nvrtc", "13.0", "unfit")
    for value, reason in [
        (unfit, "it needs a driver for CUDA 13"),
        (unfit / system.file_names("nvrtc", "13", "0")[0], "it needs a driver for CUDA 13"),
        (unfit / "absent", "there is no NVRTC at"),
        ("none", "NVRTC is turned off"),
    ]:
        system.settings["libraries.nvrtc"] = system.path(value)
        [row] = system.candidates(status=1)
        assert not row["chosen"] and row["reason"].startswith(reason)
        assert row["remedy"].startswith('change or remove "nvrtc" in [libraries]')


def test_nothing_comes_from_the_working_directory(system):
    for folder in ("", system.toolkit_libraries, "stubs"):
        system.install_stand_in("nvrtc", "12.7", folder)
    system.set(CUDA_PATH=".", CONDA_PREFIX="", CUDA_HOME=system.folder / "stubs", LD_LIBRARY_PATH=":.")
    system.add_to_path(".", "", "bin")
    assert "12.7" not in by_version(system.candidates())


def test_a_long_path_variable_leads_to_a_toolkit(system):
    system.install_stand_in("nvrtc", "12.7", f"toolkit/{system.toolkit_libraries}")
    system.add_to_path(*[system.folder / f"nothing {i}" for i in range(100)], system.folder / "toolkit/bin")
    assert by_version(system.candidates())["12.7"]["source"] == "PATH"


def test_the_newest_toolkit_in_program_files_wins(windows, request):
    toolkits = windows.drive_c / "Program Files/NVIDIA GPU Computing Toolkit"
    request.addfinalizer(lambda: shutil.rmtree(toolkits))
    for version in ("11.4", "12.4", "12.6"):
        windows.install_stand_in("nvrtc", version, toolkits / f"CUDA/v{version}/bin")
    windows.has_gpu(89, driver="12.8")
    assert (
        windows.winner()["path"]
        == r"C:\Program Files\NVIDIA GPU Computing Toolkit\CUDA\v12.6\bin\nvrtc64_120_0.dll"
    )


def test_a_loaded_copy_comes_first(linux):
    linux.set(VIRTUAL_ENV=linux.install_stand_in("nvrtc", "12.9", "environment"))
    linux.set(LD_PRELOAD=next(linux.real_nvrtc("12.8").glob("**/libnvrtc.so.12")))
    linux.has_gpu(120, driver="12.9")
    winner = linux.winner()
    assert (winner["version"], winner["source"]) == ("12.8", "already loaded")


def test_links_to_one_file_are_one_candidate(linux):
    real = linux.install_stand_in("nvrtc", "12.7", "conda/targets/x86_64-linux/lib")
    (real / "libnvrtc.so.12").rename(real / "libnvrtc.so.12.7.41")
    (linux.folder / "conda/lib").mkdir()
    for folder in (real, linux.folder / "conda/lib"):
        (folder / "libnvrtc.so.12").symlink_to(real / "libnvrtc.so.12.7.41")
    linux.set(CONDA_PREFIX=linux.folder / "conda", CUDA_HOME=real)
    assert [row["chosen"] for row in linux.candidates() if row["version"] == "12.7"] == [True]


def test_nvjitlink_is_as_new_as_nvrtc_and_cublas_goes_with_cublaslt(system):
    for library, version in [("nvrtc", "12.6"), ("nvJitLink", "12.4"), ("cublas", "12.4")]:
        system.set(CUDA_PATH=system.install_stand_in(library, version, "nearer"))
    for library in ("nvJitLink", "cublas", "cublasLt"):
        system.set(CUDA_HOME=system.install_stand_in(library, "12.8", "farther"))
    system.has_gpu(89, driver="12.8")
    chosen = {row["library"]: row["version"] for row in system.json("doctor")["libraries"] if row["chosen"]}
    assert chosen == {
        "driver": "12.8",
        "nvrtc": "12.6",
        "nvJitLink": "12.8",
        "cublasLt": "12.8",
        "cublas": "12.8",
    }


def test_a_cublaslt_that_proves_too_old_gives_way(system):
    system.set(CUDA_PATH=system.install_stand_in("cublasLt", "12.4", "nearer"))
    system.set(CUDA_HOME=system.install_stand_in("cublasLt", "12.8", "farther"))
    system.install_stand_in("nvrtc", "12.8", "farther")
    system.has_gpu(120, driver="12.8")
    rows = by_version(system.candidates("cublasLt"))
    assert rows["12.8"]["chosen"] and rows["12.4"]["reason"].startswith("it does not know sm_120")


def test_real_nvjitlink_from_before_it_could_tell_its_version(linux):
    linux.settings["libraries.nvjitlink"] = linux.real_nvrtc("12.1")
    assert linux.winner("nvJitLink")["version"] == "12.1"


@pytest.mark.parametrize(
    "architecture, driver, remedy",
    [
        (86, "12.4", 'pip install "nvidia-cuda-nvrtc-cu12>=12.1"'),
        (120, "12.8", 'pip install "nvidia-cuda-nvrtc-cu12>=12.8"'),
        (120, "13.0", 'pip install "nvidia-cuda-nvrtc==13.*"'),
        (70, "13.0", 'pip install "nvidia-cuda-nvrtc-cu12>=12.1"'),
    ],
)
def test_doctor_names_the_wheel_that_fits(windows, architecture, driver, remedy):
    windows.has_gpu(architecture, driver)
    assert remedies(windows.json("doctor", status=1)["problems"]) == [remedy]


def test_doctor_has_a_damaged_wheel_installed_again(windows):
    windows.install_stand_in("nvrtc", "12.8", "Lib/site-packages/nvidia/cuda_nvrtc/bin", NOT_A_LIBRARY)
    windows.set(VIRTUAL_ENV=windows.folder)
    windows.has_gpu(120, driver="12.8")
    assert 'pip install --force-reinstall "nvidia-cuda-nvrtc-cu12>=12.8"' in windows.kiln("doctor", status=1)


def test_doctor_advises_against_ptx_and_matches_nvjitlink_to_nvrtc(windows):
    windows.set(CUDA_PATH=windows.install_stand_in("nvrtc", "12.4", "toolkit"))
    windows.has_gpu(120, driver="13.0")
    assert remedies(windows.json("doctor")["advice"]) == [
        'pip install "nvidia-cuda-nvrtc==13.*"',
        'pip install "nvidia-nvjitlink-cu12>=12.8"',
        'pip install "nvidia-cublas==13.*"',
        "pip install "
        + " ".join(f'"nvidia-cuda-{name}-cu12==12.4.*"' for name in ("runtime", "cccl", "nvcc")),
    ]


MARKERS = {"runtime headers": "cuda_fp16.hpp", "cccl headers": "cub/version.cuh", "crt headers": "crt/mma.h"}


def install_headers(root, version, folders):
    for marker, folder in zip(MARKERS.values(), folders):
        (root / folder / marker).parent.mkdir(parents=True, exist_ok=True)
        (root / folder / marker).touch()
    (root / folders[0] / "cuda_runtime_api.h").write_text(f"#define CUDART_VERSION  {version}\n")


@pytest.mark.parametrize(
    "kind, version, folders",
    [
        (Linux, 12080, [f"SITE/nvidia/cuda_{name}/include" for name in ("runtime", "cccl", "nvcc")]),
        (Windows, 13000, [f"SITE/nvidia/cu13/include{inner}" for inner in ("", "/cccl", "")]),
        (Linux, 13000, [f"targets/x86_64-linux/include{inner}" for inner in ("", "/cccl", "")]),
        (Windows, 12080, [f"Library/include{inner}" for inner in ("", "/targets/x64", "")]),
    ],
    ids=["wheels of 12", "wheels of 13", "toolkit", "conda"],
)
def test_headers_of_nvrtcs_major_version_beat_nearer_ones(tmp_path, kind, version, folders):
    system = kind(tmp_path)
    folders = [folder.replace("SITE", system.site_packages) for folder in folders]
    install_headers(system.folder / "far", version, folders)
    install_headers(system.folder / "near", 12080 + 13000 - version, ["include"] * 3)
    nvrtc = system.install_stand_in("nvrtc", f"{version // 1000}.{version % 1000 // 10}", "nvrtc")
    system.settings["libraries.nvrtc"] = system.path(nvrtc)
    system.set(VIRTUAL_ENV=system.folder / "near", CONDA_PREFIX=system.folder / "far")
    chosen = {row["library"]: row["path"] for row in system.json("doctor")["libraries"] if row["chosen"]}
    assert [chosen[name] for name in MARKERS] == [
        system.path(system.folder / "far" / each) for each in folders
    ]


def test_a_missing_headers_error_names_its_wheel(windows):
    windows.set(VIRTUAL_ENV=windows.install_real_nvrtc("13.0", "nvrtc"))
    (windows.folder / "k.cu").write_text("#include <cuda_fp16.h>\n__global__ void k(half *) {}")
    (windows.folder / "k.plugin.ini").write_text(
        "[k.op]\noutput out = f16 [1]\nsource = k.cu\nkernel = k(out)\ngrid = 1\nblock = 1"
    )
    windows.settings["plugins.path"] = "."
    [failure] = windows.json("compile", "--arch", "sm_120", "--case", "k.op out=f16[1]", status=1)["failures"]
    assert 'pip install "nvidia-cuda-runtime==13.0.*"' in failure["reason"]


def test_doctors_command_sets_a_broken_plugin_aside(system):
    plugin = system.folder.parent / "it's mine" / f"broken{system.suffix}"
    plugin.parent.mkdir()
    plugin.write_bytes(NOT_A_LIBRARY)
    system.settings["plugins.path"] = system.path(plugin.parent)
    [problem] = system.json("doctor", status=1)["problems"]
    assert problem["problem"].startswith(f"The plugin {system.path(plugin)} did not load: ")
    command = problem["remedy"].partition("go without it: ")[2]
    (system.folder / "mend.bat").write_text(command + "\n")
    system.run(*(("cmd", "/c") if system.name == "windows" else ("sh",)), "mend.bat")
    assert not system.json("doctor")["problems"]
    assert plugin.with_name(plugin.name + ".off").read_bytes() == NOT_A_LIBRARY
