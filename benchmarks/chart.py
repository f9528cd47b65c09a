"""Draw linfuse's ratio on each workload, from files that `race.py --json` wrote, as SVG."""

import argparse
import json
from html import escape
from pathlib import Path

ROW, LEFT, SCALE = 18, 170, 320  # In pixels: a row, the labels, and a ratio of one.


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, nargs="+")
    parts, y = [], 2 * ROW
    for path in parser.parse_args().results:
        for name, row in json.loads(path.read_text())["results"].items():
            ratio = row["linfuse"]["ratio"]
            length = round(ratio * SCALE)
            colour = "#3b82f6" if ratio <= 1 else "#f59e0b"
            parts += [
                f'<text x="{LEFT - 6}" y="{y + 11}" text-anchor="end">{escape(name)}</text>',
                f'<rect x="{LEFT}" y="{y}" width="{length}" height="13" fill="{colour}"/>',
                f'<text x="{LEFT + 4}" y="{y + 11}" fill="white">{ratio:.2f}</text>',
            ]
            y += ROW
        y += ROW // 2
    x = LEFT + SCALE
    print(
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{x + SCALE * 3 // 4}" height="{y}"',
        'font-family="sans-serif" font-size="12">',
        '<rect width="100%" height="100%" fill="white"/>',
        *parts,
        f'<line x1="{x}" x2="{x}" y1="{ROW + 8}" y2="{y}" stroke="black"/>',
        f'<text x="{x}" y="{ROW}" text-anchor="middle">the fastest peer\'s time</text>',
        "</svg>",
        sep="\n",
    )


if __name__ == "__main__":
    main()
