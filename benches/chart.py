"""Draws the comparison as bars: each workload's speed over Triton's, beside the library's."""

import argparse
import json
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from report import Entry, Row

COLOURS = {"tilecall": "#1b6ca8", "library": "#b8c2cc"}
LABELS = {"tilecall": "tilecall", "library": "PyTorch, cuBLAS or cuDNN"}
# Longer bars are cut here, and their figures tell the rest.
LONGEST = 1.5


def draw(rows: list[Row], path: Path) -> None:
    timed = [(row, us) for row in rows if (us := row["triton"].us)]
    figure = Figure(figsize=(8, 1.4 + 0.3 * len(timed)), layout="constrained")
    axes = figure.subplots()
    for who, shift in ("tilecall", -0.2), ("library", 0.2):
        speeds = {
            at + shift: us / own for at, (row, us) in enumerate(timed) if (own := row[who].us)
        }
        lengths = [min(speed, LONGEST) for speed in speeds.values()]
        bars = axes.barh(list(speeds), lengths, 0.4, color=COLOURS[who], label=LABELS[who])
        axes.bar_label(bars, [f"{speed:.2f}" for speed in speeds.values()], padding=2, fontsize=7)
    axes.axvline(1, color="black", linewidth=0.8, zorder=0)
    axes.set_yticks(range(len(timed)), [row.name for row, _ in timed], fontsize=8)
    axes.set(xlim=(0, LONGEST + 0.1), ylim=(len(timed) - 0.4, -0.6), xlabel="speed over Triton")
    axes.set_title(rows[0].machine, fontsize=9)
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside lower center", ncols=2, frameon=False)
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "tilecall"}):
        figure.savefig(path, metadata={"Date": None} if path.suffix == ".svg" else None)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("times", type=Path, help="what `compare.py --json` wrote")
    parser.add_argument("chart", type=Path)
    options = parser.parse_args()
    rows = [
        Row(**row | {"entries": {who: Entry(**entry) for who, entry in row["entries"].items()}})
        for row in json.loads(options.times.read_text())
    ]
    draw(rows, options.chart)


if __name__ == "__main__":
    main()
