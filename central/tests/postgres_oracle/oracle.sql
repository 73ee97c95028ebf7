-- What PostgreSQL needs in order to answer the cases, once the raw readings are in its tables.

SET TIME ZONE 'UTC';
SET jit = off;
CREATE INDEX ON pump (site, time);
CREATE INDEX ON level (site, time);
ANALYZE;

CREATE FUNCTION time_bucket(width interval, moment timestamptz) RETURNS timestamptz
IMMUTABLE RETURN date_bin(width, moment, '1970-01-01 00:00Z');

-- As a window function, locf gives the latest value that is not NULL.
CREATE FUNCTION second_of(anyelement, anyelement) RETURNS anyelement IMMUTABLE STRICT LANGUAGE sql AS 'SELECT $2';
CREATE AGGREGATE locf(anyelement) (SFUNC = second_of, STYPE = anyelement);

-- A value with its time, or NULL if there is no value.
CREATE FUNCTION sample(moment timestamptz, value numeric) RETURNS numeric[]
IMMUTABLE STRICT RETURN ARRAY[extract(epoch FROM moment), value];

-- The value at a time on the line through two samples.
CREATE FUNCTION on_line(moment timestamptz, a numeric[], b numeric[]) RETURNS numeric IMMUTABLE STRICT
RETURN CASE WHEN a[1] = b[1] THEN a[2] ELSE a[2] + (b[2] - a[2]) * (extract(epoch FROM moment) - a[1]) / (b[1] - a[1]) END;

-- Each row with what its counter has grown by, whether its state has changed, and the time of the next flow.
CREATE TABLE pump_steps AS
SELECT *,
    coalesce(total_m3 - locf(total_m3) OVER earlier, 0) AS growth,
    coalesce(state <> locf(state) OVER earlier, false) AS is_change,
    min(time) FILTER (WHERE flow IS NOT NULL) OVER later AS next_flow
FROM pump
WINDOW earlier AS (PARTITION BY site, device ORDER BY time ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING),
    later AS (PARTITION BY site, device ORDER BY time DESC ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING);
