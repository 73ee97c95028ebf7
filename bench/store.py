"""Compares the size and speed of Weir's store with the release's, DuckDB's and VictoriaMetrics', for one
gateway's usual history and for ten times that. Every answer is checked against the generated readings.

DAYS is the longer history's length. SYSTEMS names the systems to run, and the tables show the others as they
were last measured. The SLOW systems get only the usual history, unless ALSO_LONG names them. Frames, results
and the release's stores are kept in `bench-store` in cargo's target folder.
"""

import os
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from statistics import median

import released
from engines import Postgres
from rig import Rig, Usage, chosen
from store_duckdb import DuckDb
from store_history import READINGS_A_DAY, History, Query, Truth
from store_system import Refused, System
from store_table import SETTLED, UNSETTLED, Results, now, print_tables
from store_victoria import VictoriaMetrics
from store_weir import Migrated, Released, Weir

DAYS = int(os.environ.get("DAYS", "365"))
USUAL_DAYS = max(1, DAYS // 10)
# The slowest to load come first, so that the two loaders finish at about the same time.
SYSTEMS = ["postgres", "sqlite", "released-postgres", "released-sqlite", "victoria", "duckdb"]
SYSTEMS += ["migrated-postgres", "migrated-sqlite"]
SLOW = ["released-postgres", "migrated-postgres", "migrated-sqlite"]
# A query is repeated for this long, or this often. One that takes longer is run only once.
QUERY_SECONDS = 3
MAX_RUNS = 25


def open_system(name: str, history: History, stack: ExitStack) -> System:
    rig = Rig(Path(stack.enter_context(tempfile.TemporaryDirectory())))
    stack.callback(rig.close)
    if name == "duckdb":
        return DuckDb(rig, history)
    if name == "victoria":
        return VictoriaMetrics(rig, history)
    version, _, engine = name.rpartition("-")
    postgres = Postgres(rig) if engine == "postgres" else None
    if postgres:
        stack.callback(postgres.stop)
    return {"": Weir, "released": Released, "migrated": Migrated}[version](rig, history, postgres)


@dataclass
class Trial:
    """One system, whose store grows from the usual size to the larger one."""

    name: str
    system: System
    history: History
    days: int = 0
    loading: Usage = field(default_factory=Usage)
    compacting: Usage = field(default_factory=Usage)
    results: Results = field(default_factory=Results)
    has_failed: bool = False

    @contextmanager
    def step(self, doing: str) -> Iterator[None]:
        """Reports progress, and keeps one system's failure from losing the others' results."""
        began = time.perf_counter()
        try:
            yield
            print(f"  {self.name}: {doing} took {time.perf_counter() - began:.0f} s", flush=True)
        except Exception:
            self.has_failed = True
            print(f"  {self.name}: {doing} failed\n{traceback.format_exc()}", flush=True)

    def grow(self, days: int) -> None:
        with self.step(f"filling to {days} days"):
            self.results = Results()
            figures, pieces = self.results.figures, list(self.history.pieces(range(self.days, days)))
            if self.system.is_restored(days):
                pieces, self.loading, self.compacting = [range(days)], Usage(), Usage()
            for piece in pieces:
                self.loading += self.system.load(piece)
                unsettled = self.system.size()
                if usage := self.system.compact():
                    self.compacting += usage
                    if piece == range(days):
                        figures[UNSETTLED] = unsettled / (days * READINGS_A_DAY)
            self.days = days
            figures[SETTLED] = self.system.size() / (days * READINGS_A_DAY)
            self.results.add_usage("Load", self.loading)
            if self.compacting.seconds:
                self.results.add_usage("Compact", self.compacting)
            if isinstance(self.system, Released) and not self.system.postgres:
                self.system.keep(days)

    def time_queries(self, truth: Truth) -> None:
        with self.step("querying"):
            with self.system.serving() as usage:
                for query in Query:
                    try:
                        self.time_query(query, truth)
                    except Refused as error:
                        if not isinstance(self.system, Released):
                            raise
                        self.results.notes.append(f"{query.value} was refused: {error}")
            self.results.figures["Queries, peak MB"] = usage.megabytes
            self.results.save(self.history.cache, self.name, self.days)

    def time_query(self, query: Query, truth: Truth) -> None:
        first = self.system.ask(query, truth)
        if not first:
            return
        truth.check(query, first.rows)
        runs: list[float] = []
        while first.seconds < QUERY_SECONDS and sum(runs) < QUERY_SECONDS and len(runs) < MAX_RUNS:
            answer = self.system.ask(query, truth)
            assert answer
            if answer.rows != first.rows:
                truth.check(query, answer.rows)
            runs.append(answer.seconds)
        self.results.add_query(query, median(runs or [first.seconds]), first.rows)


def two_at_a_time(jobs: list[Callable[[], None]]) -> None:
    with ThreadPoolExecutor(2) as pool:
        for job in [pool.submit(job) for job in jobs]:
            job.result()


def run_size(trials: list[Trial], history: History, days: int) -> None:
    """Fills the stores two at a time, and then queries each with the machine to itself."""
    restored = [each for each in trials if each.system.is_restored(days)]
    loaded = [each for each in trials if not each.system.is_restored(days)]
    if any(isinstance(each.system, Weir) for each in loaded):
        print(f"  making the frames of {days} days, unless they are in {history.cache}", flush=True)
        two_at_a_time([partial(history.make_frames, piece) for piece in history.pieces(range(days))])
    for group in (loaded, restored):
        two_at_a_time([partial(each.grow, days) for each in group])
    os.sync()
    truth = Truth(history, days)
    for each in trials:
        if not each.has_failed:
            each.time_queries(truth)


def main() -> None:
    began = now()
    names = chosen("SYSTEMS", SYSTEMS)
    also_long = chosen("ALSO_LONG", SLOW) if os.environ.get("ALSO_LONG") else []
    if any(name.startswith(("released", "migrated")) for name in names):
        released.programs()
    history = History(DAYS, USUAL_DAYS)
    with ExitStack() as stack:
        cleanups = {name: stack.enter_context(ExitStack()) for name in names}
        trials = [Trial(name, open_system(name, history, cleanups[name]), history) for name in names]
        run_size(trials, history, USUAL_DAYS)
        growing = []
        for each in trials:
            if each.has_failed or (each.name in SLOW and each.name not in also_long):
                cleanups[each.name].close()
            else:
                growing.append(each)
        if DAYS > USUAL_DAYS:
            run_size(growing, history, DAYS)
    print_tables(history.cache, sorted({USUAL_DAYS, DAYS}), began)
    if failed := [each.name for each in trials if each.has_failed]:
        sys.exit(f"these failed, as reported above: {', '.join(failed)}")


if __name__ == "__main__":
    main()
