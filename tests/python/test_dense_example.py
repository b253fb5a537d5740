"""hosts/examples/feed_forward.c, which checks itself against the CPU providers."""

import os
import subprocess

from kiln import _paths


def test_the_feed_forward_block(device, tmp_path):
    folder, ini = _paths.native_folder(), tmp_path / "kiln.ini"
    ini.write_text(f"[kiln]\ndevice = {'cuda:0' if device == 'cuda' else 'cpu'}\n")
    program = folder / "examples" / ("feed_forward.exe" if os.name == "nt" else "feed_forward")
    result = subprocess.run(
        [program, folder / _paths.library_name("kiln"), ini], capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout + result.stderr
    assert ("which is right" if device == "cuda" else "no GPU result was checked") in result.stdout
