"""Runs the kiln program."""

from __future__ import annotations

import os
import signal
import subprocess
import sys

from kiln import _entry_points, _paths


def _with_environment(arguments: list[str]) -> list[str]:
    """Has a command look for plugins and NVIDIA's libraries where this Python would."""
    if not arguments or arguments[0].startswith("-") or arguments[0] in ("help", "version"):
        return arguments
    searches = [f"--set=libraries.search={folder}" for folder in _paths.environment_folders()]
    plugins = [f"--set=plugins.path={folder}" for folder in _entry_points.plugin_folders()]
    return [arguments[0], *searches, *plugins, *arguments[1:]]


def main() -> int:
    command = [str(_paths.native_folder() / _paths.program_name()), *_with_environment(sys.argv[1:])]
    if sys.platform == "win32":  # its exec does not wait for the new program
        return subprocess.call(command)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and the program would inherit that
    os.execv(command[0], command)


if __name__ == "__main__":
    sys.exit(main())
