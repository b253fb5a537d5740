"""Fails unless a checkout keeps the released ops, settings and commands.

usage: released_names.py CHECKOUT            prints its names, to be frozen
       released_names.py CHECKOUT FROZEN     compares them

A line is `SUBJECT: WORDS`. The words of a signature, whose subject ends in `()`, must stay in their places.
"""

import json
import os
import re
import subprocess
import sys
from pathlib import Path


def kiln(root, *arguments):
    """The user's own configuration could add plugins, so it is hidden."""
    settings = {**os.environ, "XDG_CONFIG_HOME": str(root / "tests/abi"), "KILN_CONFIG": ""}
    return subprocess.check_output([root / "build/linux/kiln", *arguments], env=settings, text=True)


def op_names(root):
    for op in json.loads(kiln(root, "list", "--json"))["ops"]:
        name, params = f"op {op['name']}", op["params"]
        yield f"{name}()", [f"{each['name']}/{each['direction']}/{each['kind']}" for each in params]
        yield (
            f"{name} defaults",
            [f"{each['name']}={each['fallback']}" for each in params if each["optional"]],
        )
        yield f"{name} providers", [each["name"] for each in op["providers"]]
        yield f"{name} tuning", [each["key"] for each in op["tuning"]]


def setting_names(root):
    example = (root / "config/kiln.ini").read_text()
    for section, body in re.findall(r"^\[(\w+)\]\n(.*?)(?=^;? ?\[|\Z)", example, re.M | re.S):
        yield f"section {section}", sorted(set(re.findall(r"^;? ?(\w+) =", body, re.M)))


def command_names(root):
    own_commands = kiln(root, "--help").split("\n\n")[1]
    for command in re.findall(r"^  (\w+)", own_commands, re.M):
        yield f"command {command}", sorted(set(re.findall(r"--[a-z-]+", kiln(root, command, "--help"))))


def keeps(subject, released, present):
    if subject.endswith("()"):
        return present[: len(released)] == released
    return set(released) <= set(present)


def main(checkout, frozen=None):
    root = Path(checkout).resolve()
    found = *op_names(root), *setting_names(root), *command_names(root)
    names = {subject: words for subject, words in found if words}
    if not frozen:
        return print(*(" ".join([f"{subject}:", *words]) for subject, words in names.items()), sep="\n")
    released = [line.split(":", 1) for line in Path(frozen).read_text().splitlines()]
    faults = [
        f"{subject} had{words}, and has {' '.join(names.get(subject, ['gone']))}"
        for subject, words in released
        if subject not in names or not keeps(subject, words.split(), names[subject])
    ]
    return "\n".join(faults) or print(f"names: {len(released)} released signatures and lists stand")


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
