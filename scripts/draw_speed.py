"""Draws the ratios in docs/speed.md as docs/speed.png: python scripts/draw_speed.py [OUT.png]"""

import json
import sys
from pathlib import Path

from matplotlib.figure import Figure

DOCS = Path(__file__).parents[1] / "docs"
PEERS = {  # by the table's heading: the name and the colour
    "× SB3": ("Stable-Baselines3", "#0072B2"),  # noqa: RUF001
    "× SBX": ("SBX (JAX)", "#56B4E9"),  # noqa: RUF001
    "× RLtools": ("RLtools (C++)", "#E69F00"),  # noqa: RUF001
}
_BEHIND_A_LABEL = {"facecolor": "white", "edgecolor": "none", "pad": 0.5}


def ratios() -> dict[str, dict[str, float]]:
    """For each workload of the page's table, rltrain's speed over that of each peer."""
    blocks = (DOCS / "speed.md").read_text(encoding="utf-8").split("\n\n")
    table = next(block for block in blocks if block.startswith("| workload |"))
    header, _, *rows = ([x.strip(" *") for x in line.split("|")] for line in table.splitlines())
    return {
        row[1]: {
            peer: float(cell.split()[0])
            for peer, cell in zip(header, row, strict=True)
            if peer in PEERS and cell
        }
        for row in rows
    }


def draw(path: Path) -> None:
    workloads = ratios()
    figure = Figure(figsize=(9.6, 3.3), dpi=160, layout="constrained")
    axes = figure.subplots()
    for place, (peer, (name, colour)) in enumerate(PEERS.items()):
        bars = {
            at + 0.28 * (place - 1): each[peer]
            for at, each in enumerate(workloads.values())
            if peer in each
        }
        drawn = axes.bar(list(bars), list(bars.values()), 0.26, color=colour, label=f"over {name}")
        axes.bar_label(
            drawn,
            fmt=lambda x: f"{x:.{1 if x >= 1 else 2}f}",
            size=8,
            padding=2,
            bbox=_BEHIND_A_LABEL,
        )
    axes.axhline(1, color="#555555", lw=0.8, ls="--", zorder=0, label="as fast as the peer")
    axes.set_xticks(range(len(workloads)), workloads, size=8.5)
    axes.set_ylabel("rltrain's steps a second,\nas a multiple of the peer's", size=9)
    axes.margins(x=0.04, y=0.08)
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=4, frameon=False, fontsize=9)
    # A test reads the description, to see that the picture has kept up with the page.
    figure.savefig(path, metadata={"Description": json.dumps(workloads)})


if __name__ == "__main__":
    (out,) = sys.argv[1:] or [DOCS / "speed.png"]
    draw(Path(out))
