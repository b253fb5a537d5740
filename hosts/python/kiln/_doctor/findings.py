"""What the doctor finds, and the commands that it prescribes."""

from __future__ import annotations

import importlib.util
import shlex
import shutil
import subprocess
import sys
from dataclasses import dataclass, field
from typing import Optional

Row = dict[str, Optional[str]]


@dataclass
class Findings:
    """Each list is a member of the JSON report."""

    packages: list[Row] = field(default_factory=list)
    advice: list[Row] = field(default_factory=list)
    problems: list[Row] = field(default_factory=list)

    def add_package(self, package: str, in_use: str, path: object, note: str | None = None) -> None:
        self.packages.append({"package": package, "in_use": in_use, "path": str(path), "note": note})

    def add_problem(self, problem: str, *remedy: str) -> None:
        """A remedy is a line of prose, and then any commands."""
        self.problems.append({"problem": problem, "remedy": "\n".join(remedy)})


def pip(verb: str, *arguments: str) -> str:
    """The command for the running Python: a bare `pip` often belongs to another."""
    if importlib.util.find_spec("pip") or not shutil.which("uv"):
        words = [sys.executable, *(["-s"] if sys.flags.no_user_site else []), "-m", "pip", verb]
    else:
        words = ["uv", "pip", verb, "--python", sys.executable]
        arguments = tuple(each for each in arguments if each != "-y")  # uv never asks
    return (subprocess.list2cmdline if sys.platform == "win32" else shlex.join)([*words, *arguments])
