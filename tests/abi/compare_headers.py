"""Fails unless today's headers keep every layout, constant, type, function and macro of the frozen ones.

usage: compare_headers.py CURRENT_FOLDER            prints its facts, to be frozen
       compare_headers.py CURRENT_FOLDER FROZEN     compares them with such a file, or another folder
"""

import json
import re
import subprocess
import sys
from pathlib import Path
from typing import Any

# Passing more than a limit allowed is an error, so these may rise.
MAY_RISE = {"KILN_MAX_PARAMS", "KILN_MAX_TUNING", "KILN_MAX_CONSTANTS"}
PUBLIC_NAME = r"\b(?:kiln|KILN)_\w+"
MPI_FLAGS = re.findall(r"-I\S+", subprocess.check_output(["mpicc", "-show"], text=True))


def ask_clang(folder: str, headers: list[Path], *options: str) -> str:
    source = "".join(f"#include <kiln/{header.name}>\n" for header in headers)
    command = ["clang", "-std=c11", "-I", folder, *MPI_FLAGS, *options, "-xc", "-"]
    return subprocess.run(command, input=source, check=True, stdout=subprocess.PIPE, text=True).stdout


def structs(folder: str, headers: list[Path]) -> dict[str, tuple[list[str], int]]:
    """Each struct's lines of "OFFSET | TYPE NAME", and its size."""
    dump = ask_clang(folder, headers, "-fsyntax-only", "-Xclang", "-fdump-record-layouts-complete")
    dump = re.sub(r"\(unnamed at .*?\)", "", dump)
    return {
        name: ([" ".join(line.split()) for line in body.splitlines()], int(size))
        for name, body, size in re.findall(r" 0 \| struct (kiln_\w+)\n(.*?)\n +\| \[sizeof=(\d+)", dump, re.S)
    }


def names(folder: str, headers: list[Path]) -> dict[str, str]:
    """The value of each enumerator and numeric macro, the parameters of other macros, and each type."""
    found = {}
    for node in json.loads(ask_clang(folder, headers, "-fsyntax-only", "-Xclang", "-ast-dump=json"))["inner"]:
        if node["kind"] in ("TypedefDecl", "FunctionDecl", "VarDecl"):
            found[node["name"]] = node["type"]["qualType"]
        value = -1
        for item in node["inner"] if node["kind"] == "EnumDecl" else []:
            value = next((int(each["value"]) for each in item.get("inner", []) if "value" in each), value + 1)
            if item["kind"] == "EnumConstantDecl":
                found[item["name"]] = str(value)
    macros = ask_clang(folder, headers, "-E", "-dM")
    for name, parameters, body in re.findall(r"#define (\w+)(\(.*?\))? (.*)", macros):
        found[name] = body if body.isdigit() else "a macro" + re.sub(r"\w+", "_", parameters)
    return found


def keeps_layout(old: tuple[list[str], int], new: tuple[list[str], int]) -> bool:
    """A struct that starts with `size` may grow, but not into padding, which older callers leave unset."""
    (old_lines, old_size), (new_lines, _) = old, new
    if any(line.endswith("| uint32_t size") for line in old_lines[1:]):
        # It holds one that may grow, so it cannot cross a library's boundary, and only its members must stay.
        return {line.split("|")[1] for line in old_lines} <= {line.split("|")[1] for line in new_lines}
    if old_lines[0] != "0 | uint32_t size":
        return old == new
    added = new_lines[len(old_lines) :]
    return new_lines[: len(old_lines)] == old_lines and all(
        int(line.split()[0]) >= old_size for line in added
    )


def public_facts(folder: str) -> dict[str, Any]:
    """Structs are under "struct NAME". A name that appears only in a header below the top ones is private."""
    headers = sorted(Path(folder, "kiln").glob("*.h"))
    text = "".join(header.read_text() for header in headers)
    public = set(re.findall(PUBLIC_NAME, text))
    layouts, values = structs(folder, headers), names(folder, headers)
    defined = set(re.findall(r"struct (kiln_\w+) {", text))
    assert defined <= set(layouts) and values["KILN_FAILED"] == "4", "Clang's output has another form"
    facts = {f"struct {name}": layout for name, layout in layouts.items() if name in public}
    return facts | {name: value for name, value in values.items() if name in public}


def main(current: str, frozen: str = "") -> int:
    if not frozen:
        print(*map(json.dumps, public_facts(current).items()), sep="\n")
        return 0
    is_folder = Path(frozen).is_dir()
    old = public_facts(frozen) if is_folder else dict(map(json.loads, Path(frozen).read_text().splitlines()))
    headers = sorted(Path(current, "kiln").glob("*.h"))
    old_structs = {name.split()[1]: tuple(layout) for name, layout in old.items() if " " in name}
    old_names = {name: value for name, value in old.items() if " " not in name}
    new_structs, new_names = structs(current, headers), names(current, headers)

    faults = []
    for name, layout in old_structs.items():
        new = new_structs.get(name, ([], 0))
        if not keeps_layout(layout, new):
            faults.append(f"{name} has changed: {sorted(set(layout[0]) ^ set(new[0]))}")
    for name, value in old_names.items():
        now = new_names.get(name, "gone")
        if now != value and not (name in MAY_RISE and now.isdigit() and int(now) > int(value)):
            faults.append(f"{name} was {value}, and is {now}")
    members = sum(len(lines) for lines, _ in old_structs.values())
    summary = f"abi: {members} offsets in {len(old_structs)} structs, and {len(old_names)} names, stand"
    print("\n".join(faults) or summary)
    return bool(faults)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
