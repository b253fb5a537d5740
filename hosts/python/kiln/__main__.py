"""Runs the kiln program."""

from __future__ import annotations

import os
import signal
import subprocess
import sys

from kiln import KilnError, _entry_points, _paths, extension
from kiln._blocked import explaining_blocks


def _with_environment(arguments: list[str]) -> list[str]:
    """Has a command look for plugins and NVIDIA's libraries where this Python would."""
    if not arguments or arguments[0].startswith("-") or arguments[0] in ("help", "version"):
        return arguments
    searches = [f"--set=libraries.search={folder}" for folder in _paths.environment_folders()]
    plugins = [f"--set=plugins.path={folder}" for folder in _entry_points.plugin_folders()]
    return [arguments[0], *searches, *plugins, *arguments[1:]]


def _run_program(program: str, arguments: list[str]) -> int:
    if arguments[:1] in (["doctor"], ["report"]) and not {"-h", "--help"} & {*arguments}:
        from kiln._doctor import doctor, report

        return (doctor if arguments[0] == "doctor" else report)(program, arguments[1:])
    if sys.platform == "win32":  # its exec does not wait for the new program
        return subprocess.call([program, *arguments])
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and the program would inherit that
    os.execv(program, [program, *arguments])


def main() -> int:
    try:
        if sys.argv[1:2] in (["with"], ["build"]):
            return int(extension._builder("command").main(sys.argv[1:]))
        program = str(_paths.native_folder() / _paths.program_name())
        with explaining_blocks(program):
            return _run_program(program, _with_environment(sys.argv[1:]))
    except KilnError as error:
        print(f"kiln: {error}", file=sys.stderr)
        return 1


if __name__ == "__main__":
    sys.exit(main())
