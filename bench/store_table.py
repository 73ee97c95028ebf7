"""The store benchmark's results, which are kept between runs, and its tables."""

import json
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime
from math import floor, log10
from pathlib import Path

from released import COMMIT
from rig import Usage
from store_history import READINGS_A_DAY, Query, Row

TITLES = {
    "sqlite": "Weir, SQLite",
    "postgres": "Weir, PostgreSQL",
    "released-sqlite": f"{COMMIT}, SQLite",
    "released-postgres": f"{COMMIT}, PostgreSQL",
    "duckdb": "DuckDB",
    "victoria": "VictoriaMetrics",
    "migrated-sqlite": "Migrated, SQLite",
    "migrated-postgres": "Migrated, PostgreSQL",
}
SETTLED = "Bytes a reading, settled"
UNSETTLED = "Bytes a reading, before compaction"
WIDTH = "Width of the week's count, %"
TIMES = [f"{query.value}, ms" for query in Query]
COSTS = [f"{step}, {unit}" for step in ("Load", "Compact") for unit in ("s", "CPU s", "peak MB")]
ROWS = [SETTLED, UNSETTLED, *COSTS, *TIMES, WIDTH, "Queries, peak MB"]
NOTES = f"""
A dash means that a system has no such step or query, or was not run at that size (see ALSO_LONG).
Weir keeps exact totals and items within a tolerance, whereas DuckDB and VictoriaMetrics keep every reading.
Stores are loaded two at a time, so compare their CPU times. PostgreSQL's CPU and memory are included.
A migrated store is loaded by {COMMIT}'s `weir restore`, and its compaction includes the migration.
The longer history of {COMMIT} on PostgreSQL is also restored, as ingesting it takes too long.
VictoriaMetrics looks for the latest values only in the last five minutes."""


def now() -> str:
    return f"{datetime.now(UTC):%Y-%m-%d %H:%M:%S} UTC"


@dataclass
class Results:
    """What one system achieved at one size."""

    figures: dict[str, float] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    time: str = field(default_factory=now)

    def add_usage(self, step: str, usage: Usage) -> None:
        self.figures[f"{step}, s"] = usage.seconds
        self.figures[f"{step}, CPU s"] = usage.cpu_seconds
        self.figures[f"{step}, peak MB"] = usage.megabytes

    def add_query(self, query: Query, seconds: float, rows: list[Row]) -> None:
        self.figures[f"{query.value}, ms"] = seconds * 1e3
        if query is Query.ABOVE_IN_WEEK:
            self.figures[WIDTH] = (rows[0].high - rows[0].low) / rows[0].high * 100

    def save(self, cache: Path, name: str, days: int) -> None:
        results_file(cache, name, days).write_text(json.dumps(asdict(self), indent=1))


def results_file(cache: Path, name: str, days: int) -> Path:
    return cache / f"{name}-{days}-days.json"


def read_results(cache: Path, days: int) -> dict[str, Results]:
    files = {name: results_file(cache, name, days) for name in TITLES}
    return {name: Results(**json.loads(file.read_text())) for name, file in files.items() if file.exists()}


def number(value: float | None) -> str:
    """Formats a number with at least three significant digits."""
    if value is None:
        return "-"
    return f"{value:,.{max(0, 2 - floor(log10(value))) if value else 0}f}"


def print_table(title: str, labels: list[str], columns: dict[str, dict[str, float]]) -> None:
    """Prints a Markdown table."""
    rows = [["", *columns]]
    rows += [[label, *(number(column.get(label)) for column in columns.values())] for label in labels]
    widths = [max(len(row[index]) for row in rows) for index in range(len(rows[0]))]
    rows.insert(1, ["-" * width for width in widths])
    print(f"\n{title}\n")
    for label, *cells in rows:
        cells = [cell.rjust(width) for cell, width in zip(cells, widths[1:], strict=True)]
        print("| " + " | ".join([label.ljust(widths[0]), *cells]) + " |")


def ratios(numerator: Results, denominator: Results) -> dict[str, float]:
    labels = [label for label in TIMES if label in numerator.figures and label in denominator.figures]
    return {
        label.removesuffix(", ms"): numerator.figures[label] / denominator.figures[label] for label in labels
    }


def print_tables(cache: Path, sizes: list[int], began: str) -> None:
    """Prints every result in the cache. Those from before this run `began` get their date."""
    by_size = {days: read_results(cache, days) for days in sizes}
    queries = [query.value for query in Query]
    for days, results in by_size.items():
        title = f"{days} days of one gateway: {days * READINGS_A_DAY:,} readings"
        print_table(title, ROWS, {TITLES[name]: each.figures for name, each in results.items()})
        for name, each in results.items():
            for note in each.notes + ([] if each.time >= began else [f"from an earlier run, at {each.time}"]):
                print(f"{TITLES[name]}: {note}")
        speedups = {
            f"{TITLES[name]} / {TITLES[rival]}": ratios(results[rival], results[name])
            for name in ("sqlite", "postgres")
            for rival in (f"released-{name}", "duckdb", "victoria")
            if name in results and rival in results
        }
        if speedups:
            print_table(f"Weir's relative speed at {days} days. Below 1, Weir loses", queries, speedups)
    usual, longer = by_size[sizes[0]], by_size[sizes[-1]]
    growth = {TITLES[name]: ratios(longer[name], usual[name]) for name in longer if name in usual}
    if len(sizes) > 1:
        print_table(f"Time at {sizes[-1]} days, relative to {sizes[0]}", queries, growth)
    print(NOTES)
