"""Loads a folder of CSV files for the benchmark of billed bytes.

Weir itself reads each file, so the benchmark takes any layout that `weir simulate` takes, and both sides of a
comparison get the same readings. NAME.toml is the policy of NAME.csv. A file with no policy gets the one that
Weir works out, with tolerances of 1% of each measure's range.
"""

import json
import subprocess
import sys
import tomllib
from collections import defaultdict
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from pathlib import Path
from typing import Any, NamedTuple

# The keys of a policy under which a reading may come back other than it was, or with another period's.
LOSSY_KEYS = ("tolerance", "resolution", "heartbeat", "coarseness", "detail")
Policy = dict[str, Any]


class Row(NamedTuple):
    ms: int
    device: str
    # By measure. A state is given as a number, which stands for its text.
    values: dict[str, Decimal]


@dataclass
class Dataset:
    csv: Path
    policy: Path
    period_ms: int
    # In the order of their times.
    rows: list[Row]
    # The absolute tolerance of each measure, which is 0 if nothing may be lost.
    tolerances: dict[str, float]


def run(*command: str | Path) -> subprocess.CompletedProcess[str]:
    """Runs a command, and ends the benchmark with the command's own message if it fails."""
    try:
        done = subprocess.run(command, capture_output=True, text=True, check=False)
    except FileNotFoundError:
        sys.exit(f"there is no program {command[0]}; `make release` builds Weir")
    if done.returncode:
        sys.exit(f"{' '.join(map(str, command))} failed:\n{done.stderr}")
    return done


def simulate(weir: Path, csv: Path, policy: Path, *options: str | Path) -> Any:
    """Returns the report of `weir simulate`."""
    return json.loads(run(weir, "simulate", csv, "--policy", policy, "--format", "json", *options).stdout)


def toml_value(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{toml_value(key)} = {toml_value(each)}" for key, each in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(toml_value, value)) + "]"
    return json.dumps(value, ensure_ascii=False)


def write_policy(path: Path, policy: Policy) -> Path:
    path.write_text("".join(f"{toml_value(key)} = {toml_value(value)}\n" for key, value in policy.items()))
    return path


def guessed_policy(weir: Path, csv: Path) -> Policy:
    """Returns the policy that `weir simulate` prints after its first paragraph, and before any notes."""
    printed = run(weir, "simulate", csv).stderr.split("so this one is used:", 1)[1]
    return tomllib.loads(printed.split("\nnote: ")[0])


def milliseconds(stamp: str) -> int:
    return round(datetime.fromisoformat(stamp).timestamp() * 1000)


def group_rows(group: Any, states: dict[str, dict[str, int]]) -> list[Row]:
    """Returns the rows of an unmerged group from `weir inspect`. New texts are added to `states`."""
    device = "/".join(group["dimensions"].values())
    rows: dict[int, Row] = {}
    for series in group["series"]:
        measure = series["measure"]
        for item in series["items"]:
            if "states" in item:
                value = Decimal(states[measure].setdefault(item["states"][0], len(states[measure])))
            else:
                value = Decimal(item["low"])
            row = rows.setdefault(item["rows"][0], Row(milliseconds(item["first"]), device, {}))
            row.values[measure] = value
    return [rows[index] for index in sorted(rows)]


class Readings(NamedTuple):
    rows: list[Row]
    period_ms: int
    # The measures that are neither flags nor states, and so can have a tolerance.
    numeric: set[str]


def read(weir: Path, csv: Path, policy: Policy, scratch: Path) -> Readings:
    lossless = {key: value for key, value in policy.items() if key not in LOSSY_KEYS} | {"detail": "raw"}
    frames = scratch / "lossless.cbor"
    simulate(weir, csv, write_policy(scratch / "lossless.toml", lossless), "--frames", frames)
    rows: list[Row] = []
    states: dict[str, dict[str, int]] = defaultdict(dict)
    numeric: set[str] = set()
    period_ms = 0
    for line in run(weir, "inspect", frames).stdout.splitlines():
        for group in json.loads(line)["groups"]:
            period_ms = milliseconds(group["to"]) - milliseconds(group["from"])
            rows += group_rows(group, states)
            numeric |= {each["measure"] for each in group["series"] if each["kind"] not in ("flag", "state")}
    return Readings(sorted(rows, key=lambda row: row.ms), period_ms, numeric)


def default_tolerance(values: list[Decimal]) -> float:
    """Returns 1% of the range from the 1st to the 99th percentile, to one digit."""
    ordered, outliers = sorted(values), len(values) // 100
    return float(f"{float(ordered[-1 - outliers] - ordered[outliers]) / 100:.0e}")


def absolute_tolerance(text: str, values: list[Decimal]) -> float:
    """A percentage is taken of the largest reading, which is to the rival's advantage."""
    largest = float(max(map(abs, values)))
    parts = text.split(" or ")
    return max(float(part[:-1]) / 100 * largest if part.endswith("%") else float(part) for part in parts)


def load(weir: Path, csv: Path, scratch: Path) -> Dataset:
    """Reads one data set. A policy that had to be worked out is written to the folder `scratch`."""
    policy_file = csv.with_suffix(".toml")
    if policy_file.exists():
        policy = tomllib.loads(policy_file.read_text(encoding="utf-8-sig"))
    else:
        policy = guessed_policy(weir, csv)
    readings = read(weir, csv, policy, scratch)
    values: dict[str, list[Decimal]] = defaultdict(list)
    for row in readings.rows:
        for measure, value in row.values.items():
            values[measure].append(value)
    if not policy_file.exists():
        policy["tolerance"] = {name: default_tolerance(values[name]) for name in sorted(readings.numeric)}
        policy_file = write_policy(scratch / "guessed.toml", policy)

    # Weir resolves the policy's patterns to measures.
    measures = simulate(weir, csv, policy_file)["measures"]
    tolerances = dict.fromkeys(values, 0.0)
    for name in readings.numeric:
        tolerance = absolute_tolerance(measures[name]["tolerance"], values[name])
        tolerances[name] = tolerance * float(policy.get("coarseness", 1))
    return Dataset(csv, policy_file, readings.period_ms, readings.rows, tolerances)
