"""Prints the totals in a file of plain frames, with cbor2 alone."""

import io
import sys
from decimal import Decimal
from pathlib import Path

import cbor2

data = Path(sys.argv[1]).read_bytes()
stream = io.BytesIO(data)
entries = []
while stream.tell() < len(data):
    frame = cbor2.load(stream)
    assert frame["version"] in (1, 2)
    entries += frame["catalogue"]["entries"]
    devices, measures, series = (
        [e[kind] for e in entries if kind in e] for kind in ("device", "measure", "series")
    )
    for group in frame["groups"]:
        device = dict(devices[group["device"]]["dimensions"])["device"]
        for block in group["blocks"]:
            name = measures[series[block["series"]]["measure"]]["name"]
            total = block["total"]
            values = ", ".join(
                f"{key} {Decimal(total[key]).scaleb(block['exponent'])}" for key in ("sum", "min", "max")
            )
            counts = [item[2] if len(item) > 2 else 1 for item in block["items"]]
            print(f"{device} {name}: count {total['count']}, {values}, items of {counts}")
