"""Compares the bytes that Weir shows its users with the kernel's count, on both links.

A real gateway and central run with certificates in a network namespace of their own, where nftables counts
every IP byte to or from the uplink's port. The gateway's meter, what its budget has spent, and the month of
`weir simulate` on the same rows must each be within 5% of that count. It needs root, iproute2 and nftables.

With no --period, three short cases run with a keep-alive of 5 s, so that a minute stands for a month.
"""

import argparse
import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from rig import WEIR, Rig

MONTH = 30 * 86_400
MAX_ERROR = 0.05
TRANSPORTS = ("mqtt", "udp")
# Set once this program runs in its own namespace.
ISOLATED = "WEIR_BENCH_ISOLATED"
# Large enough to change nothing. It is there to be charged.
BUDGET = "100GB/day"
WARM_UP_PERIODS = 2
# Seconds into a cycle, for the shortest keep-alive of 5 s.
BEFORE_FIRST_PING = 4
# The simulated file has at least this many frames, so that its first weighs as little as in a month.
SIMULATED_FRAMES = 100


class Case(NamedTuple):
    """Times are in seconds. `length` is a multiple of both the period and the spacing of the rows."""

    name: str
    period: int
    spacing: int
    length: int
    keep_alive: str | None = None
    send_every: str | None = None

    def link_settings(self) -> dict[str, str]:
        given = {"keep_alive": self.keep_alive, "send_every": self.send_every}
        return {key: value for key, value in given.items() if value}


SHORT_CASES = [
    Case("busy", 2, 1, 84, "5s"),
    Case("long period", 14, 1, 84, "5s"),
    Case("sparse", 2, 14, 84, "5s"),
]


class Counts(NamedTuple):
    kernel: float
    meter: float
    budget: float


def isolate() -> None:
    """Starts this program again in a new network namespace, unless it is in one."""
    os.environ["PATH"] += ":/usr/sbin:/sbin"
    if missing := [tool for tool in ("unshare", "ip", "nft") if not shutil.which(tool)]:
        sys.exit(f"{missing[0]} is missing; install util-linux, iproute2 and nftables")
    if ISOLATED not in os.environ:
        os.environ[ISOLATED] = "1"
        os.execvp("unshare", ["unshare", "--net", sys.executable, "-B", *sys.argv])
    # Packets are then no larger than on a real link.
    subprocess.run(["ip", "link", "set", "lo", "up", "mtu", "1500", "gso_max_size", "1500"], check=True)


def start_counting(port: int) -> None:
    rule = "meta l4proto {{ tcp, udp }} th {} {} counter name billed;"
    rules = " ".join(rule.format(end, port) for end in ("sport", "dport"))
    chain = f"chain out {{ type filter hook output priority 0; {rules} }}"
    subprocess.run(["nft", f"table inet port{port} {{ counter billed {{ }}; {chain}; }}"], check=True)


def counts(rig: Rig) -> Counts:
    listing = json.loads(rig.run("nft", "--json", "list", "counter", "inet", f"port{rig.broker}", "billed"))
    kernel = listing["nftables"][1]["counter"]["bytes"]
    return Counts(kernel, rig.metric("uplink_bytes_total"), rig.metric("budget_spent_bytes"))


def policy(case: Case) -> str:
    return f'name = "pump"\ntopic = "sdm/pump/{{device}}"\nperiod = "{case.period}s"\ntolerance.flow = 0.5\n'


def flow(second: int) -> float:
    return 20 + second * 37 % 101 / 10


def start_site(rig: Rig, weir: Path, case: Case, transport: str) -> None:
    """Starts central, and a gateway with the uplink that `weir gateway add` prints."""
    uplink = f"127.0.0.1:{rig.broker}"
    (rig.folder / "central.toml").write_text(
        f'data_dir = "central"\nhttp = "127.0.0.1:{rig.http}"\n'
        + (f'datagram.listen = "{uplink}"\n' if transport == "udp" else "")
        + f'[broker]\nlisten = "{uplink}"\ncertificates = true\npublic_url = "mqtts://{uplink}"\n'
    )
    command = [str(weir), "gateway", "add", "site-1"]
    printed = subprocess.run(command, cwd=rig.folder, check=True, capture_output=True, text=True).stdout
    settings = {"transport": transport, "budget": BUDGET} | case.link_settings()
    (rig.folder / "gateway.toml").write_text(
        f'id = "site-1"\ndata_dir = "gateway"\nhttp = "127.0.0.1:{rig.gateway_http}"\n'
        f'[local]\nlisten = "127.0.0.1:{rig.local}"\n[uplink]\n'
        + "".join(f'{key} = "{value}"\n' for key, value in settings.items())
        + printed.split("[uplink]\n")[1].split("[[stream]]")[0]
        + f"[[stream]]\n{policy(case)}"
    )
    rig.start("serving http", str(weir), "central", "--config", "central.toml")
    rig.start("is up", str(weir.with_name("weir-gateway")), "--config", "gateway.toml")


def mqtt_packet(kind: int, text: str, rest: bytes) -> bytes:
    body = len(text).to_bytes(2) + text.encode() + rest
    return bytes([kind, len(body)]) + body


