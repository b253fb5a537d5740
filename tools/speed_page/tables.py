"""The Markdown that a `<!-- speed: KIND ARGUMENT -->` line asks for. Each public function is a KIND."""

from collections.abc import Iterator
from statistics import geometric_mean

from .results import RESULTS, Row, kernel_rows, model_rows, read

MODEL_TITLES = {"mamba": "Mamba", "mamba2": "Mamba-2", "qwen3_5": "Qwen3.5"}


def _table(rows: list[dict[str, str]]) -> Iterator[str]:
    """A column that is empty throughout is left out."""
    titles = [title for title in rows[0] if any(row[title] for row in rows)]
    yield "| " + " | ".join(titles) + " |"
    yield "|" + "---|" * len(titles)
    for row in rows:
        yield "| " + " | ".join(row[title] for title in titles) + " |"


def _ratio(value: float) -> str:
    return f"{value:.{2 if value < 10 else 0}f}x"


def _kernel_cells(row: Row) -> dict[str, str]:
    def peer(us: float | None) -> str:
        return f"{us:,.1f} ({_ratio(us / row.kiln)})" if us else ""

    fastest = min(row.others, key=row.others.__getitem__, default="")
    is_gpu_time = not row.name.startswith("host.")
    return {
        "Row": f"`{row.name}`",
        "Largest input": row.input,
        "Kiln, µs": f"{row.kiln:,.1f}",
        "Of the limit": f"{row.floor / row.kiln:.0%}" if is_gpu_time and row.floor else "",
        "The original, µs": peer(row.original),
        "The fastest other, µs": f"{peer(row.others.get(fastest))} {fastest}".strip(),
    }


def kernels(pattern: str) -> Iterator[str]:
    rows = kernel_rows(pattern)
    yield from _table([_kernel_cells(row) for row in rows])
    gains = [row.fastest_peer / row.kiln for row in rows if row.original and not row.name.startswith("host.")]
    if gains:
        yield ""
        yield (
            f"On the {len(gains)} rows that the original ran, the speed-up over the fastest peer "
            f"has a geometric mean of {_ratio(geometric_mean(gains))}, and a minimum of {_ratio(min(gains))}."
        )


def models(_: str) -> Iterator[str]:
    yield from _table(
        [
            {
                "Row": f"`{name}`",
                **{
                    f"{title}, ms": f"{row[who]['ms']:,.1f}"
                    for who, title in [("kiln", "Kiln"), ("upstream", "The originals"), ("plain", "Plain")]
                },
                "Peak memory in that order, GB": " / ".join(
                    f"{row[who]['peak_mb'] / 1024:.2f}" for who in ("kiln", "upstream", "plain")
                ),
            }
            for name, row in model_rows().items()
        ]
    )


def headline(_: str) -> Iterator[str]:
    rows = model_rows()

    def gains(name: str) -> str:
        return " / ".join(
            _ratio(rows[name][who]["ms"] / rows[name]["kiln"]["ms"]) for who in ("plain", "upstream")
        )

    phases = {"Prefill": "prefill", "Decoding": "decode", "Training step": "train"}
    yield from _table(
        [
            {"Model": title} | {column: gains(f"{model}.{phase}") for column, phase in phases.items()}
            for model, title in MODEL_TITLES.items()
        ]
    )


def machine(_: str) -> Iterator[str]:
    run = read(RESULTS / "yardstick.json")
    yield (
        f"The tables are from an {run['card']} under Linux, with PyTorch {run['torch']}. "
        f"A copy kernel moves {run['copy_tb_per_s']:.2f} TB/s on it."
    )


def output(file: str) -> Iterator[str]:
    yield from ("```", (RESULTS / file).read_text(encoding="utf-8").rstrip(), "```")
