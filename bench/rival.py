"""What a skilled engineer would build instead of Weir: a filter behind an adaptive binary coder.

The coder carries its probabilities and last values from batch to batch, so no batch may be lost or reordered.
Its sizes are ideal code lengths. It is not charged for names, tolerances, units or the usual interval between
rows, and it sends the times only of the points that its filter keeps.

Times are in *ticks*, which are seconds if every time is a whole second, and else milliseconds. A reading is a
whole number of its measure's *units*, and a kept point is a whole number of *steps*, each of several units.
"""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass, field
from enum import Enum
from itertools import pairwise
from math import ceil, exp, floor, inf, log2, log10
from statistics import median_low
from typing import NamedTuple

from datasets import Dataset

# Each batch begins with the number of its period.
SEQUENCE_BYTES = 3
# A time in ticks, and a value in units or in steps.
Point = tuple[float, int]
# One period's readings, by device and measure.
Batch = dict[str, dict[str, list[Point]]]


class Method(Enum):
    DEADBAND = "deadband"
    SWINGING_DOOR = "swinging door"
    QUANTISED = "quantised"
    QUANTISED_CHANGES = "quantised changes"


@dataclass
class Traffic:
    """The batches that are sent for a data set, and the sum of their sizes."""

    batches: int = 0
    payload_bytes: int = 0

    def add(self, bits: float) -> None:
        self.batches += 1
        self.payload_bytes += SEQUENCE_BYTES + ceil(bits / 8)


@dataclass(slots=True)
class Weight:
    log_odds: float = 0.0
    # It grows with each decision that the weight takes part in, and slows its learning.
    evidence: float = 1.5


def decisions(value: int) -> list[tuple[int, bool]]:
    """Returns a number as yes-or-no decisions, each with an id: zero, sign, bit length and leading digits."""
    size, is_negative, magnitude = value.bit_length(), value < 0, abs(value)
    if size == 0:
        return [(0, False)]
    steps = [(0, True), (1, is_negative)]
    steps += [(2 * shorter + is_negative, size > shorter) for shorter in range(1, min(size, 3) + 1)]
    if size > 3:
        steps += [(8 + ((64 + size) >> (bit + 1)), bool((size >> bit) & 1)) for bit in range(6)]
    for bit in range(max(size - 6, 0), size - 1):
        higher_digits = magnitude >> (bit + 1)
        steps.append((128 * size + 2 * higher_digits + is_negative, bool((magnitude >> bit) & 1)))
    return steps


class Coder:
    """Counts bits. A decision's log odds are the sum of one learned weight for each of its contexts."""

    def __init__(self) -> None:
        self.bits = 0.0
        self.weights: dict[Hashable, dict[int, Weight]] = defaultdict(lambda: defaultdict(Weight))
        self.last_sizes: dict[Hashable, tuple[int, int]] = defaultdict(lambda: (0, 0))

    def send(self, kind: str, device: str, measure: str, value: int, hint: Hashable = 0) -> None:
        """Codes a number, given the bit lengths of its series' last two and a hint that both ends know."""
        size, last_sizes = value.bit_length(), self.last_sizes[kind, device, measure]
        self.last_sizes[kind, device, measure] = (-size if value < 0 else size, abs(last_sizes[0]))
        # The lower digits are sent as they are.
        self.bits += max(size - 6, 0)
        contexts = [0, measure, (measure, device), (measure, last_sizes), (measure, hint)]
        tables = [self.weights[kind, index, context] for index, context in enumerate(contexts)]
        for decision, is_yes in decisions(value):
            weights = [table[decision] for table in tables]
            log_odds = max(-11, min(11, sum([weight.log_odds for weight in weights])))
            chance = 1 / (1 + exp(-log_odds))
            self.bits -= log2(chance if is_yes else 1 - chance)
            for weight in weights:
                weight.evidence = min(weight.evidence + chance * (1 - chance) * len(weights), 100)
                weight.log_odds += (is_yes - chance) / weight.evidence

    def take_bits(self) -> float:
        """Returns the bits that have been sent since the last call."""
        bits, self.bits = self.bits, 0.0
        return bits


