"""The store benchmark's workload: one gateway's readings, their frames, and the queries' true answers."""

import subprocess
import zlib
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta, tzinfo
from enum import Enum
from pathlib import Path
from typing import NamedTuple
from zoneinfo import ZoneInfo

import numpy as np
from numpy.typing import NDArray
from rig import POLICY, TARGET

DEVICES = 10
MEASURES = "abcde"
TOLERANCE = 0.2
INTERVAL = 15
DAY = 86_400
STEPS_A_DAY = DAY // INTERVAL
READINGS_A_DAY = STEPS_A_DAY * DEVICES * len(MEASURES)
START = int(datetime(2025, 1, 1, tzinfo=UTC).timestamp())
ZONE = "Europe/Berlin"
# Systems that compute in binary floating point may be off by this much.
EPSILON = 1e-7
Hundredths = NDArray[np.int32]


class Query(Enum):
    LATEST = "Latest value of each device"
    NEWEST = "ORDER BY time DESC LIMIT 5"
    DEVICES = "List of devices"
    DAILY = "Daily means, UTC"
    DAILY_IN_ZONE = f"Daily means, {ZONE}"
    ABOVE_IN_WEEK = "Count above a threshold, last week"
    ABOVE = "Count above a threshold, all time"


class Row(NamedTuple):
    """A row of any system's answer. Times are in seconds, and what a query lacks keeps its default."""

    device: str = ""
    time: int = 0
    last_time: int = 0
    low: float = 0
    high: float = 0


class History:
    """Random walks with the steps of cli/examples/fleet.rs, indexed by time, device and measure."""

    def __init__(self, days: int, usual_days: int) -> None:
        self.usual_days = usual_days
        self.readings = np.empty((days * STEPS_A_DAY, DEVICES, len(MEASURES)), np.int32)
        random, levels = np.random.default_rng(1), np.full((DEVICES, len(MEASURES)), 5_000)
        for day in np.split(self.readings, days):
            day[:] = levels + random.integers(-20, 21, day.shape, np.int8).cumsum(axis=0)
            levels = day[-1]
        checksum = zlib.crc32(self.readings.data, zlib.crc32(POLICY.encode()))
        self.cache = TARGET / f"bench-store/{days}-days-{checksum:08x}"
        self.cache.mkdir(parents=True, exist_ok=True)

    def of_days(self, days: range) -> Hundredths:
        return self.readings[days.start * STEPS_A_DAY : days.stop * STEPS_A_DAY]

    def pieces(self, days: range) -> Iterator[range]:
        """Splits days into pieces of the usual size, each of which is loaded and then compacted."""
        for first in days[:: self.usual_days]:
            yield range(first, min(first + self.usual_days, days.stop))

    def frames(self, day: int) -> Path:
        return self.cache / f"{START // DAY + day}.cbor"

    def released_store(self, days: int) -> Path:
        return self.cache / f"released-{days}-days.db"

    def make_frames(self, piece: range) -> None:
        done = self.cache / f"piece-{piece.start}.done"
        if not done.exists():
            program = TARGET / "release/examples/history"
            command = [str(program), str(self.cache), str(START // DAY + piece.start), str(len(piece))]
            subprocess.run(command, input=self.of_days(piece).astype("<i4").tobytes(), check=True)
            done.touch()


class Truth:
    """The queries' parameters and true answers, when a store holds the first `days` of a history."""

    def __init__(self, history: History, days: int) -> None:
        self.values = history.of_days(range(days))[:, :, 0]
        self.end = START + days * DAY
        self.week_start = max(START, self.end - 7 * DAY)
        # One device keeps crossing its median, so totals alone cannot answer. No reading equals it.
        self.threshold = (int(np.median(self.since(self.week_start)[:, 0])) + 0.5) / 100

    def since(self, time: int) -> Hundredths:
        return self.values[max(0, time - START) // INTERVAL :]

    def between(self, start: int, end: int) -> Hundredths:
        return self.since(start)[: (end - max(start, START)) // INTERVAL]

    def daily_means(self, zone: tzinfo) -> Iterator[Row]:
        midnight = datetime.fromtimestamp(START, zone).replace(hour=0)
        while (start := int(midnight.timestamp())) < self.end:
            midnight += timedelta(days=1)
            mean = float(self.between(start, int(midnight.timestamp())).mean()) / 100
            yield Row(time=start, low=mean, high=mean)

    def rows(self, query: Query) -> list[Row]:
        match query:
            case Query.LATEST:
                latest = (self.values[-1] / 100).tolist()
                return [Row(str(device), low=value, high=value) for device, value in enumerate(latest)]
            case Query.DEVICES:
                return [Row(str(device)) for device in range(DEVICES)]
            case Query.DAILY | Query.DAILY_IN_ZONE:
                return list(self.daily_means(UTC if query is Query.DAILY else ZoneInfo(ZONE)))
            case Query.ABOVE_IN_WEEK | Query.ABOVE:
                values = self.since(START if query is Query.ABOVE else self.week_start)
                count = int(np.count_nonzero(values > self.threshold * 100))
                return [Row(low=count, high=count)]
        raise ValueError(f"{query} has more than one right answer")

    def check(self, query: Query, answer: list[Row]) -> None:
        """Raises an error unless the answer holds the truth, and is as narrow as Weir promises."""
        if query is Query.NEWEST:
            return self.check_newest(answer)
        expected = self.rows(query)
        if len(answer) != len(expected):
            raise RuntimeError(f"{query.value}: {len(answer)} rows, and there should be {len(expected)}")
        for row, true in zip(sorted(answer), expected, strict=True):
            is_right = (row.device, row.time) == (true.device, true.time)
            is_right &= row.low - EPSILON <= true.low <= row.high + EPSILON
            if not is_right or row.high - row.low > self.widest(query) + EPSILON:
                raise RuntimeError(f"{query.value}: the answer has {row}, and the truth is {true}")

    def widest(self, query: Query) -> float:
        if query in (Query.ABOVE_IN_WEEK, Query.ABOVE):
            # Only a reading whose item reaches the threshold may be undecided.
            values = self.since(START if query is Query.ABOVE else self.week_start)
            return int(np.count_nonzero(abs(values / 100 - self.threshold) <= 2 * TOLERANCE))
        return 2 * TOLERANCE if query is Query.LATEST else 0

    def check_newest(self, answer: list[Row]) -> None:
        """Devices tie, and a row of Weir's stands for several readings, so many answers are right."""
        times = [row.time for row in answer]
        if len(answer) != 5 or len(set(answer)) != 5 or times != sorted(times, reverse=True):
            raise RuntimeError(f"these are not five different rows, newest first: {answer}")
        for row in answer:
            values = self.between(row.time, row.last_time + INTERVAL)[:, int(row.device)] / 100
            is_newest = self.end - 60 <= row.time <= row.last_time < self.end
            if not is_newest or values.min() < row.low - EPSILON or values.max() > row.high + EPSILON:
                raise RuntimeError(f"{row} is not of the last period, or does not hold the readings {values}")
