"""Checks that the device headers give users' kernels no global name beyond the released ones, and lose none.

usage: prelude_names.py RELEASED_NAMES KERNELS_FOLDER TILE_NAMES
"""

import re
import subprocess
import sys
from pathlib import Path

BUILTINS = Path(__file__).resolve().parents[1] / "emulator" / "include" / "builtins.cuh"


def compiler(source, architecture, *options):
    command = ["g++", "-xc++", "-std=c++17", "-w", "-nostdinc", f"-I{sys.argv[2]}", "-include", BUILTINS]
    command += [f"-D__CUDA_ARCH__={architecture}", *options, "-"]
    return subprocess.run(command, input=source, capture_output=True, text=True, check=False)


def declared(source, architecture, words, scope=""):
    """A word is a name of the scope if a using-declaration finds it."""
    probes = "".join(f"namespace probe_{i} {{ using {scope}::{word}; }}\n" for i, word in enumerate(words))
    log = compiler(f'{source}#line 1 "probes"\n{probes}', architecture, "-fsyntax-only").stderr
    refused = {int(line) - 1 for line in re.findall(r"^probes:(\d+):\d+: error: (?!.*namespace)", log, re.M)}
    return {word for i, word in enumerate(words) if i not in refused}


def macros(source, architecture):
    return set(re.findall(r"^#define (\w+)", compiler(source, architecture, "-E", "-dM").stdout, re.M))


def global_names(headers):
    source = "".join(f'#include "kiln/{header.name}"\n' for header in headers)
    names = set()
    for architecture in 750, 1200:
        text = compiler(source, architecture, "-E", "-P")
        assert text.returncode == 0, text.stderr
        words = sorted(set(re.findall(r"\b[A-Za-z_]\w*", text.stdout)) - {"namespace", "operator"})
        names |= declared(source, architecture, words) - declared("", architecture, words)
        names |= macros(source, architecture) - macros("", architecture)
    return names


def main():
    folder = Path(sys.argv[2], "kiln")
    released = dict(line.split(": ") for line in Path(sys.argv[1]).read_text().splitlines())
    prelude, others = (set(released[key].split()) for key in ("prelude.cuh", "cluster.cuh"))
    problems = []
    for headers, wanted in (
        ([folder / "prelude.cuh"], prelude),
        (folder.glob("*.cuh"), prelude | others | {"kiln"}),
    ):
        found = global_names(sorted(headers, key=lambda header: header.name != "prelude.cuh"))
        problems += [
            f"{name} is a new global name: put it in namespace kiln" for name in sorted(found - wanted)
        ]
        problems += [f"the released name {name} is gone" for name in sorted(wanted - found)]
    tiles = Path(sys.argv[3]).read_text().split()
    kept = declared('#include "kiln/tiles.cuh"\n', 1200, tiles, "kiln")
    problems += [f"the released name kiln::{name} is gone" for name in tiles if name not in kept]
    return "\n".join(problems) or print(f"prelude: {len(prelude)} released names, and no other")


if __name__ == "__main__":
    sys.exit(main())
