"""Fails unless today's headers keep every offset, member type and constant of the frozen ones.

Usage: compare_headers.py FROZEN_FOLDER CURRENT_FOLDER
"""

import re
import subprocess
import sys
from pathlib import Path

# Passing more than a limit allowed is an error, so these may rise.
MAY_RISE = {"KILN_MAX_PARAMS", "KILN_MAX_TUNING", "KILN_MAX_CONSTANTS"}


def ask_clang(folder: str, *options: str) -> str:
    command = ["clang", "-std=c11", *options, "-xc", str(Path(folder, "kiln/plugin.h"))]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def structs(folder: str) -> dict[str, list[str]]:
    """Each struct's lines of "OFFSET | TYPE NAME". One that cannot grow ends with its size."""
    dump = ask_clang(folder, "-fsyntax-only", "-Xclang", "-fdump-record-layouts-complete")
    found = {}
    for name, body in re.findall(r"0 \| struct (kiln_\w+)\n(.*?\[sizeof=.*?)\n", dump, re.DOTALL):
        lines = [" ".join(line.split()) for line in re.sub(r"\(unnamed at .*?\)", "", body).splitlines()]
        found[name] = lines[:-1] if lines[0] == "0 | uint32_t size" else lines
    return found


def names(folder: str) -> dict[str, str]:
    """The value of each enumerator and numeric macro, and the type behind each typedef."""
    tree, macros = ask_clang(folder, "-fsyntax-only", "-Xclang", "-ast-dump"), ask_clang(folder, "-E", "-dM")
    enumerators = re.findall(r"EnumConstantDecl.* (KILN_\w+) 'int'\n(?:.*\n)*?.*value: Int (-?\d+)", tree)
    typedefs = re.findall(r"TypedefDecl.* (kiln_\w+) '(.*?)'", tree)
    return dict(enumerators + typedefs + re.findall(r"#define (KILN_\w+) (\d+)\n", macros))


def main(frozen: str, current: str) -> int:
    old_structs, new_structs, old_names, new_names = (
        structs(frozen),
        structs(current),
        names(frozen),
        names(current),
    )
    assert "kiln_api" in old_structs and old_names["KILN_FAILED"] == "4", "Clang's output has another form"
    faults = [
        f"{name} has lost or moved this: {line}"
        for name, lines in old_structs.items()
        for line in lines
        if line not in new_structs.get(name, [])
    ]
    faults += [
        f"{name} was {value}, and is {new_names.get(name, 'gone')}"
        for name, value in old_names.items()
        if new_names.get(name) != value and not (name in MAY_RISE and int(new_names[name]) > int(value))
    ]
    members = sum(map(len, old_structs.values()))
    print(
        "\n".join(faults)
        or f"abi: {members} offsets and sizes, and {len(old_names)} constants and types, stand"
    )
    return bool(faults)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
