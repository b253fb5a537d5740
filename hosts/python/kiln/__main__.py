"""Runs the kiln program."""

from __future__ import annotations

import os
import subprocess
import sys

from kiln import _paths


def main() -> int:
    command = [str(_paths.native_folder() / _paths.program_name()), *sys.argv[1:]]
    if sys.platform == "win32":  # its exec does not wait for the new program
        return subprocess.call(command)
    os.execv(command[0], command)


if __name__ == "__main__":
    sys.exit(main())
