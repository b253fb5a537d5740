"""Runs a worker script as ranks 0 and 1 of a gloo group."""

import os
import subprocess
import sys
from pathlib import Path


def assert_both_agree(worker, device, folder):
    """`worker` gets the device, a store in `folder` and its rank, and prints "agrees" if all is well."""
    command = [sys.executable, Path(__file__).with_name(worker), device, (folder / "store").as_uri()]
    loopback = {"GLOO_SOCKET_IFNAME": "lo"} if sys.platform == "linux" else {}
    options = {"env": os.environ | loopback, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    ranks = [subprocess.Popen([*command, rank], text=True, **options) for rank in "01"]
    try:
        outputs = [rank.communicate(timeout=300)[0] for rank in ranks]
    finally:
        for rank in ranks:
            rank.kill()
    assert all("agrees" in output for output in outputs), "\n".join(outputs)
