-- What only PostgreSQL has in version 2: a copy of each period's totals that SQL can read, and views of it.
-- The copy is derived from the tables `recent` and `chunk`, so a backup holds none of this.
--
-- A row has the totals of a source in one period of one slice. `bits` holds a record for each block, sorted by
-- series, and then one for each group, sorted by device. A record is a run of unsigned fields, each as wide as its
-- row needs. A column named `..._at` gives the place of a field in its record, and so the end of the field before.
--
--   A block:  its series, less `series_base` and the record's index
--             its unit, which is 2 * exponent + rounded, less `unit_base`
--             count - count_base
--             min - min_base
--             max - min
--             sum - count * min
--   A group:  its device, less `device_base` and the record's index
--             rows - rows_base
--
-- Blocks whose numbers are too large for BIGINT are in rows of their own, which are called wide. There the last three
-- fields are min, max and sum themselves, as signed integers of 128 bits.

CREATE TABLE recent_period_total (
    source BIGINT NOT NULL,
    period BIGINT NOT NULL,
    slice BIGINT NOT NULL,
    length BIGINT NOT NULL,
    series_base BIGINT NOT NULL,
    min_base BIGINT NOT NULL,
    device_base BIGINT NOT NULL,
    unit_base INT NOT NULL,
    count_base INT NOT NULL,
    rows_base INT NOT NULL,
    blocks SMALLINT NOT NULL,
    unit_at SMALLINT NOT NULL,
    count_at SMALLINT NOT NULL,
    min_at SMALLINT NOT NULL,
    max_at SMALLINT NOT NULL,
    sum_at SMALLINT NOT NULL,
    block_bits SMALLINT NOT NULL,
    groups SMALLINT NOT NULL,
    rows_at SMALLINT NOT NULL,
    group_bits SMALLINT NOT NULL,
    bits VARBIT NOT NULL
);
CREATE INDEX recent_period_total_by_source ON recent_period_total (source, period);

-- The same for the groups that are in segments.
CREATE TABLE period_total (
    source BIGINT NOT NULL,
    period BIGINT NOT NULL,
    segment BIGINT NOT NULL,
    aged BIGINT NOT NULL,
    length BIGINT NOT NULL,
    series_base BIGINT NOT NULL,
    min_base BIGINT NOT NULL,
    device_base BIGINT NOT NULL,
    unit_base INT NOT NULL,
    count_base INT NOT NULL,
    rows_base INT NOT NULL,
    blocks SMALLINT NOT NULL,
    unit_at SMALLINT NOT NULL,
    count_at SMALLINT NOT NULL,
    min_at SMALLINT NOT NULL,
    max_at SMALLINT NOT NULL,
    sum_at SMALLINT NOT NULL,
    block_bits SMALLINT NOT NULL,
    groups SMALLINT NOT NULL,
    rows_at SMALLINT NOT NULL,
    group_bits SMALLINT NOT NULL,
    bits VARBIT NOT NULL
) PARTITIONED;
CREATE INDEX period_total_by_source ON period_total (source, period);
-- Only the view `totals` states this condition. Central's statements always name their sources, and without statistics
-- the planner might otherwise read the whole fleet's rows for them.
CREATE INDEX period_total_by_time ON period_total (period) WHERE blocks > 0;
-- The view `hourly_totals` takes periods of an hour or more from here, as `hour_total` leaves them out.
CREATE INDEX period_total_long ON period_total (source, period) WHERE length >= 3600000;

CREATE VIEW packed_total AS
SELECT *, max_at - min_at = 128 AS is_wide FROM (
    SELECT true AS is_recent, source, period, length, series_base, min_base, device_base, unit_base, count_base,
        rows_base, blocks, unit_at, count_at, min_at, max_at, sum_at, block_bits, groups, rows_at, group_bits, bits
    FROM recent_period_total
    UNION ALL
    SELECT false, source, period, length, series_base, min_base, device_base, unit_base, count_base,
        rows_base, blocks, unit_at, count_at, min_at, max_at, sum_at, block_bits, groups, rows_at, group_bits, bits
    FROM period_total
) AS both_tables;

-- A row for each block. The planner merges these subqueries into the query that uses them, so a field is unpacked only
-- if it is needed, and only for the blocks that have passed the conditions on the series. The columns `narrow_...` are
-- the fast form of the totals, and mean nothing in a wide row. The first three fields often have no bits.
CREATE VIEW unpacked_block AS
SELECT is_recent, is_wide, blocks, source, period, length, subject, unit, count, narrow_sum, narrow_min, narrow_max,
    CASE WHEN is_wide THEN substring(bits, start + sum_at, 64)::bigint * 18446744073709551616
        + substring(bits, start + sum_at + 64, 32)::bigint * 4294967296::numeric
        + substring(bits, start + sum_at + 96, 32)::bigint ELSE narrow_sum END AS sum,
    CASE WHEN is_wide THEN substring(bits, start + min_at, 64)::bigint * 18446744073709551616
        + substring(bits, start + min_at + 64, 32)::bigint * 4294967296::numeric
        + substring(bits, start + min_at + 96, 32)::bigint ELSE narrow_min END AS min,
    CASE WHEN is_wide THEN substring(bits, start + max_at, 64)::bigint * 18446744073709551616
        + substring(bits, start + max_at + 64, 32)::bigint * 4294967296::numeric
        + substring(bits, start + max_at + 96, 32)::bigint ELSE narrow_max END AS max
