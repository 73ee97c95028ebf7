"""Benchmarks a fleet that reconnects all at once over TLS, and what each gateway costs the servers.

GATEWAYS is the fleet's size, and SETUPS names the setups to run.
"""

import json
import os
import pwd
import resource
import shutil
import subprocess
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from decimal import Decimal
from functools import cache
from pathlib import Path
from statistics import median
from typing import NamedTuple

import released
from engines import Postgres, server_usage, sqlite_size
from rig import TARGET, WEIR, Process, Rig, chosen, cpu_seconds, fetch, free_port, megabytes, until

GATEWAYS = int(os.environ.get("GATEWAYS", "1000"))
OUTAGE_MINUTES = 30
FRAMES = GATEWAYS * (1 + OUTAGE_MINUTES)
READINGS_A_FRAME = 200


class Setup(NamedTuple):
    has_postgres: bool = True
    centrals: int = 1
    has_released_central: bool = False
    has_released_gateways: bool = False

    def weir(self) -> str:
        return released.programs().weir if self.has_released_central else WEIR

    def fleet(self) -> str:
        return (
            released.programs().fleet
            if self.has_released_gateways
            else str(TARGET / "release/examples/fleet")
        )

    def __str__(self) -> str:
        gateways = f"gateways of {released.COMMIT}" if self.has_released_gateways else "gateways"
        centrals = "one central" if self.centrals == 1 else f"{self.centrals} centrals"
        centrals += f" of {released.COMMIT}" if self.has_released_central else ""
        servers = "Mosquitto and PostgreSQL" if self.has_postgres else "with its own broker and SQLite"
        return f"{GATEWAYS:,} {gateways}; {centrals}, {servers}"


SETUPS = {
    "sqlite": Setup(has_postgres=False),
    "postgres": Setup(),
    "released-central": Setup(has_released_central=True),
    "released-gateways": Setup(has_released_gateways=True),
    "released-both": Setup(has_released_central=True, has_released_gateways=True),
    "two-centrals": Setup(centrals=2),
}


class Backlog(NamedTuple):
    """What the storm after the outage took. The CPU time is that of central and the database."""

    seconds: float
    cpu_ms_a_frame: float


def issue_credentials(rig: Rig, weir: str) -> Path:
    """Issues the fleet's credentials into an SQLite store, which each setup then copies."""
    config = f"data_dir = 'central'\n[broker]\ncertificates = true\nlisten = '127.0.0.1:{rig.broker}'\n"
    (rig.folder / "central.toml").write_text(config)

    def issue(number: int) -> None:
        add = [weir, "gateway", "add", f"site-{number}"]
        subprocess.run(add, cwd=rig.folder, check=True, capture_output=True)

    # The first call creates the store and the certificate authority.
    issue(0)
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(issue, range(1, GATEWAYS)))
    return rig.folder


def start_servers(rig: Rig, setup: Setup, store: str, credentials: Path) -> dict[str, list[Process]]:
    """Starts the centrals. With PostgreSQL as the store, the broker is Mosquitto."""
    place = f"url = 'mqtts://127.0.0.1:{rig.broker}'" if store else f"listen = '127.0.0.1:{rig.broker}'"
    for index in range(setup.centrals):
        http = free_port() if index else rig.http
        config = f"store = '{store}'\n" if store else ""
        config += f"data_dir = 'central{index}'\nhttp = '127.0.0.1:{http}'\nquery.max_time = '10m'\n"
        (rig.folder / f"{index}.toml").write_text(f"{config}[broker]\ncertificates = true\n{place}\n")
        shutil.copytree(credentials / "central/authority", rig.folder / f"central{index}/authority")
    for folder in credentials.glob("site-*-credentials"):
        (rig.folder / folder.name).symlink_to(folder)
    rig.measure(setup.weir(), "restore", str(credentials / "central/weir.db"), "--config", "0.toml")
    servers = {}
    if store:
        files = {"cafile": "ca.pem", "certfile": "central.pem", "keyfile": "central.key"}
        tls = "".join(f"{key} central0/authority/{name}\n" for key, name in files.items())
        user = pwd.getpwuid(os.getuid()).pw_name
        servers["Mosquitto"] = [rig.mosquitto(rig.broker, f"{tls}require_certificate true\nuser {user}\n")]
    servers["central"] = [start_central(rig, setup, index) for index in range(setup.centrals)]
    return servers


def start_central(rig: Rig, setup: Setup, index: int) -> Process:
    ready = "connected to" if setup.has_postgres else "serving http"
    return rig.start(ready, setup.weir(), "central", "--config", f"{index}.toml")


def store_size(rig: Rig, postgres: Postgres | None) -> int:
    return postgres.size() if postgres else sqlite_size(rig.folder / "central0/weir.db")


def time_sum(rig: Rig, hundredths: int) -> None:
    """Checks the sum of a measure over the fleet against what the gateways read, and prints a median time."""
    runs = []
    for _ in range(3):
        began = time.perf_counter()
        answer = fetch(rig.http, "/api/v1/query", {"sql": "SELECT sum(a) FROM load"})
        runs.append(time.perf_counter() - began)
        cell = json.loads(answer, parse_float=Decimal)["rows"][0][0]
        if not cell["low"] * 100 == cell["high"] * 100 == hundredths:
            raise RuntimeError(f"central has {cell}, and the gateways read {hundredths} hundredths")
    print(f"    the sum of a measure over the fleet is exact, and takes {median(runs):.3f} s", flush=True)


