"""kiln/grid.h as a C++ program uses it, and the rules of MSVC's older preprocessor."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest

INCLUDE = Path(__file__).resolve().parents[2] / "core" / "include"

PROGRAM = r"""
#define small char
#include <kiln/grid.h>
#include <kiln/load.h>
#include <stdio.h>

KILN_SHARE(powers, KILN_GLOBAL(int, zero); template <typename T, int N> T power(T x) {
    T result = 1;
    for (int n = 0; n < N; n++) result *= x;
    return result;
});
KILN_LOOP(cube, powers, (out, real, y)(value, int, first)(sum, real, total),
          y(i) = power<real, 3>(real(i + first + zero));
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


def test_a_loop_in_cxx(kiln, posix):
    compiler = shutil.which("c++") or shutil.which("clang++") or pytest.skip("no C++ compiler")
    Path("cube.cpp").write_text(PROGRAM)
    Path("other.cpp").write_text(
        PROGRAM[: PROGRAM.index("KILN_LOOP")]
    )  # its global must merge with the first
    strict = ["-std=c++11", "-Wall", "-Wextra", "-Wpedantic", "-Wshadow", "-Werror"]
    subprocess.run(
        [compiler, *strict, f"-I{INCLUDE}", "cube.cpp", "other.cpp", "-o", "cube", "-ldl"], check=True
    )
    core, kiln.program = kiln.program.parent / "libkiln.so", Path("cube").resolve()
    assert kiln(core).stdout == str(55**2)


def test_no_macro_hands_its_variable_arguments_on():
    """The older preprocessor would pass them as one argument, and has no __VA_OPT__."""
    header = (INCLUDE / "kiln" / "grid.h").read_text().replace("\\\n", "")
    macros = [line for line in header.splitlines() if line.startswith("#define") and "__VA_" in line]
    assert len(macros) == 2
    for macro in macros:
        for use in re.finditer(r"__VA_\w+", macro):
            before = macro[: use.start()]
            assert use[0] == "__VA_ARGS__"
            assert before.count("(") == before.count(")")