FROM (
    SELECT *,
        narrow_min + substring(bits, start + max_at, sum_at - max_at)::bigint AS narrow_max,
        count * narrow_min + substring(bits, start + sum_at, block_bits - sum_at)::bigint AS narrow_sum
    FROM (
        SELECT *,
            CASE WHEN unit_at = 0 THEN series_base + index
                ELSE series_base + index + substring(bits, start, unit_at)::bigint END AS subject,
            CASE WHEN count_at = unit_at THEN unit_base
                ELSE unit_base + substring(bits, start + unit_at, count_at - unit_at)::bigint END AS unit,
            CASE WHEN min_at = count_at THEN count_base
                ELSE count_base + substring(bits, start + count_at, min_at - count_at)::bigint END AS count,
            min_base + substring(bits, start + min_at, max_at - min_at)::bigint AS narrow_min
        FROM (
            SELECT *, index * block_bits + 1 AS start FROM packed_total, generate_series(0, blocks - 1) AS index
        ) AS records
    ) AS first_fields
) AS all_fields;

-- A row for each group, in the same form. As in `hour_total`, the subject is the device with a minus sign.
CREATE VIEW unpacked_group AS
SELECT is_recent, is_wide, source, period, length,
    -(device_base + index + substring(bits, start, rows_at)::bigint) AS subject, 0 AS unit,
    rows_base + substring(bits, start + rows_at, group_bits - rows_at)::bigint AS count,
    0 AS narrow_sum, 0 AS narrow_min, 0 AS narrow_max, 0 AS sum, 0 AS min, 0 AS max
FROM (
    SELECT *, blocks::int * block_bits + index * group_bits + 1 AS start
    FROM packed_total, generate_series(0, groups - 1) AS index
) AS records;

-- The views for other programs, which docs/scaling.md describes, are built on the next two.

CREATE VIEW numeric_series AS
SELECT series.id AS subject, device.source, gateway, source.stream,
    -- jsonb cannot hold NUL, and one device's must not break the view.
    replace(replace(dimensions, '\\', '\u005c'), '\u0000', '\ufffd')::jsonb AS dimensions,
    measure.name AS measure, unit
FROM series
JOIN measure ON measure.id = series.measure AND measure.text = 0
JOIN device ON device.id = series.device
JOIN source ON source.id = device.source;

CREATE VIEW block_total AS
SELECT is_recent, source, subject, period, length, unit >> 1 AS exponent, unit & 1 AS rounded, count, sum, min, max
FROM unpacked_block WHERE blocks > 0;

-- This takes the place of `totals` once the readings of version 1 have been copied.
CREATE VIEW totals_v2 AS
SELECT gateway, stream, dimensions, measure, unit,
    timestamptz 'epoch' + period / 1000 * interval '1 second' + period % 1000 * interval '1 millisecond' AS time,
    length * interval '1 millisecond' AS length,
    count,
    sum * ('1e' || exponent)::numeric AS sum,
    min * ('1e' || exponent)::numeric AS min,
    max * ('1e' || exponent)::numeric AS max,
    rounded = 1 AS rounded,
    period AS time_ms
FROM block_total JOIN numeric_series USING (source, subject);

CREATE VIEW hourly_totals AS
SELECT gateway, stream, dimensions, measure, unit,
    timestamptz 'epoch' + period / 1000 * interval '1 second' + period % 1000 * interval '1 millisecond' AS time,
    length * interval '1 millisecond' AS length,
    count,
    sum * ('1e' || exponent)::numeric AS sum,
    min * ('1e' || exponent)::numeric AS min,
    max * ('1e' || exponent)::numeric AS max,
    rounded = 1 AS rounded,
    period AS time_ms
FROM (
    SELECT numeric_series.*, period, length, exponent, rounded, count, sum, min, max
    FROM hour_total JOIN numeric_series USING (subject)
    UNION ALL
    SELECT numeric_series.*, period, length, exponent, rounded, count, sum, min, max
    FROM block_total JOIN numeric_series USING (source, subject) WHERE is_recent
    UNION ALL
    SELECT numeric_series.*, period, length, exponent, rounded, count, sum, min, max
    FROM block_total JOIN numeric_series USING (source, subject) WHERE NOT is_recent AND length >= 3600000
) AS compacted_and_recent;

CREATE VIEW daily_totals AS
SELECT gateway, stream, dimensions, measure, unit,
    timestamptz 'epoch' + period / 1000 * interval '1 second' + period % 1000 * interval '1 millisecond' AS time,
    length * interval '1 millisecond' AS length,
    count,
    sum * ('1e' || exponent)::numeric AS sum,
    min * ('1e' || exponent)::numeric AS min,
    max * ('1e' || exponent)::numeric AS max,
    rounded = 1 AS rounded,
    period AS time_ms
FROM (
    SELECT numeric_series.*, period, length, exponent, rounded, count, sum, min, max
    FROM day_total JOIN numeric_series USING (subject)
    UNION ALL
    SELECT numeric_series.*, period, length, exponent, rounded, count, sum, min, max
    FROM block_total JOIN numeric_series USING (source, subject) WHERE is_recent
) AS compacted_and_recent;
