"""Draws docs/bytes.svg from what billed.py prints, given on standard input."""

import re
import sys

BARS = [("Rival at QoS 1", "#b8c2cc"), ("Weir over MQTT", "#0b7285"), ("Weir over datagrams", "#0a3d47")]
LEFT, SCALE, ROW = 140, 440, 56
# A data set's name, then the rival's bytes over Weir's: payload, MQTT, datagrams, and datagrams for both.
TABLE_ROW = re.compile(r"^(\S+) +[\d.]+ +([\d.]+) +([\d.]+) +[\d.]+$", re.MULTILINE)


def text(x: float, y: float, words: str, anchor: str = "start") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}">{words}</text>'


def bar(x: float, y: float, width: float, colour: str) -> str:
    return f'<rect x="{x:.0f}" y="{y:.0f}" width="{width:.0f}" height="12" fill="{colour}"/>'


def main() -> None:
    table = sys.stdin.read().split("Rival with totals")[1].split("\n\n")[0]
    rows = TABLE_ROW.findall(table)
    title = "Billed bytes beside a purpose-built coder with exact totals. Shorter is better."
    parts = [text(12, 22, title)]
    for x, (name, colour) in zip((LEFT, LEFT + 130, LEFT + 270), BARS, strict=True):
        parts += [bar(x, 36, 12, colour), text(x + 17, 47, name)]
    for index, (name, over_mqtt, over_datagrams) in enumerate(rows):
        top = 66 + index * ROW
        parts.append(text(LEFT - 10, top + 25, name, "end"))
        for place, share in enumerate([1, 1 / float(over_mqtt), 1 / float(over_datagrams)]):
            y, width = top + place * 14, share * SCALE
            parts += [bar(LEFT, y, width, BARS[place][1]), text(LEFT + width + 6, y + 11, f"{share:.0%}")]
    size = f'width="680" height="{66 + len(rows) * ROW}"'
    print(f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13">')
    print(f'<rect {size} fill="white"/>', *parts, "</svg>", sep="\n")


if __name__ == "__main__":
    main()
