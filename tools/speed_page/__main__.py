"""Writes the speed tables and the chart from the saved results. --check only compares them."""

import re
import sys

from . import chart, tables
from .results import ROOT

BLOCK = re.compile(r"^(<!-- speed: (\w+) ?([^\n]*) -->\n).*?^(<!-- end -->)", re.DOTALL | re.MULTILINE)


def fill(block: re.Match[str]) -> str:
    start, kind, argument, end = block.groups()
    return "\n".join([start, *getattr(tables, kind)(argument), "", end])


def main() -> str | None:
    files = {ROOT / "docs/speed.svg": chart.draw()}
    for page in ROOT / "README.md", ROOT / "docs/performance.md":
        files[page] = BLOCK.sub(fill, page.read_text(encoding="utf-8"))
    for file, text in files.items():
        if "--check" not in sys.argv:
            file.write_text(text, encoding="utf-8")
        elif file.read_text(encoding="utf-8") != text:
            return f"{file} is out of date. Run: make speed-page"
    return None


sys.exit(main())
