import os
import socket
import subprocess
import sys
from pathlib import Path


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def test_two_processes_with_one_cold_cache_match_one_process(device, tmp_path):
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    address = ["--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    loopback = {"GLOO_SOCKET_IFNAME": "lo"} if sys.platform == "linux" else {}
    result = subprocess.run(
        [*torchrun, *address, str(Path(__file__).with_name("optimizer_worker.py")), device],
        env={**os.environ, **loopback, "KILN_CACHE": str(tmp_path)},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert result.returncode == 0, result.stderr
    assert result.stdout.count("agrees") == 2
    assert device == "cpu" or any(tmp_path.glob("multi_tensor_adam-*"))
