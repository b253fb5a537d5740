"""The README's chart: the speed-up of each family of kernels."""

from statistics import geometric_mean

from .results import kernel_rows

# The pattern of a family's rows, its title, and the library that it replaces.
FAMILIES = [
    (r"scan\.", "Mamba's scan", "mamba-ssm"),
    (r"ssd\.", "Mamba-2's scan", "mamba-ssm"),
    (r"gdn\.", "gated delta rule", "FLA"),
    (r"conv\.", "causal conv1d", "causal-conv1d"),
    (r"multi\.", "optimizers, multi-tensor", "Apex"),
    (r"norm\.", "LayerNorm, RMSNorm", "Apex"),
    (r"softmax\.|rope\.", "softmax, rotary embedding", "Apex"),
    (r"dense\.", "dense layers, MLP", "Apex"),
]
WIDTH, LEFT, TOP, UNIT = 800, 200, 44, 96  # pixels; UNIT is the length of 1x
BAR, GAP = 17, 12
ORIGINAL, FASTEST = "#d9622b", "#3b7dbf"


def text(x: float, y: int, words: str, anchor: str = "start", weight: str = "normal") -> str:
    return f'<text x="{x:.0f}" y="{y}" text-anchor="{anchor}" font-weight="{weight}">{words}</text>'


def bar(y: int, colour: str, gains: list[float], against: str) -> list[str]:
    mean = geometric_mean(gains)
    end = LEFT + mean * UNIT
    return [
        f'<rect x="{LEFT}" y="{y}" width="{end - LEFT:.1f}" height="{BAR - 2}" fill="{colour}"/>',
        text(end + 6, y + 12, f"{mean:.2f}x {against} (worst of {len(gains)} rows {min(gains):.2f}x)"),
    ]


def draw() -> str:
    parts = [text(12, 24, "Kiln's speed-up on an H100: the geometric mean of each family", weight="bold")]
    y = TOP
    for pattern, title, original in FAMILIES:
        rows = [(row, row.original) for row in kernel_rows(pattern) if row.original]
        parts.append(text(LEFT - 10, y + 12, title, "end"))
        parts += bar(y, ORIGINAL, [us / row.kiln for row, us in rows], original)
        if any(row.others for row, _ in rows):
            y += BAR
            parts += bar(y, FASTEST, [row.fastest_peer / row.kiln for row, _ in rows], "the fastest peer")
        y += BAR + GAP
    parts.append(f'<path d="M{LEFT + UNIT} {TOP - 6}V{y - 6}" stroke="#222" stroke-dasharray="3"/>')
    parts.append(text(LEFT + UNIT, y + 8, "1x", "middle"))
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{y + 18}" '
            'font-family="sans-serif" font-size="13" fill="#222">',
            '<rect width="100%" height="100%" fill="#fff"/>',
            *parts,
            "</svg>\n",
        ]
    )
