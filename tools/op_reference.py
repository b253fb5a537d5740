"""Prints docs/ops.md from the schemas of the bundled plugins. Usage: op_reference.py KILN_COMMAND"""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import Any

Row = dict[str, Any]

INTRODUCTION = """\
# Op reference

`make op-reference` generates this page from the schemas. `kiln list OP` shows the same for any plugin.

Parameters are in the order in which `call` takes them.

| Notation | Meaning |
|---|---|
| `=x` | The dtype or shape of `x`; between lists, item by item |
| `batch width-1` | Axes. A name stands for the same length throughout a call |
| `...` | Any axes, the same throughout a call |
| out, inout | Written in full; read and written. All other parameters are only read |
| in place | May be the very same view as an input |
| on host | In host memory, whatever the call's device |
| A number with dtypes | May also be a tensor of one element |

An op's section of the [configuration](configuration.md#providers-and-tuning) sets its provider and tuning.
"""


def prose(text: str | None) -> str:
    return "".join("\\" + each if each in "\\|*<[" else each for each in " ".join((text or "").split()))


def code(text: object) -> str:
    return "" if text in (None, "") else f"`{text}`".replace("|", "\\|")


def table(titles: list[str], rows: Iterable[list[str]]) -> Iterator[str]:
    yield from ("| " + " | ".join(row) + " |" for row in (titles, ["---"] * len(titles), *rows))
    yield ""


def describe_param(param: Row) -> list[str]:
    traits = [param["kind"]] + [param["direction"]] * (param["direction"] != "in")
    traits += [flag.replace("_", " ") for flag in ("optional", "in_place", "on_host") if param[flag]]
    shape = "no axes" if param["shape"] == "" else code(param["shape"])
    fields = code(param["dtypes"]), shape, code(param["fallback"]), prose(param["doc"])
    return [code(param["name"]), ", ".join(traits), *fields]


def describe_key(key: Row) -> list[str]:
    return [*(code(key[field]) for field in ("key", "provider", "fallback", "candidates")), prose(key["doc"])]


def describe_op(op: Row) -> Iterator[str]:
    yield from (f"## {op['name']}", "", prose(op["doc"]), "")
    yield from table(
        ["Parameter", "Kind", "Dtypes", "Shape", "Default", "Meaning"], map(describe_param, op["params"])
    )
    yield from ("Providers: " + ", ".join(code(provider["name"]) for provider in op["providers"]) + ".", "")
    if op["tuning"]:
        yield from table(
            ["Tuning key", "Provider", "Default", "Values", "Meaning"], map(describe_key, op["tuning"])
        )


def bundled_ops(kiln: str) -> list[Row]:
    """The user's own configuration could add plugins, so it is hidden."""
    with tempfile.TemporaryDirectory() as empty:
        settings = {**os.environ, "XDG_CONFIG_HOME": empty, "KILN_CONFIG": ""}
        ops: list[Row] = json.loads(subprocess.check_output([kiln, "list", "--json"], env=settings))["ops"]
    return ops


def page(ops: list[Row]) -> Iterator[str]:
    yield INTRODUCTION
    families = groupby((op["name"] for op in ops), lambda name: name.split(".")[0])
    index = [
        [family, ", ".join(f"[{name.split('.', 1)[1]}](#{name.replace('.', '')})" for name in names)]
        for family, names in families
    ]
    yield from table(["Family", "Ops"], index)
    for op in ops:
        yield from describe_op(op)


if __name__ == "__main__":
    print("\n".join(page(bundled_ops(sys.argv[1]))).rstrip())
