"""The saved results of the benchmarks: Kiln's, joined with its peers'."""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
BENCH = ROOT / "tests/bench"
RESULTS = BENCH / "h100"


@dataclass
class Row:
    """Times are microseconds."""

    name: str
    input: str
    floor: float
    kiln: float
    original: float | None
    others: dict[str, float]

    @property
    def fastest_peer(self) -> float:
        return min([*self.others.values(), self.original or float("inf")])


def read(file: Path) -> Any:
    return json.loads(file.read_bytes())


def kernel_rows(pattern: str) -> list[Row]:
    """A peer that was timed in Kiln's own run counts with that time, and not with its saved one."""
    saved = read(BENCH / "peers-h100.json")["rows"] | read(BENCH / "state-space-h100.json")["rows"]
    measured = read(RESULTS / "yardstick.json")["rows"] | read(RESULTS / "state-space.json")["rows"]
    for name, in_turn in read(RESULTS / "dense.json")["rows"].items():
        measured[name] |= in_turn
    if missing := {name for name in saved.keys() - measured.keys() if not name.startswith("host.")}:
        raise SystemExit(f"{RESULTS} has no time for {', '.join(sorted(missing))}")
    rows = []
    for name in filter(re.compile(pattern).match, measured):
        ours, peers = measured[name], saved.get(name, {}).get("us", {})
        others = {label: us for label, us in (peers | ours["us"]).items() if label != "module"}
        rows.append(
            Row(name, ours["input"], ours["floor"], ours["us"]["module"], peers.get("module"), others)
        )
    return rows


def model_rows() -> dict[str, dict[str, dict[str, float]]]:
    """For each row, the figures of `kiln`, `upstream` and `plain`."""
    saved = read(BENCH / "models-h100.json")["rows"]
    return {name: saved[name] | ours for name, ours in read(RESULTS / "models.json")["rows"].items()}
