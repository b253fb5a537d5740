"""Whether the installed PyTorch can use the GPU. Its version file says, so this spares the import."""

from __future__ import annotations

import importlib.util
import re
from pathlib import Path
from typing import Any

from kiln._doctor.findings import Findings, pip

OLDEST = (2, 4)


def _release(version: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", version)[:2]))


def _fault(version: str, cuda: str | None, machine: dict[str, Any]) -> str | None:
    if _release(version) < OLDEST:
        return "is older than 2.4, which the drop-ins need"
    for gpu in machine["devices"]:
        if not cuda:
            return f"was built without CUDA, so nothing will run on the {gpu['name']}"
        if gpu["architecture"] >= 100 and _release(cuda) < (12, 8):
            return f"was built for CUDA {cuda}, which does not know the {gpu['name']}"
        driver = _driver(machine)
        if driver and _release(cuda)[0] > _release(driver)[0]:
            return f"was built for CUDA {cuda}, but the driver serves only CUDA {driver}"
    return None


def _driver(machine: dict[str, Any]) -> str | None:
    rows = (row for row in machine["libraries"] if row["library"] == "driver" and row["chosen"])
    return next((row["version"] for row in rows), None)


def _remedy(machine: dict[str, Any]) -> tuple[str, str]:
    """Which builds PyTorch offers changes with each of its releases, so only its own page can name one."""
    if not (machine["devices"] and (driver := _driver(machine))):
        return "run", pip("install", "--upgrade", "torch")
    oldest = "12.8" if any(gpu["architecture"] >= 100 for gpu in machine["devices"]) else "12.1"
    return (
        f"take URL from PyTorch's install page, for a CUDA from {oldest} to {_release(driver)[0]}.x. "
        "Add torchvision and torchaudio if you use them",
        pip("install", "--force-reinstall", "torch", "--index-url", "URL"),
    )


def examine(found: Findings, machine: dict[str, Any], is_needed: bool) -> None:
    """`machine` is the JSON report of the program's own doctor."""
    spec = importlib.util.find_spec("torch")
    file = Path(spec.origin).with_name("version.py") if spec and spec.origin else None
    text = file.read_text("utf-8") if file and file.is_file() else ""
    values = dict(re.findall(r"""^(\w+)(?::.*?)? = ['"](.*)['"]""", text, re.MULTILINE))
    if not file or "__version__" not in values:
        if is_needed:
            found.add_problem("PyTorch is not installed, and the drop-ins need it.", *_remedy(machine))
        return
    version, cuda = values["__version__"], values.get("cuda")
    found.add_package("torch", f"PyTorch {version} for {f'CUDA {cuda}' if cuda else 'the CPU'}", file.parent)
    if fault := _fault(version, cuda, machine):
        found.add_problem(f"PyTorch {version} {fault}.", *_remedy(machine))
