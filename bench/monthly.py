"""Compares `weir simulate`'s megabytes a month with the kernel's count for a real gateway on the same rows.

The keep-alive is shortened so that a minute stands for a month. The rig is wire_bytes.py, which is kept
with the data sets, and needs root, iproute2 and nftables. It fails if an estimate is off by over 5%.
"""

import argparse
import importlib
import json
import subprocess
import sys
import time
from pathlib import Path
from typing import Any, NamedTuple

MONTH = 30 * 86_400
KEEP_ALIVE = "5s"
MAX_ERROR = 0.05
# Both are multiples of each case's period and spacing, in seconds.
WARM_UP, MEASURED = 28, 84


class Case(NamedTuple):
    name: str
    period: int
    spacing: int


CASES = [Case("busy", 2, 1), Case("long period", 14, 1), Case("sparse", 2, 14)]


def flow(second: int) -> float:
    return 20 + second * 37 % 101 / 10


def compare(wire: Any, binaries: Path, case: Case) -> tuple[float, float]:
    """Returns the estimate and the kernel's count, in megabytes a month."""
    policy = f'name = "s0"\ntopic = "sdm/s0/{{device}}"\nperiod = "{case.period}s"\ntolerance.flow = 0.5\n'
    with wire.site(binaries, 1, False) as site:
        site.gateway.terminate()
        site.gateway.wait()
        config = Path("gateway.toml").read_text().split("[[stream]]")[0]
        config = config.replace("[uplink]\n", f'[uplink]\nkeep_alive = "{KEEP_ALIVE}"\n')
        Path("gateway.toml").write_text(f"{config}[[stream]]\n{policy}")
        site.start_gateway()

        start = (int(time.time()) // WARM_UP + 1) * WARM_UP
        seconds = range(start, start + WARM_UP + MEASURED + 1, case.spacing)
        counts = {}
        for second in seconds:
            time.sleep(max(0, second + 0.5 - time.time()))
            counts[second] = wire.counted()
            row = json.dumps({"time": second, "flow": flow(second)})
            publish = ["mosquitto_pub", "-p", str(wire.LOCAL), "-t", "sdm/s0/p1", "-m", row]
            subprocess.run(publish, check=True)
        counted = counts[seconds[-1]] - counts[start + WARM_UP]

        # The file is longer than the trial, so that its first frame's names weigh as little as in a month.
        rows = (f"{second},p1,{flow(second)}\n" for second in range(start, start + 1_400, case.spacing))
        Path("rows.csv").write_text("time,device,flow\n" + "".join(rows))
        Path("policy.toml").write_text(policy)
        options = ["--policy", "policy.toml", "--gateway", "site-1", "--keep-alive", KEEP_ALIVE]
        report = json.loads(wire.run(site.weir, "simulate", "rows.csv", "--format", "json", *options))
    return report["megabytes_a_month"]["weir"], counted * MONTH / MEASURED / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shared", type=Path, help="the folder that holds bench/wire_bytes.py")
    parser.add_argument("--weir", type=Path, required=True)
    options = parser.parse_args()
    sys.path.append(str(options.shared.resolve() / "bench"))
    wire, binaries = importlib.import_module("wire_bytes"), options.weir.resolve().parent
    wire.isolate()
    errors = []
    for case in CASES:
        estimate, counted = compare(wire, binaries, case)
        errors.append(estimate / counted - 1)
        print(f"{case.name}: {estimate:.1f} MB estimated, {counted:.1f} MB counted ({errors[-1]:+.1%})")
    sys.exit(max(map(abs, errors)) > MAX_ERROR)


if __name__ == "__main__":
    main()
