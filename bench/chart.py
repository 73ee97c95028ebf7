"""Draws docs/bytes.svg from the table that uplink_bytes.py prints, given on standard input."""

import sys

BARS = [("Best alternative with totals", "#b8c2cc"), ("Best alternative", "#6b7c8c"), ("Weir", "#0b7285")]
LEFT, SCALE, ROW = 140, 470, 56


def text(x: float, y: float, words: str, anchor: str = "start") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}">{words}</text>'


def bar(x: float, y: float, width: float, colour: str) -> str:
    return f'<rect x="{x:.0f}" y="{y:.0f}" width="{width:.0f}" height="12" fill="{colour}"/>'


def main() -> None:
    rows = [words for words in map(str.split, sys.stdin) if len(words) == 8 and words[-1].endswith("x")]
    parts = [
        text(
            12, 22, "Bytes on the uplink at the same tolerance and delay, against Weir's. Shorter is better."
        )
    ]
    for x, (name, colour) in zip((LEFT, LEFT + 210, LEFT + 350), BARS, strict=True):
        parts += [bar(x, 36, 12, colour), text(x + 17, 47, name)]
    for index, (name, *cells) in enumerate(rows):
        *others, with_totals, weir = (float(cell.rstrip("x")) for cell in cells)
        top = 66 + index * ROW
        parts.append(text(LEFT - 10, top + 25, name, "end"))
        for place, times in enumerate([weir / with_totals, weir / max(others), 1]):
            y, width = top + place * 14, times * SCALE / 2.5
            parts += [bar(LEFT, y, width, BARS[place][1]), text(LEFT + width + 6, y + 11, f"{times:.2f}×")]
    size = f'width="680" height="{66 + len(rows) * ROW}"'
    print(f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13">')
    print(f'<rect {size} fill="white"/>', *parts, "</svg>", sep="\n")


if __name__ == "__main__":
    main()
