"""The MinGW build: what it needs of Windows, its C tests, and its command."""

import concurrent.futures
import os
import re
import shutil
import sys

from systems import DEPS, ROOT, run

OBJDUMP = os.environ.get("MINGW", "x86_64-w64-mingw32") + "-objdump"
SYSTEM_DLLS = {"kernel32.dll", "advapi32.dll", "msvcrt.dll"}
PLUGINS = {file.parent.name for file in ROOT.glob("plugins/**/plugin.c")}
KERNEL = ("--arch", "sm_120", "--case", "conv1d.forward x=f32[1,4,8] weight=f32[4,2]")


def test_the_build_needs_only_system_dlls_and_exports_only_its_entry_points(windows):
    exports = {}
    for file in [*windows.build.glob("**/*.exe"), *windows.build.glob("**/*.dll")]:
        headers = run(OBJDUMP, "-p", file)
        needed = {name.lower() for name in re.findall(r"DLL Name: (\S+)", headers)}
        assert needed and {name for name in needed if not name.startswith("api-ms-win-")} <= SYSTEM_DLLS, file
        exports[file.relative_to(windows.build).as_posix()] = re.findall(
            r"^\t\[ *\d+\] (\w+)$", headers, re.M
        )
    assert exports["kiln.dll"] == ["kiln_get_api"]
    assert all(exports[f"plugins/{name}.dll"] == ["kiln_plugin_entry"] for name in PLUGINS)


def test_the_c_suite_passes(windows):
    windows.set(VIRTUAL_ENV=windows.real_nvrtc("13.0"))
    output = windows.run(windows.build / "tests/kiln-tests.exe")
    print(output)
    assert re.search(r"^[1-9]\d* passed, 0 failed", output, re.M)


def test_the_commands_own_tests_pass(windows):
    windows.set(VIRTUAL_ENV=windows.real_nvrtc("12.8"), CONDA_PREFIX=DEPS / "headers-windows")
    environment = {**windows.environment, "KILN_CLI": f"'{windows.launcher[0]}' '{windows.program}'"}
    print(run(sys.executable, "-m", "pytest", "-q", ROOT / "tests/cli", env=environment))


def test_every_plugin_loads(windows):
    assert {row["name"] for row in windows.json("doctor")["plugins"] if row["loaded"]} == PLUGINS


def test_settings_come_from_appdata_and_the_cache_is_in_localappdata(windows, request):
    del windows.environment["KILN_CACHE"]
    assert re.fullmatch(r"C:\\users\\.*\\AppData\\Local\\kiln", windows.json("doctor")["cache"]["folder"])

    [roaming] = windows.drive_c.glob("users/*/AppData/Roaming")
    (roaming / "kiln").mkdir()
    request.addfinalizer(lambda: shutil.rmtree(roaming / "kiln"))
    (roaming / "kiln/kiln.ini").write_bytes(
        "[kiln]\r\ncache = ..\\窑 kernels\r\n".encode("utf-16")
    )  # as PowerShell writes
    request.addfinalizer(lambda: shutil.rmtree(roaming / "窑 kernels", ignore_errors=True))
    assert windows.json("doctor")["cache"]["folder"].endswith("\\窑 kernels")


def test_processes_that_race_for_a_long_cache_folder_leave_one_sound_entry(windows):
    cache = windows.folder.joinpath(*["a cache folder with a long name"] * 10)
    windows.set(VIRTUAL_ENV=windows.real_nvrtc("12.8"), KILN_CACHE=cache)
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda _: windows.json("compile", *KERNEL)["kernels"], range(4)))
    assert any(row["compiled"] for rows in results for row in rows)
    assert len([file for file in cache.glob("**/*") if file.is_file()]) == len(results[0])

    windows.settings["libraries.nvrtc"] = "none"
    assert [row["compiled"] for row in windows.json("compile", *KERNEL)["kernels"]] == [False] * len(
        results[0]
    )


def test_the_driver_never_comes_from_the_working_directory_or_path(windows):
    shutil.copy(windows.fixture("stand_in_driver"), windows.folder / "nvcuda.dll")
    windows.add_to_path(windows.folder)
    windows.set(CUDA_PATH=windows.install_stand_in("nvrtc", "12.8", "toolkit"))
    assert windows.json("doctor")["devices"] == []
    windows.settings["libraries.driver"] = "nvcuda.dll"
    assert windows.json("doctor")["devices"]
