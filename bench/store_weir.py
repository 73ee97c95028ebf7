"""Weir in the store benchmark: this version, the release, and the release's store after migration."""

import json
import shutil
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from typing import Any

import released
from engines import Postgres, server_usage, sqlite_size
from rig import WEIR, Rig, Usage, megabytes
from store_history import ZONE, History, Query, Row, Truth
from store_system import Answer, System, request


def sql(query: Query, truth: Truth) -> str:
    above = f"SELECT count(*) FROM load WHERE a > {truth.threshold}"
    week_start = datetime.fromtimestamp(truth.week_start, UTC).isoformat()
    return {
        Query.LATEST: "SELECT device, last(a) FROM load GROUP BY device",
        Query.NEWEST: "SELECT * FROM load ORDER BY time DESC LIMIT 5",
        Query.DEVICES: "SELECT DISTINCT device FROM load",
        Query.DAILY: "SELECT time_bucket('1d', time) AS day, avg(a) FROM load GROUP BY 1",
        Query.DAILY_IN_ZONE: f"SELECT time_bucket('1d', time, '{ZONE}') AS day, avg(a) FROM load GROUP BY 1",
        Query.ABOVE_IN_WEEK: f"{above} AND time >= '{week_start}'",
        Query.ABOVE: above,
    }[query]


def parse_row(cells: dict[str, Any]) -> Row:
    def seconds(cell: Any, end: str) -> int:
        """A time that is not known exactly is an interval, of which this takes one end."""
        return int(datetime.fromisoformat(cell if isinstance(cell, str) else cell[end]).timestamp())

    row = Row(cells.get("device", ""))
    for name, cell in cells.items():
        if name in ("time", "day"):
            row = row._replace(time=seconds(cell, "low"))
        elif name == "last_time":
            row = row._replace(last_time=seconds(cell, "high"))
        elif name in ("a", "last(a)", "avg(a)", "count(*)"):
            row = row._replace(low=cell["low"], high=cell["high"])
    return row


class Weir(System):
    def __init__(self, rig: Rig, history: History, postgres: Postgres | None) -> None:
        self.rig, self.history, self.postgres = rig, history, postgres
        self.program = WEIR
        self.file = rig.folder / "central/weir.db"
        self.file.parent.mkdir()
        self.store = postgres.url if postgres else str(self.file)

    def run(self, *commands: list[str]) -> Usage:
        """Runs commands on the store. The usage includes the database server's."""
        with server_usage(self.postgres) as server:
            usages = [self.rig.measure(*command, "--db", self.store) for command in commands]
        return sum(usages, Usage()).alongside(server)

    def load(self, days: range) -> Usage:
        if self.is_restored(days.stop):
            return self.restore(days.stop)
        # A file is one transaction, and a day keeps those short.
        return self.run(*([self.program, "ingest", str(self.history.frames(day))] for day in days))

    def restore(self, days: int) -> Usage:
        """Has the release replace the store with a copy of the one that it made on SQLite."""
        source = self.history.released_store(days)
        if not source.exists():
            raise RuntimeError(f"{source} is missing; add released-sqlite to SYSTEMS")
        shutil.rmtree(self.file.parent)
        self.file.parent.mkdir()
        if self.postgres:
            self.postgres.execute("DROP SCHEMA IF EXISTS weir CASCADE")
        usage = self.run([released.programs().weir, "restore", str(source)])
        self.vacuum()
        return usage

    def compact(self) -> Usage | None:
        usage = self.run([self.program, "compact"])
        self.vacuum()
        return usage

    def vacuum(self) -> None:
        if self.postgres:
            self.postgres.vacuum()

    def size(self) -> int:
        return self.postgres.size() if self.postgres else sqlite_size(self.file)

    @contextmanager
    def serving(self) -> Iterator[Usage]:
        config = f"store = '{self.store}'\n" if self.postgres else ""
        config += f"data_dir = 'central'\nhttp = '127.0.0.1:{self.rig.http}'\nquery.max_time = '30m'\n"
        config += f"broker.listen = '127.0.0.1:{self.rig.broker}'\n"
        (self.rig.folder / "central.toml").write_text(config)
        central = self.rig.start("serving http", self.program, "central", "--config", "central.toml")
        usage = Usage()
        with server_usage(self.postgres) as server:
            yield usage
        usage.megabytes = megabytes(central, "VmHWM") + server.megabytes
        central.terminate()
        central.wait()

    def ask(self, query: Query, truth: Truth) -> Answer:
        response = request(self.rig.http, "/api/v1/query", json.dumps({"sql": sql(query, truth)}).encode())
        answer = json.loads(response.body)
        rows = [parse_row(dict(zip(answer["columns"], row, strict=True))) for row in answer["rows"]]
        return Answer(response.seconds, rows)


class Released(Weir):
    """On PostgreSQL it would ingest a year in over half an hour, so the longer history is restored."""

    def __init__(self, rig: Rig, history: History, postgres: Postgres | None) -> None:
        super().__init__(rig, history, postgres)
        self.program = released.programs().weir

    def is_restored(self, days: int) -> bool:
        return bool(self.postgres) and days > self.history.usual_days

    def compact(self) -> None:
        self.vacuum()

    def keep(self, days: int) -> None:
        """Copies the SQLite store to where `restore` looks for it."""
        unfinished = self.history.cache / "unfinished.db"
        unfinished.unlink(missing_ok=True)
        with closing(sqlite3.connect(self.file)) as store, closing(sqlite3.connect(unfinished)) as copy:
            store.backup(copy)
        unfinished.rename(self.history.released_store(days))


class Migrated(Weir):
    """It starts from a store of the release, so compacting also migrates."""

    def is_restored(self, days: int) -> bool:
        return True
