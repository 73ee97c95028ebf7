"""Compares Weir with the strongest rival that we could build, on any folder of CSV files.

Each figure is the rival's bytes divided by Weir's, at the same tolerance and delay, so Weir is ahead above 1.
The rival is rival.py, with its best method for each file and column. Keep-alives are left out on both sides.

  payload    The frames and the batches alone.
  MQTT       Billed bytes. The rival publishes at QoS 1 over TLS, because it may lose no batch.
  datagrams  The same rival, against Weir's datagram link.
  both       The rival has a datagram link too, which costs it as much for a batch as Weir's does for a frame.
"""

import argparse
import json
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from statistics import geometric_mean
from typing import NamedTuple

import datasets
import rival
from rig import WEIR

# The IP bytes beyond the payload of one message at QoS 1, from paho to Mosquitto over TLS, by the kernel.
QOS_1_BYTES = 222
COLUMNS = ("payload", "MQTT", "datagrams", "both")


class Result(NamedTuple):
    name: str
    frames: int
    payload_bytes: int
    # What each link adds to the frames, with central's answers.
    mqtt_overhead_bytes: int
    udp_overhead_bytes: int
    rivals: rival.Candidates

    def leads(self, candidates: list[rival.Traffic]) -> list[float]:
        """Returns a figure for each of the columns."""

        def lead(rival_bytes_a_batch: float, own_overhead: int) -> float:
            best = min(each.payload_bytes + rival_bytes_a_batch * each.batches for each in candidates)
            return best / (self.payload_bytes + own_overhead)

        return [
            lead(0, 0),
            lead(QOS_1_BYTES, self.mqtt_overhead_bytes),
            lead(QOS_1_BYTES, self.udp_overhead_bytes),
            lead(self.udp_overhead_bytes / self.frames, self.udp_overhead_bytes),
        ]


def compare(weir: Path, csv: Path) -> Result:
    with tempfile.TemporaryDirectory() as folder:
        data, frames = datasets.load(weir, csv, Path(folder)), Path(folder, "frames.cbor")
        mqtt, udp = (
            datasets.simulate(weir, csv, data.policy, "--transport", transport, "--frames", frames)
            for transport in ("mqtt", "udp")
        )
        payload = frames.stat().st_size
    overheads = [report["bytes"]["weir_billed"] - payload for report in (mqtt, udp)]
    return Result(csv.stem, mqtt["frames"], payload, overheads[0], overheads[1], rival.measure(data))


def print_table(title: str, rows: dict[str, list[float]]) -> None:
    means = [geometric_mean(column) for column in zip(*rows.values(), strict=True)]
    print(f"\n{title:24}" + "".join(f"{column:>11}" for column in COLUMNS))
    for name, leads in [*rows.items(), ("geometric mean", means)]:
        print(f"{name:24}" + "".join(f"{lead:11.2f}" for lead in leads))


def benchmark(weir: Path, folder: Path, payloads: dict[str, int]) -> None:
    """`payloads` has sizes that take the place of those that `weir` gives, by the data set's name."""
    files = sorted(folder.glob("*.csv"))
    if not files:
        sys.exit(f"there is no CSV file in {folder}")
    if unknown := set(payloads) - {csv.stem for csv in files}:
        sys.exit(f"there is no {unknown.pop()}.csv in {folder}")
    with ProcessPoolExecutor() as pool:
        measured = list(pool.map(partial(compare, weir), files))
    results = [each._replace(payload_bytes=payloads.get(each.name, each.payload_bytes)) for each in measured]
    print(f"{'Weir, bytes a frame':24}" + "".join(f"{name:>11}" for name in (*COLUMNS[:3], "frames")))
    for each in results:
        overheads = (0, each.mqtt_overhead_bytes, each.udp_overhead_bytes)
        sizes = "".join(f"{(each.payload_bytes + overhead) / each.frames:11.1f}" for overhead in overheads)
        print(f"{each.name:24}{sizes}{each.frames:11}")
    print_table("Rival with totals", {each.name: each.leads(each.rivals.with_totals) for each in results})
    print_table("Rival without", {each.name: each.leads(each.rivals.without_totals) for each in results})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path, help="it holds NAME.csv, with or without the policy NAME.toml")
    parser.add_argument("--weir", type=Path, default=WEIR, help="the program to measure")
    parser.add_argument(
        "--payloads",
        type=json.loads,
        default={},
        metavar="JSON",
        help='other sizes of all the frames of a set, as in {"pump": 81200}, such as\n'
        "those from a coder that was trained without it",
    )
    options = parser.parse_args()
    benchmark(options.weir, options.folder, options.payloads)


if __name__ == "__main__":
    main()
