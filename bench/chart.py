"""Draws docs/bytes.svg from the table that billed_bytes.py prints, given on standard input."""

import re
import sys

BARS = [("Weir", "#0b7285"), ("Coder with exact totals", "#6b7c8c"), ("Coder without totals", "#b8c2cc")]
LEFT, SCALE, ROW = 140, 470, 56
# A data set's name, then the coder's payload and billed bytes over Weir's, each without and with totals.
TABLE_ROW = re.compile(r"^(\S+) +[\d.]+ +[\d.]+ +([\d.]+) +([\d.]+)$", re.MULTILINE)


def text(x: float, y: float, words: str, anchor: str = "start") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}">{words}</text>'


def bar(x: float, y: float, width: float, colour: str) -> str:
    return f'<rect x="{x:.0f}" y="{y:.0f}" width="{width:.0f}" height="12" fill="{colour}"/>'


def main() -> None:
    rows = TABLE_ROW.findall(sys.stdin.read())
    title = "Billed bytes of a purpose-built coder at the same tolerance and delay. Shorter is better."
    parts = [text(12, 22, title)]
    for x, (name, colour) in zip((LEFT, LEFT + 80, LEFT + 270), BARS, strict=True):
        parts += [bar(x, 36, 12, colour), text(x + 17, 47, name)]
    for index, (name, without_totals, with_totals) in enumerate(rows):
        top = 66 + index * ROW
        parts.append(text(LEFT - 10, top + 25, name, "end"))
        for place, times in enumerate([1, float(with_totals), float(without_totals)]):
            y, width = top + place * 14, times * SCALE
            parts += [bar(LEFT, y, width, BARS[place][1]), text(LEFT + width + 6, y + 11, f"{times:.2f}×")]
    size = f'width="680" height="{66 + len(rows) * ROW}"'
    print(f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13">')
    print(f'<rect {size} fill="white"/>', *parts, "</svg>", sep="\n")


if __name__ == "__main__":
    main()
