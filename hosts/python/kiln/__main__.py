"""Runs the kiln program."""

from __future__ import annotations

import json
import os
import signal
import subprocess
import sys

from kiln import KilnError, _entry_points, _fla, _paths, extension


def _with_environment(arguments: list[str]) -> list[str]:
    """Has a command look for plugins and NVIDIA's libraries where this Python would."""
    if not arguments or arguments[0].startswith("-") or arguments[0] in ("help", "version"):
        return arguments
    searches = [f"--set=libraries.search={folder}" for folder in _paths.environment_folders()]
    plugins = [f"--set=plugins.path={folder}" for folder in _entry_points.plugin_folders()]
    return [arguments[0], *searches, *plugins, *arguments[1:]]


def _doctor(command: list[str], package: dict[str, str | None]) -> int:
    """The program's report, and what only Python can see."""
    if "--json" not in command:
        status = subprocess.call(command)
        if status in (0, 1):  # and not a wrong command line
            lines = "", "Python packages", "  {package}  {in_use} is in use: {path}".format_map(package)
            text = "\n".join([*lines, *([f"    {package['note']}"] if package["note"] else []), ""])
            sys.stdout.buffer.write(os.fsencode(text))
        return status
    done = subprocess.run(command, stdout=subprocess.PIPE)
    if done.stdout:
        print(json.dumps({**json.loads(done.stdout), "packages": [package]}, indent=2))
    return done.returncode


def _run_builder(arguments: list[str]) -> int:
    try:
        return int(extension._builder("command").main(arguments))
    except KilnError as error:
        print(f"kiln: {error}", file=sys.stderr)
        return 1


def main() -> int:
    if sys.argv[1:2] in (["with"], ["build"]):
        return _run_builder(sys.argv[1:])
    command = [str(_paths.native_folder() / _paths.program_name()), *_with_environment(sys.argv[1:])]
    if sys.argv[1:2] == ["doctor"] and not {"-h", "--help"} & {*sys.argv} and (package := _fla.diagnose()):
        return _doctor(command, package)
    if sys.platform == "win32":  # its exec does not wait for the new program
        return subprocess.call(command)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and the program would inherit that
    os.execv(command[0], command)


if __name__ == "__main__":
    sys.exit(main())
