"""Draws reports of `baton bench --json` as one SVG: a row for each report, and a panel for each speed.

python3 tests/bench/plot.py bf16.json wint8.json wint4.json > docs/performance.svg
"""

import argparse
import json
from collections.abc import Iterator
from html import escape
from pathlib import Path
from typing import Any

LABELS, PANEL, GAP, BAR, HEADING = 130, 210, 30, 20, 40


def text(x: float, y: float, words: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {style}>{escape(words)}</text>'


def panel(figure: Any, left: int, top: int) -> Iterator[str]:
    """A bar for each server, and a dashed line at the limit."""
    results = figure["servers"]
    limit = next(iter(results.values()))["limit"]
    scale = PANEL / max(limit or 0, *(result["median"] for result in results.values()))
    yield text(left, top - 8, f"{figure['name']}, tokens/s")
    for row, (label, result) in enumerate(results.items()):
        y, width = top + row * BAR, scale * result["median"]
        colour = "#f28c4b" if label == "baton" else "#b8c1cb"
        yield f'<rect x="{left}" y="{y}" width="{width:.1f}" height="{BAR - 4}" fill="{colour}"/>'
        number = f"{result['median']:.{int(result['median'] < 100)}f}"
        yield text(left + 4 if width > PANEL / 2 else left + width + 4, y + 12, number)
    if limit:
        x = left + scale * limit
        yield f'<path d="M{x:.1f} {top - 3}v{len(results) * BAR + 2}" stroke="#555" stroke-dasharray="3"/>'
        yield text(x, top - 8, f"limit {limit:.0f}", 'text-anchor="end" fill="#555"')


def draw(reports: list[Any]) -> str:
    shapes, top, columns = [], 0, 0
    for report in reports:
        top += HEADING
        figures = [figure for figure in report["figures"] if figure["unit"] == "tokens/s"]
        columns = max(columns, len(figures))
        labels = report["figures"][0]["servers"]
        if report["server"]:
            shapes.append(text(8, top - 8, report["server"]["format"], 'font-weight="bold"'))
        shapes += [text(8, top + row * BAR + 12, label) for row, label in enumerate(labels)]
        for column, figure in enumerate(figures):
            shapes += panel(figure, LABELS + column * (PANEL + GAP), top)
        top += len(labels) * BAR
    size = f'width="{LABELS + columns * (PANEL + GAP)}" height="{top + 12}"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">'
    return "\n".join([opening, f'<rect {size} fill="white"/>', *shapes, "</svg>"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("reports", type=Path, nargs="+")
    print(draw([json.loads(file.read_text()) for file in parser.parse_args().reports]))


if __name__ == "__main__":
    main()