class Filter:
    """Chooses the points of a measure to send, so that the receiver knows each reading within `reach`."""

    def __init__(self, method: Method, reach: float) -> None:
        self.method, self.reach = method, reach
        is_quantised = method in (Method.QUANTISED, Method.QUANTISED_CHANGES)
        self.step = floor(2 * reach) + 1 if is_quantised else max(floor(reach), 1)
        # The middle of a band of an even number of units lies between two units.
        self.shift = 0.5 if is_quantised and self.step % 2 == 0 else 0.0

    def keep(self, points: list[Point], last: list[Point]) -> list[Point]:
        """Returns `last`, which is the last point sent if there is one, and then the points to send."""
        if self.method is Method.SWINGING_DOOR:
            kept = self.swinging_door(points, last)
        else:
            kept = list(last)
            for time, value in points:
                has_moved = not kept or abs(value + self.shift - kept[-1][1] * self.step) > self.reach
                if has_moved or self.method is Method.QUANTISED:
                    kept.append((time, round((value + self.shift) / self.step)))
        for time, value in points:
            error = abs(self.value_at(kept, time) * self.step - self.shift - value)
            # A float cannot hold the last units of a reading with 17 digits.
            assert error < self.reach + 1e-3 + abs(value) * 1e-15, "the rival has left its tolerance"
        return kept

    def swinging_door(self, points: list[Point], last: list[Point]) -> list[Point]:
        """Returns the ends of lines that pass within reach of every point, and that join on whole steps."""
        kept, line_end = list(last), list[Point]()
        least_slope, greatest_slope = -inf, inf
        for time, value in points:
            if not kept:
                kept.append((time, round(value / self.step)))
                continue
            while True:
                span, base = time - kept[-1][0], kept[-1][1] * self.step
                least_slope = max(least_slope, (value - self.reach - base) / span)
                greatest_slope = min(greatest_slope, (value + self.reach - base) / span)
                lowest = ceil((base + least_slope * span) / self.step)
                highest = floor((base + greatest_slope * span) / self.step)
                if lowest <= highest:
                    line_end = [(time, max(lowest, min(highest, round(value / self.step))))]
                    break
                if not line_end:
                    # Rounding has closed the door on a line's first point, which a line can always reach.
                    line_end = [(time, round(value / self.step))]
                    break
                kept += line_end
                line_end, least_slope, greatest_slope = [], -inf, inf
        return kept + line_end

    def value_at(self, kept: list[Point], time: float) -> float:
        """Returns what the receiver takes the value at a time to be, in steps."""
        after = bisect_right(kept, (time, inf))
        (start, first), (end, second) = kept[max(after - 1, 0)], kept[min(after, len(kept) - 1)]
        if self.method is Method.SWINGING_DOOR and end > start:
            return first + (second - first) * (time - start) / (end - start)
        return first


class Arranged(NamedTuple):
    """A data set in ticks and units."""

    # By the first tick of their period.
    batches: dict[int, Batch]
    # Each measure's tolerance, in its units.
    reaches: dict[str, float]
    period: int
    # The usual time between a device's rows.
    pace: int


