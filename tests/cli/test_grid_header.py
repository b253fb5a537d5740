"""kiln/grid.h as a version 1 program and a C++ program use it, and the rules of MSVC's older preprocessor."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
INCLUDE, FROZEN = ROOT / "core/include", ROOT / "tests/abi/v1"
WARNINGS = ["-Wall", "-Wextra", "-Wpedantic", "-Wshadow", "-Werror"]

HEADER = """
#include <algorithm>
#include <cmath>
#include <limits>
#define small char
#include <kiln/grid.h>
#include <kiln/load.h>
#include <stdio.h>

KILN_SHARE(powers, KILN_GLOBAL(int, zero); template <typename T, int N> T power(T x) {
    T result = 1;
    for (int n = 0; n < N; n++) result *= x;
    return std::min(result, std::numeric_limits<T>::infinity());
});
"""
PROGRAM = """
#include "powers.h"

KILN_LOOP(cube, powers, (out, real, y)(value, int, first)(sum, real, total),
          y(i) = power<real, 3>(std::sqrt(real(std::pow(std::abs(-i - first - zero), 2))));
          KILN_REDUCE(total, y(i)););

static kiln_status run(const kiln_api *kiln, double *total) {
    kiln_runtime *runtime;
    kiln_grid grid;
    kiln_array y;
    const kiln_mesh line = {1, {{0, 0, 0}, {9, 0, 0}}, {false, false, false}, nullptr, 0};
    KILN_TRY(kiln->open(nullptr, &runtime));
    KILN_TRY(kiln_grid_open(&grid, kiln, runtime, nullptr));
    KILN_TRY(kiln_field_create(&grid, &y, &line, KILN_F32, 1, 0));
    return cube(&grid, &y, 1, total, kiln_over(&y, 0));
}

int main(int, char **argv) {
    const kiln_api *kiln = kiln_load(argv[1]);
    double total = 0;
    if (run(kiln, &total))
        return puts(kiln->error());
    printf("%g", total);
}
"""


def test_a_version_1_program_runs_as_it_was_built_and_builds_again(kiln, cc, nvrtc, machine):
    core, suffix = machine["core"], kiln.program.suffix
    kiln.program = Path(f"grid{suffix}").resolve()
    for headers in FROZEN, INCLUDE:
        libraries = [] if suffix else ["-ldl"]
        cc("-std=c11", *WARNINGS, f"-I{headers}", FROZEN / "grid.c", "-o", kiln.program, *libraries)
        assert kiln(core).stdout.strip() == f"right on the {'GPU' if machine['devices'] else 'CPU'}"


def test_calls_that_version_1_recorded_still_compile(kiln, nvrtc):
    shutil.copy(FROZEN / "grid_calls.txt", ".")
    rows = kiln.json("compile", "--cases", "grid_calls.txt", "--arch", "sm_86")["kernels"]
    assert {row["kernel"] for row in rows} == {"loop_one", "grid_exchange"}


# The GNU version is for the sake of this system's headers.
LIKE_MSVC = "clang++ -std=gnu++14 -fms-compatibility -fms-compatibility-version=19 -fgnuc-version=4.2.1"


@pytest.mark.parametrize("command", ["c++ -std=c++11", LIKE_MSVC], ids=["plain", "like MSVC"])
def test_a_loop_in_cxx(kiln, posix, command):
    compiler, *options = command.split()
    if not shutil.which(compiler):
        pytest.skip(f"no {compiler}")
    Path("cube.cpp").write_text(PROGRAM)
    Path("powers.h").write_text(HEADER)
    Path("other.cpp").write_text('#include "powers.h"')  # its global must merge with the first file's
    options += [*WARNINGS, f"-I{INCLUDE}"]
    subprocess.run([compiler, *options, "cube.cpp", "other.cpp", "-o", "cube", "-ldl"], check=True)
    core, kiln.program = kiln.program.parent / "libkiln.so", Path("cube").resolve()
    assert kiln(core).stdout == kiln.emulated()(core).stdout == str(55**2)


def variadic_macros():
    text = "".join(file.read_text() for file in [INCLUDE / "kiln/grid.h", *INCLUDE.glob("kiln/grid/*.h")])
    macros = re.findall(r"^#define .*__VA_.*", text.replace("\\\n", ""), re.MULTILINE)
    assert len(macros) == 2
    return macros


def test_no_macro_hands_its_variable_arguments_on():
    """The older preprocessor would pass them as one argument, and has no __VA_OPT__."""
    for macro in variadic_macros():
        for use in re.finditer(r"__VA_\w+", macro):
            before = macro[: use.start()]
            assert use[0] == "__VA_ARGS__"
            assert before.count("(") == before.count(")")


def test_an_empty_argument_still_makes_a_string():
    """The older preprocessor makes nothing of it, where others make "". Only a name cannot be empty."""
    for macro in variadic_macros():
        assert set(re.findall(r'(?<!"" )(?<!#)#(\w+)', macro)) <= {"define", "name"}