def compact(rig: Rig, postgres: Postgres | None) -> None:
    """Compacts whatever the centrals, which have stopped, did not compact in the background."""
    with server_usage(postgres) as server:
        usage = rig.measure(WEIR, "compact", "--db", postgres.url if postgres else "central0/weir.db")
    print(f"  weir compact: {usage.seconds:.1f} s, {usage.megabytes:,.0f} MB")
    costs = {"weir": usage.cpu_seconds} | ({"PostgreSQL": server.cpu_seconds} if postgres else {})
    show("CPU a frame", {name: seconds * 1e3 / FRAMES for name, seconds in costs.items()}, "ms")
    if postgres:
        postgres.vacuum()
    size = store_size(rig, postgres) / FRAMES
    print(f"    the whole store has {size:,.0f} bytes a frame, or {size / READINGS_A_FRAME:.2f} a reading")


def show(label: str, figures: dict[str, float], unit: str) -> None:
    print(f"    {label}: " + ", ".join(f"{name} {value:,.2f} {unit}" for name, value in figures.items()))


def storms(rig: Rig, setup: Setup, postgres: Postgres | None, credentials: Path) -> Backlog:
    servers = start_servers(rig, setup, postgres.url if postgres else "", credentials)
    command = [setup.fleet(), str(rig.broker), str(GATEWAYS)]
    gateways = subprocess.Popen(command, cwd=rig.folder, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    rig.processes.append(gateways)

    def tell(line: object) -> bytes:
        assert gateways.stdin and gateways.stdout
        gateways.stdin.write(f"{line}\n".encode())
        gateways.stdin.flush()
        return bytes(gateways.stdout.readline())

    def cpu() -> dict[str, float]:
        used = {name: sum(map(cpu_seconds, processes)) for name, processes in servers.items()}
        used |= {"PostgreSQL": postgres.cpu_seconds()} if postgres else {}
        return used | {"load generator": cpu_seconds(gateways)}

    def memory(field: str) -> dict[str, float]:
        return {
            name: sum(megabytes(each, field) for each in processes) for name, processes in servers.items()
        }

    idle, costs = memory("VmRSS"), {}
    for name, minutes in [("first contact", 1), ("no backlog", 0), ("after an outage", OUTAGE_MINUTES)]:
        tell(minutes)
        until(lambda: '"online"' not in fetch(rig.http, "/api/v1/status"), pause=0.5)
        before, stored = cpu(), store_size(rig, postgres)
        outcome = json.loads(tell("go"))
        costs[name] = {server: (used - before[server]) * 1e3 / GATEWAYS for server, used in cpu().items()}
        seconds = outcome["seconds"]
        print(f"  {name}, {minutes} frames each: all delivered in {max(seconds):.1f} s, ", end="")
        print(f"half in {median(seconds):.1f} s; {outcome['bytes'] / GATEWAYS:,.0f} bytes billed a gateway")
        show("CPU a gateway", costs[name], "ms")
        if name == "first contact":
            grown = {
                server: (used - idle[server]) * 1e3 / GATEWAYS for server, used in memory("VmRSS").items()
            }
            show("memory a connected gateway", grown, "kB")
    per_frame = {
        server: (used - costs["no backlog"][server]) / minutes for server, used in costs[name].items()
    }
    show("CPU a frame of 50 series", per_frame, "ms")
    show("peak memory", memory("VmHWM"), "MB")
    growth = store_size(rig, postgres) - stored
    print(f"    the store grew by {growth / GATEWAYS / minutes:,.0f} bytes a frame")
    time_sum(rig, outcome["hundredths"])

    if not setup.has_released_central:
        for process in [*servers["central"], gateways]:
            process.terminate()
            process.wait()
        compact(rig, postgres)
        start_central(rig, setup, 0)
        time_sum(rig, outcome["hundredths"])
    return Backlog(max(seconds), per_frame["central"] + per_frame.get("PostgreSQL", 0))


def compare(new: Backlog, old: Backlog) -> None:
    times = f"{new.seconds:.1f} s against {old.seconds:.1f} s"
    print(
        f"  {GATEWAYS * OUTAGE_MINUTES:,} frames: {times}, or {old.seconds / new.seconds:.1f} times as fast"
    )
    costs = f"{new.cpu_ms_a_frame:.2f} ms against {old.cpu_ms_a_frame:.2f} ms"
    print(f"  CPU a frame, central and PostgreSQL together: {costs}")


def fleet(new_rig: Callable[[], Rig]) -> None:
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most_files, 4 * GATEWAYS + 1024), most_files))
    credentials = cache(lambda weir: issue_credentials(new_rig(), weir))
    backlogs = {}
    for name in chosen("SETUPS", list(SETUPS)):
        setup = SETUPS[name]
        print(f"{name}: {setup}", flush=True)
        rig = new_rig()
        with ExitStack() as stack:
            stack.callback(rig.close)
            postgres = Postgres(rig) if setup.has_postgres else None
            if postgres:
                stack.callback(postgres.stop)
            backlogs[setup] = storms(rig, setup, postgres, credentials(setup.weir()))
    for setup, new in backlogs.items():
        old = backlogs.get(setup._replace(has_released_central=True))
        if old and not setup.has_released_central:
            print(f"{setup}, against a central of {released.COMMIT}")
            compare(new, old)