def measure(rig: Rig, case: Case, start: int) -> Counts:
    """Publishes rows from `start`, and returns the bytes of `case.length` seconds after a warm-up."""
    connect, publish = 0x10, 0x30
    cycle = max(case.period, case.spacing)
    # The counts are read between two frames. With a short keep-alive they are read before the first
    # ping, because a budget is charged for a ping up to 30 s later.
    offset = min(cycle // 2, BEFORE_FIRST_PING) if case.keep_alive else cycle // 2
    first = start + WARM_UP_PERIODS * cycle + offset
    readings = []
    with socket.create_connection(("127.0.0.1", rig.local)) as device:
        device.sendall(mqtt_packet(connect, "MQTT", b"\x04\x02\x00\x00\x00\x01d"))
        device.recv(4)
        for second in range(start, first + case.length + 1):
            time.sleep(max(0, second + 0.7 - time.time()))
            if second in (first, first + case.length):
                readings.append(counts(rig))
            if (second - start) % case.spacing == 0:
                row = json.dumps({"time": second, "flow": flow(second)})
                device.sendall(mqtt_packet(publish, "sdm/pump/p1", row.encode()))
    return Counts(*(after - before for before, after in zip(*readings, strict=True)))


def simulated_megabytes(rig: Rig, weir: Path, case: Case, transport: str, start: int) -> float:
    length = max(case.length, SIMULATED_FRAMES * max(case.period, case.spacing))
    rows = (f"{second},p1,{flow(second)}\n" for second in range(start, start + length, case.spacing))
    (rig.folder / "rows.csv").write_text("time,device,flow\n" + "".join(rows))
    (rig.folder / "policy.toml").write_text(policy(case))
    options = ["--policy", "policy.toml", "--gateway", "site-1", "--transport", transport, "--lag", "700ms"]
    for key, value in ({"budget": BUDGET} | case.link_settings()).items():
        options += ["--" + key.replace("_", "-"), value]
    report = json.loads(rig.run(str(weir), "simulate", "rows.csv", "--format", "json", *options))
    return float(report["megabytes_a_month"]["weir"])


def compare(rig: Rig, weir: Path, case: Case, transport: str) -> bool:
    """Prints one line, and returns whether every figure is near enough to the kernel's."""
    start_counting(rig.broker)
    start_site(rig, weir, case, transport)
    start = (int(time.time()) // case.period + 1) * case.period
    spent = measure(rig, case, start)
    simulated = simulated_megabytes(rig, weir, case, transport, start) * 1e6 * case.length / MONTH
    figures = {"meter": spent.meter, "budget": spent.budget, "simulate": simulated}
    errors = {name: figure / spent.kernel - 1 for name, figure in figures.items()}
    print(
        f"{case.name} over {transport}: the kernel counted {spent.kernel:.0f} bytes in {case.length} s, "
        f"or {spent.kernel * MONTH / case.length / 1e6:.2f} MB a month; "
        + ", ".join(f"{name} {error:+.1%}" for name, error in errors.items()),
        flush=True,
    )
    return all(abs(error) <= MAX_ERROR for error in errors.values())


def run_side_by_side(weir: Path, cases: list[Case], transports: list[str]) -> Iterator[bool]:
    """The sites only wait for the clock, and each has its own ports."""

    def run(job: tuple[Case, str]) -> bool:
        with tempfile.TemporaryDirectory() as folder, closing(Rig(Path(folder))) as rig:
            return compare(rig, weir, *job)

    jobs = [(case, transport) for case in cases for transport in transports]
    with ThreadPoolExecutor(len(jobs)) as pool:
        yield from pool.map(run, jobs)


def seconds(text: str) -> int:
    units = {"s": 1, "m": 60, "h": 3_600}
    if text[-1:] not in units or not text[:-1].isdigit() or int(text[:-1]) == 0:
        raise argparse.ArgumentTypeError("write a time as in 30s, 1m or 2h")
    return int(text[:-1]) * units[text[-1]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--weir", type=Path, default=WEIR, help="the program, with weir-gateway beside it")
    parser.add_argument("--transport", choices=TRANSPORTS, help="measure only this link")
    parser.add_argument("--period", type=seconds, help="run one case with this period, such as 1m")
    parser.add_argument("--length", type=seconds, default="20m", help="how long that case is measured")
    parser.add_argument("--spacing", type=seconds, default="1s", help="the time between its rows")
    parser.add_argument("--keep-alive", help="its uplink.keep_alive")
    parser.add_argument("--send-every", help="its uplink.send_every")
    options = parser.parse_args()
    cases = SHORT_CASES
    if options.period:
        if options.length % options.period or options.length % options.spacing:
            parser.error("--length must be a multiple of --period and of --spacing")
        times = (options.period, options.spacing, options.length)
        cases = [Case(f"a period of {options.period} s", *times, options.keep_alive, options.send_every)]
    isolate()
    transports = [options.transport] if options.transport else list(TRANSPORTS)
    if not all(list(run_side_by_side(options.weir.resolve(), cases, transports))):
        sys.exit(f"a figure is more than {MAX_ERROR:.0%} off the kernel's count")


if __name__ == "__main__":
    main()
