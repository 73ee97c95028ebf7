"""The benchmarks' test rig: starts processes on loopback in a scratch folder, and reads their CPU and memory
use from the kernel."""

import json
import os
import socket
import subprocess
import sys
import tempfile
import time
import urllib.error
import urllib.request
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
TARGET = Path(os.environ.get("CARGO_TARGET_DIR", HERE.parent / "target")).resolve()
WEIR = str(TARGET / "release/weir")
GATEWAY = str(TARGET / "release/weir-gateway")
SMALL_GATEWAY = str(TARGET / "small/weir-gateway")
PULLEY_GATEWAY = str(TARGET / "small/pulley/weir-gateway")
LOAD = str(TARGET / "release/examples/load")
POLICY_FILE = HERE.parent / "cli/src/commands/eval/load.toml"
POLICY = POLICY_FILE.read_text()
Process = subprocess.Popen[bytes]


@dataclass
class Usage:
    """What some work cost. `megabytes` is its peak memory."""

    seconds: float = 0
    cpu_seconds: float = 0
    megabytes: float = 0

    def __add__(self, later: "Usage") -> "Usage":
        peak = max(self.megabytes, later.megabytes)
        return Usage(self.seconds + later.seconds, self.cpu_seconds + later.cpu_seconds, peak)

    def alongside(self, server: "Usage") -> "Usage":
        """Adds what a server used for the same work, at the same time."""
        return Usage(self.seconds, self.cpu_seconds + server.cpu_seconds, self.megabytes + server.megabytes)


def chosen(variable: str, names: list[str]) -> list[str]:
    """Returns the names that an environment variable lists, with commas or spaces, or else all of them."""
    wanted = os.environ.get(variable, "").replace(",", " ").split()
    if unknown := set(wanted) - set(names):
        sys.exit(f"{variable} cannot have {unknown.pop()}; choose from {', '.join(names)}")
    return [name for name in names if name in wanted or not wanted]


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return int(server.getsockname()[1])


def until(holds: Callable[[], bool], pause: float = 0.01) -> None:
    deadline = time.monotonic() + 300
    while not holds():
        if time.monotonic() > deadline:
            raise TimeoutError("a benchmark waited in vain")
        time.sleep(pause)


