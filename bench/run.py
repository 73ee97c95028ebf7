"""Runs the benchmarks named, or all of them, one after another. It needs Linux and an idle machine."""

import argparse
import subprocess
import sys
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import agility
import billed
import fleet
import footprint
import gateway
import urgency
import wakeups
from rig import HERE, WEIR, Rig

import central


def new_rig(stack: ExitStack) -> Rig:
    rig = Rig(Path(stack.enter_context(tempfile.TemporaryDirectory())))
    stack.callback(rig.close)
    return rig


def monthly(_: Callable[[], Rig]) -> None:
    """It has a process of its own, because it moves to another network namespace."""
    subprocess.run([sys.executable, HERE / "monthly.py"], check=True)


def store(_: Callable[[], Rig]) -> None:
    """It has a process of its own, so that no other benchmark needs the packages in requirements.txt."""
    subprocess.run([sys.executable, HERE / "store.py"], check=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="a CSV file, with its policy beside it")
    parser.add_argument("--sets", type=Path, required=True, help="a folder of CSV files")
    parser.add_argument("names", nargs="*")
    options = parser.parse_args()
    benchmarks: dict[str, Callable[[Callable[[], Rig]], None]] = {
        "billed": lambda _: billed.benchmark(Path(WEIR), options.sets, {}),
        "monthly": monthly,
        "throughput": gateway.throughput,
        "single-writes": gateway.single_writes,
        "module": gateway.module,
        "idle": gateway.idle,
        "wakeups": wakeups.wakeups,
        "scaling": central.scaling,
        "queries": partial(central.queries, csv=options.data.resolve()),
        "joins": central.joins,
        "alarms": urgency.alarms,
        "overload": urgency.overload,
        "fleet": fleet.fleet,
        "store": store,
        "agility": agility.agility,
        "footprint": footprint.footprint,
        "soak": footprint.soak,
    }
    if unknown := set(options.names) - set(benchmarks):
        sys.exit(f"there is no benchmark {unknown.pop()}; choose from {', '.join(benchmarks)}")
    for name in options.names or benchmarks:
        print(f"== {name}", flush=True)
        with ExitStack() as stack:
            benchmarks[name](partial(new_rig, stack))


if __name__ == "__main__":
    main()
