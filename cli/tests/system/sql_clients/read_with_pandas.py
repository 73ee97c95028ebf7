"""Reads the stream `pump` with pandas, and checks it against the raw readings in data.csv."""

import sys
from datetime import UTC, datetime

import pandas as pd
import psycopg
import sqlalchemy

url, tolerance = sys.argv[1], float(sys.argv[2])
raw = pd.read_csv("data.csv", parse_dates=["time"])


def check_readings(frame):
    assert str(frame.time.dt.tz) == "UTC" and frame.flow.dtype == "float64", frame.dtypes
    pairs = raw.merge(frame, on=["time", "device"], suffixes=("_raw", ""), validate="one_to_one")
    assert len(pairs) == len(raw) == len(frame), (len(pairs), len(raw), len(frame))
    assert (pairs.flow - pairs.flow_raw).abs().max() <= tolerance + 1e-9
    return pairs


with psycopg.connect(url) as connection:
    readings = pd.read_sql("SELECT time, flow FROM pump", connection)
    items = pd.read_sql("SELECT readings, flow FROM items(pump)", connection)
    print(f"means: raw {raw.flow.mean():.3f}, read {readings.flow.mean():.3f}, items {items.flow.mean():.3f}")
    assert len(readings) == len(raw)
    assert abs(readings.flow.mean() - raw.flow.mean()) <= tolerance
    # The data must be such that a listing of items would fail the check above.
    assert items.readings.max() >= 50 * items.readings.min()
    assert abs(items.flow.mean() - raw.flow.mean()) > 10 * tolerance

    bands = check_readings(pd.read_sql("SELECT *, low(flow), high(flow) FROM pump", connection))
    assert bands.flow_raw.between(bands.low, bands.high).all()

    since = datetime(2024, 5, 1, 0, 30, tzinfo=UTC)
    wanted = raw[(raw.time >= since) & (raw.device == "o'hare")]
    for binary in (False, True):
        sql = "SELECT count(*), min(time), max(flow) FROM pump WHERE time >= %s AND device = %s"
        row = connection.execute(sql, (since, "o'hare"), binary=binary).fetchone()
        assert row == (len(wanted), since, wanted.flow.max()), row

engine = sqlalchemy.create_engine(url.replace("postgresql:", "postgresql+psycopg:"))
assert sqlalchemy.inspect(engine).get_table_names() == ["pump"]
check_readings(pd.read_sql("pump", engine))
with engine.connect().execution_options(stream_results=True) as connection:
    check_readings(pd.concat(pd.read_sql("SELECT time, device, flow FROM pump", connection, chunksize=1000)))