def cpu_seconds(process: Process) -> float:
    fields = Path(f"/proc/{process.pid}/stat").read_text().rsplit(")", 1)[1].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def megabytes(process: Process, field: str) -> float:
    """Returns a field of the process's status: VmRSS is the memory in use now, and VmHWM its peak."""
    lines = Path(f"/proc/{process.pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field)) * 1024 / 1e6


def fetch(port: int, path: str, body: Any = None) -> str:
    data = None if body is None else json.dumps(body).encode()
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(f"http://127.0.0.1:{port}{path}", data) as response:
        return str(response.read().decode())


class Rig:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.processes: list[Process] = []
        self.gateway_program = GATEWAY
        self.http, self.broker, self.local, self.gateway_http = (free_port() for _ in range(4))

    def close(self) -> None:
        for process in self.processes:
            process.kill()
            process.wait()

    def start(
        self, ready: str, *command: str, env: dict[str, str] | None = None, user: int | None = None
    ) -> Process:
        """Starts a process, and returns once it has printed `ready`."""
        log = self.folder / f"{len(self.processes)}.log"
        with log.open("wb") as out:
            process = subprocess.Popen(
                command, cwd=self.folder, stdout=out, stderr=out, env=os.environ | (env or {}), user=user
            )
        self.processes.append(process)
        until(lambda: ready in log.read_text() or process.poll() is not None)
        if ready not in log.read_text():
            raise RuntimeError(f"{command[0]} did not start: {log.read_text()}")
        return process

    def log(self, process: Process) -> Path:
        return self.folder / f"{self.processes.index(process)}.log"

    def run(self, *command: str) -> str:
        return subprocess.run(command, cwd=self.folder, check=True, stdout=subprocess.PIPE, text=True).stdout

    def measure(self, *command: str) -> Usage:
        """Runs a command to its end, and shows its output only if it fails."""
        with tempfile.TemporaryFile() as out:
            began = time.perf_counter()
            process = subprocess.Popen(command, cwd=self.folder, stdout=out, stderr=out)
            # The peak that wait4 reports would include this process's memory, from before the exec.
            peak = 0.0
            with suppress(StopIteration):
                while True:
                    peak = megabytes(process, "VmHWM")
                    time.sleep(0.005)
            _, status, used = os.wait4(process.pid, 0)
            process.returncode = os.waitstatus_to_exitcode(status)
            if process.returncode:
                out.seek(0)
                raise RuntimeError(f"{command} failed: {out.read().decode()}")
        return Usage(time.perf_counter() - began, used.ru_utime + used.ru_stime, peak)

    def timed(self, *command: str) -> tuple[float, float]:
        """Runs a command, and returns its duration in seconds and its peak memory in MB."""
        usage = self.measure(*command)
        return usage.seconds, usage.megabytes

    def central(self, more: str = "") -> Process:
        config = f"data_dir = 'central'\nhttp = '127.0.0.1:{self.http}'\n"
        config += f"[broker]\nlisten = '127.0.0.1:{self.broker}'\n"
        (self.folder / "central.toml").write_text(config + more)
        return self.start("serving http", WEIR, "central", "--config", "central.toml")

    def gateway(
        self, uplink: str = "", streams: str = f"[[stream]]\n{POLICY}", ready: str = "is up"
    ) -> Process:
        uplink = uplink or f"url = 'mqtt://127.0.0.1:{self.broker}'"
        (self.folder / "gateway.toml").write_text(
            f"id = 'site-1'\ndata_dir = 'gateway'\nhttp = '127.0.0.1:{self.gateway_http}'\n"
            f"[local]\nlisten = '127.0.0.1:{self.local}'\n"
            f"[uplink]\n{uplink}\n{streams}"
        )
        return self.start(ready, self.gateway_program, "--config", "gateway.toml")

    def secure_uplink(self) -> str:
        """Gives the gateway a certificate, and returns its uplink's keys. Central must issue certificates."""
        self.run(WEIR, "gateway", "add", "site-1", "--out", "keys")
        tls = "tls = { ca = 'keys/ca.pem', cert = 'keys/gateway.pem', key = 'keys/gateway.key' }"
        return f"url = 'mqtts://127.0.0.1:{self.broker}'\n{tls}"

    def mosquitto(self, port: int | None = None, more: str = "") -> Process:
        """Starts Mosquitto with an unbounded queue, as it would otherwise drop messages at this pace."""
        limits = "max_queued_messages 0\nmax_inflight_messages 0\nset_tcp_nodelay true"
        config = f"listener {port or self.local} 127.0.0.1\nallow_anonymous true\n{limits}\n{more}"
        (self.folder / "mosquitto.conf").write_text(config)
        return self.start(
            "running", "mosquitto", "-c", "mosquitto.conf", env={"PATH": f"{os.environ['PATH']}:/usr/sbin"}
        )

    def node_red(self, env: dict[str, str] | None = None) -> Process:
        """Runs the folder's flows.json against the local broker."""
        program = str(TARGET / "node-red/node_modules/.bin/node-red")
        options = ["--userDir", ".", "-D", "uiHost=127.0.0.1", "--no-telemetry", "--port", str(self.http)]
        env = {"BROKER_PORT": str(self.local)} | (env or {})
        flow = self.start("Connected to broker", program, *options, "flows.json", env=env)
        time.sleep(1)  # Node-RED subscribes only after it has logged that it is ready.
        return flow

    def metric(self, name: str) -> float:
        """Returns a metric's value, summed over its labels."""
        lines = fetch(self.gateway_http, "/metrics").splitlines()
        return sum(float(line.split()[-1]) for line in lines if line.startswith(f"weir_gateway_{name}"))

    def answers(self, sql: str) -> bool:
        try:
            return bool(self.query(sql))
        except urllib.error.HTTPError:
            return False

    def query(self, sql: str) -> Any:
        return json.loads(fetch(self.http, "/api/v1/query", {"sql": sql}))["rows"]
