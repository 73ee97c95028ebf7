"""VictoriaMetrics in the store benchmark. It has the raw readings, as a metric for each measure."""

import json
import time
from collections.abc import Iterator
from contextlib import contextmanager
from urllib.parse import urlencode

import numpy as np
from rig import Rig, Usage, cpu_seconds, megabytes, until
from store_history import DAY, DEVICES, INTERVAL, MEASURES, START, History, Query, Row, Truth
from store_system import Answer, System, request


class VictoriaMetrics(System):
    def __init__(self, rig: Rig, history: History) -> None:
        self.rig, self.history = rig, history

    @contextmanager
    def serving(self) -> Iterator[Usage]:
        # With its cache of responses, a repeated query would read nothing.
        options = ["-retentionPeriod=100y", "-search.disableCache", "-search.maxQueryDuration=30m"]
        options += ["-storageDataPath=victoria", f"-httpListenAddr=127.0.0.1:{self.rig.http}"]
        server = self.rig.start("starting http server", "victoria-metrics", *options)
        until(self.is_up)
        usage, began = Usage(), time.perf_counter()
        yield usage
        usage.seconds = time.perf_counter() - began
        usage.cpu_seconds, usage.megabytes = cpu_seconds(server), megabytes(server, "VmHWM")
        server.terminate()
        server.wait()

    def is_up(self) -> bool:
        try:
            return bool(request(self.rig.http, "/health").body)
        except ConnectionRefusedError:
            return False

    def json_lines(self, day: int) -> bytes:
        """Returns a day's readings in the format of /api/v1/import, which has a line for each series."""
        readings = self.history.of_days(range(day, day + 1))
        lowest, highest = int(readings.min()), int(readings.max())
        texts = np.array([str(value / 100) for value in range(lowest, highest + 1)], object)
        start = START + day * DAY
        times = ",".join(f"{second}000" for second in range(start, start + DAY, INTERVAL))
        lines = []
        for device in range(DEVICES):
            for index, measure in enumerate(MEASURES):
                labels = json.dumps({"__name__": f"load_{measure}", "device": str(device)})
                values = ",".join(texts[readings[:, device, index] - lowest].tolist())
                lines.append(f'{{"metric":{labels},"values":[{values}],"timestamps":[{times}]}}\n')
        return "".join(lines).encode()

    def load(self, days: range) -> Usage:
        with self.serving() as usage:
            seconds = sum(
                request(self.rig.http, "/api/v1/import", self.json_lines(day)).seconds for day in days
            )
            seconds += request(self.rig.http, "/internal/force_flush").seconds
        # The time for formatting the input is not the server's.
        usage.seconds = seconds
        return usage

    def compact(self) -> Usage:
        with self.serving() as usage:
            log = self.rig.log(self.rig.processes[-1])
            request(self.rig.http, "/internal/force_merge")
            until(lambda: "has been successfully finished" in log.read_text())
        return usage

    def size(self) -> int:
        """Counts the data and the index, but not the caches that the server saves when it stops."""
        folders = [self.rig.folder / "victoria" / name for name in ("data", "indexdb")]
        return sum(file.stat().st_size for folder in folders for file in folder.rglob("*") if file.is_file())

    def ask(self, query: Query, truth: Truth) -> Answer | None:
        # A window includes its end and not its start, so each is made to end just before midnight.
        end = truth.end - 1
        match query:
            case Query.LATEST:
                # As is usual in PromQL, this finds only the devices that reported in the last five minutes.
                return self.evaluate("last_over_time(load_a[5m])", end)
            case Query.DEVICES:
                response = request(self.rig.http, f"/api/v1/label/device/values?start={START}&end={end}")
                return Answer(response.seconds, [Row(device) for device in json.loads(response.body)["data"]])
            case Query.DAILY:
                return self.daily_means(end)
            case Query.ABOVE_IN_WEEK | Query.ABOVE:
                seconds = truth.end - (START if query is Query.ABOVE else truth.week_start)
                return self.evaluate(f"sum(count_gt_over_time(load_a[{seconds}s], {truth.threshold}))", end)
        return None

    def evaluate(self, expression: str, end: int) -> Answer:
        response = request(self.rig.http, "/api/v1/query?" + urlencode({"query": expression, "time": end}))
        rows = []
        for series in json.loads(response.body)["data"]["result"]:
            value = float(series["value"][1])
            rows.append(Row(series["metric"].get("device", ""), low=value, high=value))
        return Answer(response.seconds, rows)

    def daily_means(self, end: int) -> Answer:
        # Every device has as many readings, so the mean of their means is right, and needs only one scan.
        parameters = {"query": "avg(avg_over_time(load_a[1d]))", "start": START + DAY - 1, "end": end}
        response = request(self.rig.http, f"/api/v1/query_range?step={DAY}&nocache=1&{urlencode(parameters)}")
        [series] = json.loads(response.body)["data"]["result"]
        rows = [Row(time=at + 1 - DAY, low=float(mean), high=float(mean)) for at, mean in series["values"]]
        return Answer(response.seconds, rows)
