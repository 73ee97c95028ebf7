"""How often a gateway and a central that have nothing to do wake up, and what they write."""

import time
from collections.abc import Callable
from pathlib import Path

from rig import LOAD, Process, Rig, cpu_seconds, until

SETTLING_SECONDS = 40
MEASURED_SECONDS = 120


def counters(file: Path) -> dict[str, str]:
    """Returns the `name: value` lines of a file under /proc, or none if its thread has just ended."""
    try:
        return dict(line.split(":", 1) for line in file.read_text().splitlines())
    except OSError:
        return {}


class Watcher:
    """Counts a process's activity from now on. Call `sample` often, as a thread's count ends with it."""

    def __init__(self, process: Process) -> None:
        self.process = process
        self.folder = Path(f"/proc/{process.pid}")
        self.sleeps_by_thread: dict[str, int] = {}
        self.sample()
        self.start = self.totals()

    def sample(self) -> None:
        for thread in (self.folder / "task").iterdir():
            if sleeps := counters(thread / "status").get("voluntary_ctxt_switches"):
                self.sleeps_by_thread[thread.name] = int(sleeps)

    def totals(self) -> dict[str, float]:
        io = counters(self.folder / "io")
        return {
            "wake-ups": sum(self.sleeps_by_thread.values()),
            "write calls": int(io["syscw"]),
            "bytes to disk": int(io["write_bytes"]),
            "ms of CPU": cpu_seconds(self.process) * 1000,
        }

    def rates(self, seconds: float) -> str:
        totals = self.totals().items()
        return ", ".join(f"{(total - self.start[name]) / seconds:.2f} {name}" for name, total in totals)


def wakeups(new_rig: Callable[[], Rig]) -> None:
    """The two are connected, and have dealt with some readings before the count begins."""
    rig = new_rig()
    processes = {"central": rig.central(), "gateway": rig.gateway()}
    rig.run(LOAD, "publish", str(rig.local), "1000")
    until(lambda: rig.answers("SELECT * FROM load LIMIT 1"), pause=1)
    time.sleep(SETTLING_SECONDS)
    watchers = {name: Watcher(process) for name, process in processes.items()}
    began = time.monotonic()
    while time.monotonic() - began < MEASURED_SECONDS:
        time.sleep(1)
        for watcher in watchers.values():
            watcher.sample()
    for name, watcher in watchers.items():
        print(f"an idle {name}, each second: {watcher.rates(time.monotonic() - began)}")
