"""Finds Kiln's distributions that are shadowed, mixed with others or half removed. It imports none."""

from __future__ import annotations

import base64
import csv
import hashlib
import importlib.metadata
import importlib.util
import re
from pathlib import Path

from kiln import __version__, _fla
from kiln._doctor.findings import Findings, pip

# The package that each is known by. The two that bear upstream's names have versions that end in +kiln.
PACKAGES = {
    "kiln-kernels": "kiln",
    "causal-conv1d": "causal_conv1d",
    "mamba-ssm": "mamba_ssm",
    "kiln-selective-scan": "selective_scan_cuda",
    "kiln-apex": "apex",
    "kiln-fla": "fla",
    "kiln-build": "kiln_build",
}
IN_THE_FOLDER = "in the folder of Kiln's wheels, run"


def _normalized(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


class Installed:
    """A distribution, as pip believes it to be."""

    def __init__(self, distribution: importlib.metadata.Distribution) -> None:
        metadata = distribution.metadata
        self.name, self.version = _normalized(metadata["Name"]), str(metadata["Version"])
        self.is_ours = self.name in PACKAGES and (self.name.startswith("kiln-") or "+kiln" in self.version)
        self.requirements = metadata.get_all("Requires-Dist") or []
        self.root = Path(str(distribution.locate_file(""))).resolve()
        # Not `files`, which from Python 3.12 leaves out those that are missing.
        record = csv.reader((distribution.read_text("RECORD") or "").splitlines())
        self.hashes = {row[0]: row[1] for row in record if len(row) == 3}

    def __str__(self) -> str:
        return f"{self.name} {self.version}"

    def is_leftover(self) -> bool:
        """An interrupted pip leaves its folder under another name, and from then on ignores it."""
        own = (file for file in self.hashes if re.fullmatch(r"[^/]*\.dist-info/METADATA", file))
        return not all((self.root / file).is_file() for file in own)

    def owns(self, file: Path) -> bool:
        return file.is_relative_to(self.root) and file.relative_to(self.root).as_posix() in self.hashes

    def code(self) -> list[str]:
        """Its files, but for bytecode, metadata and scripts."""
        return [
            file
            for file, digest in self.hashes.items()
            if digest.startswith("sha256=") and not re.match(r"\.\./|[^/]*\.dist-info/", file)
        ]

    def modules(self) -> dict[str, str]:
        """The file of each top-level module."""
        matches = (re.fullmatch(r"(\w+)(/__init__)?\.py", file) for file in self.hashes)
        return {match[1]: match[0] for match in matches if match}

    def has_changed(self, file: str) -> bool:
        digest = base64.urlsafe_b64encode(hashlib.sha256((self.root / file).read_bytes()).digest())
        return self.hashes[file] != f"sha256={digest.decode().rstrip('=')}"

    def reinstall(self) -> str:
        return _install(f"{self.name}=={__version__ if self.name.startswith('kiln-') else self.version}")


def _install(requirement: str) -> str:
    """Without the force, pip would say that it is satisfied already."""
    return pip("install", "--force-reinstall", "--no-deps", "--no-index", "--find-links", ".", requirement)


def _imported_file(module: str) -> Path | None:
    spec = importlib.util.find_spec(module)
    if not spec or not spec.origin:
        return None
    # Only the folder: uv may install each file as a link into its cache.
    return Path(spec.origin).parent.resolve() / Path(spec.origin).name


def _some(files: list[str]) -> str:
    return files[0] if len(files) == 1 else f"{files[0]} and {len(files) - 1} more"


def _check_files(ours: Installed, everyone: list[Installed], found: Findings) -> None:
    """At most one problem and its repair, since the repairs for the parts would undo each other."""
    code, others = ours.code(), [each for each in everyone if each is not ours]
    missing = [file for file in code if not (ours.root / file).is_file()]
    changed = [file for file in code if file not in missing and ours.has_changed(file)]
    sharers = [each for each in others if each.root == ours.root and not each.hashes.keys().isdisjoint(code)]
    shadows = {
        module: imported
        for module, file in ours.modules().items()
        if (imported := _imported_file(module)) and imported != ours.root / file
    }
    owners = {file: next((each for each in others if each.owns(file)), None) for file in shadows.values()}
    for module, file in shadows.items():
        if not owners[file]:
            stray = file.parent if file.stem == "__init__" else file
            found.add_problem(
                f"{ours} is shadowed: `import {module}` finds {file}.",
                f"rename {stray}, or keep its folder off PYTHONPATH and out of the working directory",
            )

    faults = [f"is mixed with {each}, which installed the same files" for each in sharers]
    faults += [
        f"is shadowed by {owners[file]}, whose {module} is imported"
        for module, file in shadows.items()
        if owners[file]
    ][:1]
    faults += [f"is half removed: it lacks {_some(missing)}"] if missing else []
    faults += [f"has been overwritten in {_some(changed)}"] if changed else []
    if faults:
        rivals = dict.fromkeys(each.name for each in [*sharers, *owners.values()] if each)
        removal = [pip("uninstall", "-y", *rivals)] if rivals else []
        found.add_problem(f"{ours} {', and '.join(faults)}.", IN_THE_FOLDER, *removal, ours.reinstall())


def _check_requirements(ours: Installed, everyone: list[Installed], found: Findings) -> None:
    """The drop-ins use Kiln's private names, and each other's. One that bears upstream's version tells its
    release only by the kiln-kernels that it asks for."""
    for requirement in ours.requirements:
        match = re.fullmatch(r"([\w.-]+)(?:\[.*\])?[>=]=([\w.+]+)", requirement)
        if not match or (name := _normalized(match[1])) not in PACKAGES:
            continue
        present = next((each for each in everyone if each.name == name), None)
        if name == "kiln-kernels":
            if match[2] != __version__:
                problem = f"{ours} is of Kiln {match[2]}, and is mixed with Kiln {__version__}."
                found.add_problem(problem, IN_THE_FOLDER, ours.reinstall())
        elif not present or not present.is_ours:
            state = f"is mixed with upstream's, {present.version}" if present else "lacks it"
            found.add_problem(
                f"{ours} needs Kiln's {name}, and {state}.", IN_THE_FOLDER, _install(requirement)
            )


def _list_package(package: str, everyone: list[Installed], found: Findings) -> None:
    if package == "fla":
        found.packages += filter(None, [_fla.diagnose()])
    elif file := _imported_file(package):
        owners = [each for each in everyone if each.owns(file)]
        in_use = " or ".join(map(str, owners)) or "a copy that no wheel installed"
        is_foreign = owners and not any(each.is_ours for each in owners)
        found.add_package(package, in_use, file.parent, "It is not Kiln's." if is_foreign else None)


def examine(found: Findings) -> bool:
    """Whether any distribution that needs PyTorch is installed."""
    readable = (each for each in importlib.metadata.distributions() if each.read_text("METADATA"))
    named = (Installed(each) for each in readable if "Name" in each.metadata)
    # A folder can be on the path twice, as lib and as lib64.
    everyone = list({(each.root, str(each)): each for each in named if not each.is_leftover()}.values())
    # Of two copies of a distribution, only the first on the path counts.
    ours = {each.name: each for each in reversed(everyone) if each.is_ours}
    for name, package in PACKAGES.items():
        _list_package(package, everyone, found)
        if name in ours:
            _check_files(ours[name], everyone, found)
            _check_requirements(ours[name], everyone, found)
    return bool(ours.keys() - {"kiln-kernels"})
