"""Simulates each data set under a byte budget of 70% of what its policy needs.

It fails unless the budget is kept, 80% of it is used, and every interval holds the true answer. The true
answers come from the oracle that is kept with the data sets.
"""

import argparse
import importlib
import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any


def faults(guarantees: Any, data: Any, weir: str, folder: Path) -> Iterator[str]:
    def simulate(*options: str) -> Any:
        command = [weir, "simulate", data.csv, "--policy", data.policy, "--format", "json", *options]
        return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)

    periods = len({row.ms // data.period_ms for row in data.rows})
    free = simulate()["bytes"]["weir"]
    budget = ["--budget", f"{int(0.7 * free * 86_400_000 / data.period_ms / periods)}B/day"]
    report = simulate(*budget)
    kept, used = report["budget"], report["bytes"]["weir"] / (0.7 * free)
    print(
        f"{data.csv.stem}: {used:.1%} used; {kept['coarsened_frames']} of {report['frames']} frames coarser, "
        f"{kept['totals_only_frames']} with totals alone; the longest period is {kept['longest_period']}"
    )
    if not 0.8 <= used <= 1:
        yield f"{data.csv.stem} used {used:.1%} of its budget"
    plain = data.simulate
    data.simulate = lambda program, *options: plain(program, *options, *budget)
    check = guarantees.Check(data, weir, folder)
    for measure in data.tolerance:
        yield from check.buckets(measure)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shared", type=Path, help="the folder that holds data/ and bench/")
    parser.add_argument("--weir", required=True)
    options = parser.parse_args()
    sys.path.append(str(options.shared / "bench"))
    guarantees, found = importlib.import_module("guarantees"), list[str]()
    for data in guarantees.load_all(options.shared / "data"):
        with tempfile.TemporaryDirectory() as folder:
            found += faults(guarantees, data, options.weir, Path(folder))
    print(*found[:20], f"{len(found)} faults under budgets", sep="\n")
    sys.exit(bool(found))


if __name__ == "__main__":
    main()
