"""The engines of a store: a PostgreSQL server for one benchmark, and the size of an SQLite file."""

import os
import pwd
import signal
import sqlite3
import subprocess
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from rig import Rig, Usage, free_port

QUIET = "-c client_min_messages=warning"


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

    def execute(self, sql: str) -> str:
        command = [str(self.programs / "psql"), "-XAtc", sql, self.url]
        return subprocess.check_output(command, text=True, env=os.environ | {"PGOPTIONS": QUIET})

    def size(self) -> int:
        """Returns the bytes of all relations in the schema `weir`, with their indexes and TOAST."""
        tables = "pg_class WHERE relnamespace = 'weir'::regnamespace AND relkind IN ('r', 'm', 'S')"
        return int(self.execute(f"SELECT sum(pg_total_relation_size(oid)) FROM {tables}"))

    def vacuum(self) -> None:
        """Does now what the server would soon do in the background. Unlike VACUUM FULL, it moves no rows."""
        self.execute("VACUUM ANALYZE")
        self.execute("CHECKPOINT")

    def processes(self) -> dict[Path, list[str]]:
        """Returns the folder in /proc of each of the server's processes, with the fields after its name."""
        found = {}
        for folder in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):
                fields = (folder / "stat").read_text().rsplit(")", 1)[1].split()
                if str(self.process.pid) in (folder.name, fields[1]):
                    found[folder] = fields
        return found

    def cpu_seconds(self) -> float:
        """Returns the CPU time of all the server's processes, running or ended."""
        ticks = sum(int(field) for fields in self.processes().values() for field in fields[11:15])
        return ticks / os.sysconf("SC_CLK_TCK")

    def megabytes(self) -> float:
        """Returns the server's proportional set size, which counts shared memory only once."""
        kibibytes = 0
        for folder in self.processes():
            with suppress(OSError):
                lines = (folder / "smaps_rollup").read_text().splitlines()
                kibibytes += sum(int(line.split()[1]) for line in lines if line.startswith("Pss:"))
        return kibibytes * 1024 / 1e6


@contextmanager
def server_usage(server: Postgres | None) -> Iterator[Usage]:
    """Measures the server's CPU time and peak memory during a block. They are zero if there is no server."""
    usage, done = Usage(), threading.Event()
    if not server:
        yield usage
        return

    def sample_memory() -> None:
        while True:
            is_last = done.wait(0.5)
            usage.megabytes = max(usage.megabytes, server.megabytes())
            if is_last:
                return

    before = server.cpu_seconds()
    sampler = threading.Thread(target=sample_memory)
    sampler.start()
    try:
        yield usage
    finally:
        done.set()
        sampler.join()
        usage.cpu_seconds = server.cpu_seconds() - before


def sqlite_size(file: Path) -> int:
    """Returns the size that an SQLite file has once its log is checkpointed, free pages included."""
    with closing(sqlite3.connect(file)) as store:
        sql = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
        return int(store.execute(sql).fetchone()[0])