def arrange(data: Dataset) -> Arranged:
    """A measure's unit is its last decimal, but no finer than Weir's default for its tolerance."""
    tick_ms = 1000 if data.period_ms % 1000 == 0 and all(row.ms % 1000 == 0 for row in data.rows) else 1
    digits, reaches = {}, {}
    for measure, tolerance in data.tolerances.items():
        values = {row.values[measure] for row in data.rows if measure in row.values}
        places = max(0, *(-int(value.normalize().as_tuple().exponent) for value in values))
        digits[measure] = min(places, 6 - floor(log10(tolerance))) if tolerance else places
        rounding = 0.5 if places > digits[measure] else 0
        reaches[measure] = tolerance * 10 ** digits[measure] - rounding + 1e-6
    batches: dict[int, Batch] = defaultdict(lambda: defaultdict(lambda: defaultdict(list)))
    times: dict[str, list[float]] = defaultdict(list)
    for row in data.rows:
        earlier = times[row.device]
        # A fraction of a tick tells repeated times apart.
        time = max(row.ms // tick_ms, earlier[-1] + 2**-10) if earlier else row.ms // tick_ms
        earlier.append(time)
        batch = batches[(row.ms - row.ms % data.period_ms) // tick_ms]
        for measure, value in row.values.items():
            batch[row.device][measure].append((time, round(value.scaleb(digits[measure]))))
    intervals = [later - time for each in times.values() for time, later in pairwise(each)]
    return Arranged(batches, reaches, data.period_ms // tick_ms, max(round(median_low(intervals or [1])), 1))


class Total(NamedTuple):
    readings: int = 0
    least: int = 0
    greatest: int = 0


@dataclass
class Device:
    """What both ends remember of a device."""

    name: str
    last_tick: int = 0
    last_points: dict[str, Point] = field(default_factory=dict)
    last_totals: dict[str, Total] = field(default_factory=dict)


class Sender:
    """Codes a data set under one method. Totals have a coder of their own, so that they can be left out."""

    def __init__(self, data: Arranged, method: Method) -> None:
        self.data, self.method = data, method
        self.filters = {measure: Filter(method, reach) for measure, reach in data.reaches.items()}
        self.items, self.totals = Coder(), Coder()
        self.devices: dict[str, Device] = {}
        self.with_totals, self.without_totals = Traffic(), Traffic()

    def send_batch(self, start: int, batch: Batch) -> None:
        for name in batch:
            self.devices.setdefault(name, Device(name))
        has_news = [self.send_device(each, start, batch.get(each.name, {})) for each in self.devices.values()]
        item_bits = self.items.take_bits()
        self.with_totals.add(item_bits + self.totals.take_bits())
        if any(has_news):
            self.without_totals.add(item_bits)

    def send_device(self, device: Device, start: int, readings: dict[str, list[Point]]) -> bool:
        """Returns whether any point was sent."""
        moves: dict[str, dict[float, int]] = {measure: {} for measure in device.last_points}
        absent = sum(2**index for index, measure in enumerate(moves) if measure not in readings)
        self.totals.send("absent", device.name, "", absent)
        count_change = 0
        for measure, points in readings.items():
            last = [device.last_points[measure]] if measure in device.last_points else []
            kept = self.filters[measure].keep(points, last)
            device.last_points[measure] = kept[-1]
            pairs = pairwise(kept if last else [(0, 0), *kept])
            moves[measure] = {time: value - before for (_, before), (time, value) in pairs}
            if self.method is Method.QUANTISED:
                # Every point is sent, so the receiver can count them.
                times = list(moves[measure])
            else:
                times = [start + (row + 0.5) * self.data.period / len(points) for row in range(len(points))]
                change = len(points) - device.last_totals.get(measure, Total()).readings
                self.totals.send("count", device.name, measure, change - count_change)
                count_change = change
            estimates = [self.filters[measure].value_at(kept, time) for time in times]
            self.send_total(device, measure, [value for _, value in points], estimates)
        self.send_points(device, start, moves)
        return any(moves.values())

    def send_total(self, device: Device, measure: str, values: list[int], estimates: list[float]) -> None:
        """Codes the extremes and the sum against what the points that are sent suggest."""
        step, shift = self.filters[measure].step, self.filters[measure].shift
        before = device.last_totals.get(measure, Total())
        count, least, greatest = device.last_totals[measure] = Total(len(values), min(values), max(values))
        extremes = [
            ("least", least, before.least, min(estimates)),
            ("greatest", greatest, before.greatest, max(estimates)),
        ]
        # A single reading is both extremes.
        for kind, value, last, estimate in extremes[:count]:
            is_near = abs(last / step - estimate) < 1
            self.totals.send(f"same {kind}", device.name, measure, value == last, is_near)
            if value != last:
                self.totals.send(kind, device.name, measure, value - round(estimate * step), round(estimate))
        if least < greatest and count > 2:
            guess = round(min(max(sum(estimates) * step - shift * count, least * count), greatest * count))
            spread = (greatest - least).bit_length()
            self.totals.send("sum", device.name, measure, sum(values) - guess, spread)

    def send_points(self, device: Device, start: int, moves: dict[str, dict[float, int]]) -> None:
        """Codes each time as a number of usual intervals and a remainder, and then the moves at that time."""
        name, pace = device.name, self.data.pace

        def send_intervals(intervals: int, now: int) -> None:
            intervals_left = (start + self.data.period - 1 - now) // pace
            self.items.send("intervals", name, "", intervals, intervals_left.bit_length())

        now = max(device.last_tick, start - pace)
        for time in sorted({time for each in moves.values() for time in each}):
            # One is added, because 0 ends the device's part of the batch.
            intervals = round((int(time) - now) / pace) + 1
            send_intervals(intervals, now)
            remainder = int(time) - now - (intervals - 1) * pace
            self.items.send("remainder", name, "", remainder, intervals.bit_length())
            now = device.last_tick = int(time)
            # A leading 1, and then a bit for each measure so far that has moved. The last three are the hint.
            moved = 1
            for measure, each in moves.items():
                self.items.send("kept", name, measure, time in each, min(moved, moved % 8 + 8))
                if time in each:
                    self.items.send("value", name, measure, each[time], min(intervals, 4))
                moved = 2 * moved + (time in each)
        send_intervals(0, now)


class Candidates(NamedTuple):
    """The traffic under each method."""

    with_totals: list[Traffic]
    without_totals: list[Traffic]


def measure(data: Dataset) -> Candidates:
    arranged, candidates = arrange(data), Candidates([], [])
    for method in Method:
        sender = Sender(arranged, method)
        for start, batch in arranged.batches.items():
            sender.send_batch(start, batch)
        candidates.with_totals.append(sender.with_totals)
        candidates.without_totals.append(sender.without_totals)
    return candidates
