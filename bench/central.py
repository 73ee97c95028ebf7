"""Benchmarks of central: ingest, scaling, and query times against SQLite on the raw readings."""

import json
import random
import sqlite3
import time
import tomllib
from collections.abc import Callable
from datetime import datetime
from functools import partial
from pathlib import Path
from statistics import median

from rig import POLICY_FILE, TARGET, WEIR, Rig

DEVICES = 40


def scaling(new_rig: Callable[[], Rig]) -> None:
    """Times `weir simulate`, which runs the gateway's own code, and then `weir ingest` on its frames."""
    policy, chance = str(POLICY_FILE), random.Random(1)
    for devices, rows in [(100, 60_000), (1_000, 60_000), (100, 600_000), (1_000, 600_000)]:
        rig, levels = new_rig(), [[50.0] * 5 for _ in range(devices)]
        with (rig.folder / "data.csv").open("w") as file:
            file.write("time,device,a,b,c,d,e\n")
            for row in range(rows):
                levels[row % devices] = [level + chance.uniform(-0.2, 0.2) for level in levels[row % devices]]
                cells = ",".join(f"{level:.2f}" for level in levels[row % devices])
                file.write(f"{1_700_000_040 + row // devices},d{row % devices},{cells}\n")
        merging = rig.timed(WEIR, "simulate", "data.csv", "--policy", policy, "--frames", "frames.cbor")
        storing = rig.timed(WEIR, "ingest", "frames.cbor", "--db", "weir.db")
        figures = ", ".join(
            f"{name} {cost[0]:.2f} s and {cost[1]:.0f} MB"
            for name, cost in [("simulate", merging), ("ingest", storing)]
        )
        print(f"{devices * 5:5} series, {rows * 5:9,} readings: {figures}")


def joins(new_rig: Callable[[], Rig]) -> None:
    print(new_rig().run(str(TARGET / "release/examples/benchmark")), end="")


def seconds(action: Callable[[], object]) -> float:
    """Returns the median duration of five runs."""
    times = []
    for _ in range(5):
        began = time.perf_counter()
        action()
        times.append(time.perf_counter() - began)
    return median(times)


def queries(new_rig: Callable[[], Rig], csv: Path) -> None:
    """Times queries in Weir and in SQLite, with the file's rows repeated for each of 40 devices."""
    rig, policy = new_rig(), csv.with_suffix(".toml")
    table = tomllib.loads(policy.read_text())["name"]
    header, *lines = csv.read_text().splitlines()
    measures, rows = header.split(",")[2:], [line.split(",") for line in lines]
    with (rig.folder / "data.csv").open("w") as file:
        file.write(header + "\n")
        file.writelines(
            f"{row[0]},d{device},{','.join(row[2:])}\n" for row in rows for device in range(DEVICES)
        )
    report = json.loads(
        rig.run(
            WEIR,
            "simulate",
            "data.csv",
            "--policy",
            str(policy),
            "--frames",
            "frames.cbor",
            "--format",
            "json",
        )
    )
    (rig.folder / "central").mkdir()
    storing, _ = rig.timed(WEIR, "ingest", "frames.cbor", "--db", "central/weir.db")
    print(f"{report['readings']:,} readings; ingest stores {report['items'] / storing:,.0f} items a second")
    rig.run(WEIR, "compact", "--db", "central/weir.db")

    raw = sqlite3.connect(rig.folder / "raw.db")
    raw.execute(
        f"CREATE TABLE {table} (time INTEGER, device TEXT, {', '.join(f'{name} REAL' for name in measures)})"
    )
    stamped = (
        (round(datetime.fromisoformat(row[0]).timestamp() * 1000), list(map(float, row[2:]))) for row in rows
    )
    values = ((stamp, f"d{device}", *cells) for stamp, cells in stamped for device in range(DEVICES))
    raw.executemany(f"INSERT INTO {table} VALUES ({', '.join('?' * (2 + len(measures)))})", values)
    raw.execute(f"CREATE INDEX by_device ON {table} (device, time)")
    raw.commit()
    raw.executescript("VACUUM; ANALYZE; PRAGMA cache_size = -32000")
    ours, theirs = ((rig.folder / name).stat().st_size / 1e6 for name in ("central/weir.db", "raw.db"))
    print(f"store {ours:.1f} MB, SQLite {theirs:.1f} MB: {theirs / ours:.1f}x smaller")

    rig.central()
    five = ", ".join(f"{name}({measures[-1]})" for name in ("count", "sum", "avg", "min", "max"))
    for name, sql, bucket in [
        ("five aggregates of a measure", f"SELECT {five} FROM {table}", ""),
        ("the same by device", f"SELECT device, {five} FROM {table} GROUP BY device", ""),
        ("the same by hour", f"SELECT BUCKET, {five} FROM {table} GROUP BY 1", "time / 3600000"),
        ("the same for one device", f"SELECT {five} FROM {table} WHERE device = 'd7'", ""),
        ("one average", f"SELECT avg({measures[-1]}) FROM {table}", ""),
    ]:
        ours = seconds(partial(rig.query, sql.replace("BUCKET", "time_bucket('1h', time)")))
        theirs = seconds(partial(lambda text: raw.execute(text).fetchall(), sql.replace("BUCKET", bucket)))
        print(
            f"{name:30} {ours * 1e3:6.1f} ms over HTTP, SQLite {theirs * 1e3:6.1f} ms: {theirs / ours:.1f}x"
        )
