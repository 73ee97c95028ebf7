"""DuckDB in the store benchmark. It has the raw readings, and runs in a process of its own so that its memory
can be measured. That memory includes Python's and, while loading, the readings that wait to be inserted."""

import multiprocessing
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import duckdb
import numpy as np
from rig import Rig, Usage
from store_history import (
    DAY,
    DEVICES,
    INTERVAL,
    MEASURES,
    START,
    ZONE,
    History,
    Hundredths,
    Query,
    Row,
    Truth,
)
from store_system import Answer, System


@cache
def connection(file: Path) -> duckdb.DuckDBPyConnection:
    """Opens the file in the newest storage format, which compresses best."""
    return duckdb.connect(
        file, config={"storage_compatibility_version": "latest", "autoinstall_known_extensions": False}
    )


def insert(file: Path, start: int, readings: Hundredths) -> Usage:
    """Stores decimals in the order of day, device and time. Each walk's small steps then compress well, and a
    filter on time still skips most row groups."""
    columns = {name: readings[:, :, index].ravel() for index, name in enumerate(MEASURES)}
    times = np.repeat(start + INTERVAL * np.arange(len(readings)), DEVICES)
    devices = np.tile(np.arange(DEVICES), len(readings))
    database = connection(file)
    database.register("piece", {"seconds": times, "device": devices} | columns)
    definitions = ", ".join(f"{name} DECIMAL(9, 2)" for name in MEASURES)
    database.execute(f"CREATE TABLE IF NOT EXISTS load (time TIMESTAMP, device VARCHAR, {definitions})")
    values = ", ".join(f"{name} * 0.01" for name in MEASURES)
    return execute(
        file,
        f"INSERT INTO load SELECT epoch_ms(seconds * 1000), device, {values} FROM piece "
        f"ORDER BY seconds // {DAY}, device, seconds",
    )


def execute(file: Path, statement: str) -> Usage:
    database = connection(file)
    began, cpu_before = time.perf_counter(), time.process_time()
    database.execute(statement)
    return Usage(time.perf_counter() - began, time.process_time() - cpu_before, peak_megabytes())


def peak_megabytes() -> float:
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith("VmHWM")) * 1024 / 1e6


def select(file: Path, statement: str) -> Answer:
    database = connection(file)
    began = time.perf_counter()
    result = database.execute(statement).fetchall()
    seconds = time.perf_counter() - began
    rows = []
    for values in result:
        cells = dict(zip((column[0] for column in database.description), values, strict=True))
        start, value = int(cells.get("seconds", 0)), float(cells.get("a", 0))
        rows.append(Row(cells.get("device", ""), start, start, value, value))
    return Answer(seconds, rows)


def sql(query: Query, truth: Truth) -> str:
    above = f"SELECT count(*) AS a FROM load WHERE load.a > {truth.threshold}"
    days = "SELECT time::DATE AS day, avg(a) AS a FROM load GROUP BY 1"
    # Converting every reading's time to a zone is slow, so this converts only each hour's.
    hours = "SELECT date_trunc('hour', time) AS hour, sum(a) AS total, count(a) AS n FROM load GROUP BY 1"
    midnight = f"timezone('{ZONE}', date_trunc('day', timezone('{ZONE}', timezone('UTC', hour))))"
    return {
        Query.LATEST: "SELECT device, arg_max(a, time) AS a FROM load GROUP BY device",
        Query.NEWEST: "SELECT epoch(time) AS seconds, * FROM (FROM load ORDER BY time DESC LIMIT 5)",
        Query.DEVICES: "SELECT DISTINCT device FROM load",
        Query.DAILY: f"SELECT epoch(day) AS seconds, a FROM ({days})",
        Query.DAILY_IN_ZONE: f"SELECT epoch({midnight}) AS seconds, sum(total) / sum(n) AS a "
        f"FROM ({hours}) GROUP BY 1",
        Query.ABOVE_IN_WEEK: f"{above} AND time >= epoch_ms({truth.week_start * 1000})",
        Query.ABOVE: above,
    }[query]


def new_worker() -> ProcessPoolExecutor:
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


class DuckDb(System):
    def __init__(self, rig: Rig, history: History) -> None:
        self.history = history
        self.file = rig.folder / "readings.duckdb"
        self.worker: ProcessPoolExecutor | None = None

    def load(self, days: range) -> Usage:
        with new_worker() as worker:
            start = START + days.start * DAY
            usage = worker.submit(insert, self.file, start, self.history.of_days(days)).result()
            return usage + worker.submit(execute, self.file, "CHECKPOINT").result()

    def compact(self) -> None:
        """DuckDB has compressed its rows by the checkpoint that ends each load."""

    def size(self) -> int:
        return self.file.stat().st_size

    @contextmanager
    def serving(self) -> Iterator[Usage]:
        usage = Usage()
        with new_worker() as self.worker:
            yield usage
            usage.megabytes = self.worker.submit(peak_megabytes).result()

    def ask(self, query: Query, truth: Truth) -> Answer:
        assert self.worker
        return self.worker.submit(select, self.file, sql(query, truth)).result()
