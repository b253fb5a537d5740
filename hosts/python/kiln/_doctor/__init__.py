"""`kiln doctor` and `kiln report`: the program's own output, joined with what only Python can see."""

from __future__ import annotations

import argparse
import dataclasses
import json
import platform
import re
import subprocess
import sys
from pathlib import Path
from typing import Any

from kiln._doctor import drop_ins, pytorch
from kiln._doctor.findings import Findings, Row, pip

# The program's two lists. They end its doctor's text, after which a report says how long that took.
LISTS = re.compile(rb"\n(?:Advice|Problems)\n.*?(?=\nTook \d|\Z)", re.DOTALL)


def _examine(machine: dict[str, Any]) -> Findings:
    found = Findings()
    pytorch.examine(found, machine, is_needed=drop_ins.examine(found))
    found.advice[:0], found.problems[:0] = machine["advice"], machine["problems"]
    for row in [*machine["advice"], *machine["problems"], *found.packages]:
        for key in ("remedy", "note"):
            if text := row.get(key):
                row[key] = re.sub(r"\bpip ((?:un)?install)\b", lambda match: pip(match[1]), text)
    return found


def _list(title: str, rows: list[Row]) -> list[str]:
    lines = ["", title, *([] if rows else ["  none"])]
    for row in rows:
        lines.append(f"  {row['problem']}")
        if row["remedy"]:
            lines.append("    To mend this: " + row["remedy"].replace("\n", "\n      "))
    return lines


def _joined(output: bytes, found: Findings) -> bytes:
    lines = ["", "Python packages", f"  Python {platform.python_version()}: {sys.executable}"]
    for row in found.packages:
        lines.append("  {package}  {in_use} is in use: {path}".format_map(row))
        lines += [f"    {row['note']}"] if row["note"] else []
    lines += _list("Advice", found.advice) if found.advice else []
    text = "\n".join([*lines, *_list("Problems", found.problems), ""])
    return LISTS.sub(lambda _: text.encode("utf-8", "surrogateescape"), output, count=1)


def _machine(program: str, options: list[str]) -> dict[str, Any] | None:
    """None if the program fails outright. Its other run says why."""
    done = subprocess.run([program, "doctor", "--json", *options], capture_output=True)
    return json.loads(done.stdout) if done.stdout and done.returncode in (0, 1) else None


def doctor(program: str, options: list[str]) -> int:
    done = subprocess.run([program, "doctor", *options], stdout=subprocess.PIPE)
    output, status = done.stdout, done.returncode
    if output and status in (0, 1):
        machine = json.loads(output) if "--json" in options else _machine(program, options)
        if machine:
            found = _examine(machine)
            status = int(bool(found.problems))
            if "--json" in options:
                output = f"{json.dumps(machine | dataclasses.asdict(found), indent=2)}\n".encode()
            else:
                output = _joined(output, found)
    sys.stdout.buffer.write(output)
    return status


def _last_change(file: Path) -> int | None:
    return file.stat().st_mtime_ns if file.is_file() else None


def report(program: str, options: list[str]) -> int:
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--out", "-o", nargs="?")
    for name in ("--config", "--set", "--device"):
        parser.add_argument(name, nargs="?", action="append", default=[])
    given = vars(parser.parse_known_args(options)[0])
    file = Path(given.pop("out") or "kiln-report.txt")

    # Asked first, since a GPU that hangs in the self-test may answer no more.
    machine = _machine(program, [f"--{name}={value}" for name in given for value in given[name]])
    before = _last_change(file)
    try:
        status = subprocess.call([program, "report", *options])
        ending = "" if status in (0, 1) else f"\nThe program crashed, with status {status}.\n"
    except KeyboardInterrupt:
        status, ending = 1, "\nThe program was interrupted.\n"
    if _last_change(file) == before:  # it was refused
        return status
    written = file.read_bytes() + ending.encode()
    if machine:
        found = _examine(machine)
        written = _joined(written, found)
        if found.problems and not status:
            print("kiln: the report shows problems", file=sys.stderr)
            status = 1
    file.write_bytes(written)
    return int(bool(status))
