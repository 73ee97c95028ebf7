"""Benchmarks a fleet that reconnects all at once over TLS, and what each gateway costs the servers."""

import json
import os
import pwd
import resource
import signal
import sqlite3
import subprocess
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from decimal import Decimal
from pathlib import Path
from statistics import median

from rig import TARGET, WEIR, Process, Rig, cpu_seconds, fetch, free_port, megabytes, until

GATEWAYS = int(os.environ.get("GATEWAYS", "1000"))
OUTAGE_MINUTES = 30


class Postgres:
    """A PostgreSQL server with its default settings, so each commit is synced."""

    def __init__(self, rig: Rig) -> None:
        self.programs = max(Path("/usr/lib/postgresql").glob("*/bin"))
        folder, port = rig.folder / "postgres", free_port()
        self.url = f"postgres://weir@127.0.0.1:{port}/postgres"
        # The server refuses to run as root.
        user = pwd.getpwnam("nobody").pw_uid if os.getuid() == 0 else os.getuid()
        rig.folder.chmod(0o711)
        folder.mkdir()
        os.chown(folder, user, -1)
        initdb = [str(self.programs / "initdb"), "-D", str(folder), "-U", "weir", "-A", "trust", "-E", "UTF8"]
        subprocess.run(initdb, user=user, cwd=folder, check=True, capture_output=True)
        options = ["-D", str(folder), "-h", "127.0.0.1", "-p", str(port), "-k", ""]
        self.process = rig.start("ready to accept", str(self.programs / "postgres"), *options, user=user)

    def stop(self) -> None:
        self.process.send_signal(signal.SIGQUIT)
        self.process.wait()

    def size(self) -> int:
        sql = "SELECT pg_database_size(current_database())"
        return int(subprocess.check_output([self.programs / "psql", "-XAtc", sql, self.url]))


def family_cpu_seconds(process: Process) -> float:
    """Returns the CPU time of a process and of its children, running or ended."""
    ticks = 0
    for stat in Path("/proc").glob("[0-9]*/stat"):
        try:
            fields = stat.read_text().rsplit(")", 1)[1].split()
        except OSError:
            continue
        if str(process.pid) in (stat.parent.name, fields[1]):
            ticks += sum(map(int, fields[11:15]))
    return ticks / os.sysconf("SC_CLK_TCK")


def start_centrals(rig: Rig, store: str, count: int) -> dict[str, list[Process]]:
    """Issues credentials and starts the centrals. With PostgreSQL as the store, the broker is Mosquitto."""
    place = f"url = 'mqtts://127.0.0.1:{rig.broker}'" if store else f"listen = '127.0.0.1:{rig.broker}'"
    for index in range(count):
        http = free_port() if index else rig.http
        config = f"store = '{store}'\n" if store else ""
        config += f"data_dir = 'central{index}'\nhttp = '127.0.0.1:{http}'\n"
        (rig.folder / f"{index}.toml").write_text(f"{config}[broker]\ncertificates = true\n{place}\n")
        (rig.folder / f"central{index}").mkdir()
        if index:
            (rig.folder / f"central{index}/authority").symlink_to("../central0/authority")
    for number in range(GATEWAYS):
        add = [WEIR, "gateway", "add", f"site-{number}", "--config", "0.toml"]
        subprocess.run(add, cwd=rig.folder, check=True, capture_output=True)
    servers = {}
    if store:
        files = {"cafile": "ca.pem", "certfile": "central.pem", "keyfile": "central.key"}
        tls = "".join(f"{key} central0/authority/{name}\n" for key, name in files.items())
        user = pwd.getpwuid(os.getuid()).pw_name
        servers["Mosquitto"] = [rig.mosquitto(rig.broker, f"{tls}require_certificate true\nuser {user}\n")]
    ready = "connected to" if store else "serving http"
    servers["central"] = [rig.start(ready, WEIR, "central", "--config", f"{n}.toml") for n in range(count)]
    return servers


def storms(rig: Rig, postgres: Postgres | None, centrals: int) -> None:
    servers = start_centrals(rig, postgres.url if postgres else "", centrals)
    command = [str(TARGET / "release/examples/fleet"), str(rig.broker), str(GATEWAYS)]
    gateways = subprocess.Popen(command, cwd=rig.folder, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    rig.processes.append(gateways)

    def tell(line: object) -> bytes:
        assert gateways.stdin and gateways.stdout
        gateways.stdin.write(f"{line}\n".encode())
        gateways.stdin.flush()
        return bytes(gateways.stdout.readline())

    def cpu() -> dict[str, float]:
        used = {name: sum(map(cpu_seconds, processes)) for name, processes in servers.items()}
        return used | ({"PostgreSQL": family_cpu_seconds(postgres.process)} if postgres else {})

    def memory(field: str) -> dict[str, float]:
        return {
            name: sum(megabytes(each, field) for each in processes) for name, processes in servers.items()
        }

    def size() -> int:
        if postgres:
            return postgres.size()
        with closing(sqlite3.connect(rig.folder / "central0/weir.db")) as store:
            return int(
                store.execute(
                    "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
                ).fetchone()[0]
            )

    def show(label: str, figures: dict[str, float], unit: str) -> None:
        print(f"    {label}: " + ", ".join(f"{name} {value:,.2f} {unit}" for name, value in figures.items()))

    idle, costs = memory("VmRSS"), {}
    for name, minutes in [("first contact", 1), ("no backlog", 0), ("after an outage", OUTAGE_MINUTES)]:
        tell(minutes)
        until(lambda: '"online"' not in fetch(rig.http, "/api/v1/status"), pause=0.5)
        before, stored = cpu(), size()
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
    print(f"    the store grew by {(size() - stored) / GATEWAYS / minutes:,.0f} bytes a frame")

    began = time.perf_counter()
    answer = fetch(rig.http, "/api/v1/query", {"sql": "SELECT sum(a) FROM load"})
    cell = json.loads(answer, parse_float=Decimal)["rows"][0][0]
    if not cell["low"] * 100 == cell["high"] * 100 == outcome["hundredths"]:
        raise RuntimeError(f"central has {cell}, and the gateways read {outcome['hundredths']} hundredths")
    print(f"  the sum of a measure over the fleet is exact, and takes {time.perf_counter() - began:.2f} s")


def fleet(new_rig: Callable[[], Rig]) -> None:
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most_files, 4 * GATEWAYS + 1024), most_files))
    for name, centrals, shared in [
        ("one central, with its own broker and SQLite", 1, False),
        ("one central, Mosquitto and PostgreSQL", 1, True),
        ("two centrals, Mosquitto and PostgreSQL", 2, True),
    ]:
        print(f"{GATEWAYS:,} gateways; {name}", flush=True)
        rig = new_rig()
        with ExitStack() as stack:
            stack.callback(rig.close)
            postgres = Postgres(rig) if shared else None
            if postgres:
                stack.callback(postgres.stop)
            storms(rig, postgres, centrals)
