-- Window functions and gap filling, over the twelve minutes around the new year.

-- width: 2
SELECT time, lag(flow) OVER w, lead(flow, 2) OVER w, lag(state, 1, 'none') OVER w, row_number() OVER w
FROM pump WINDOW w AS (PARTITION BY site, device ORDER BY time);
-- width: 4
SELECT time, flow - lag(flow) OVER w, time - lag(time) OVER w FROM pump WINDOW w AS (PARTITION BY site, device ORDER BY time);
-- width: 0.1
SELECT time, (level - lag(level) OVER w) / extract(epoch FROM time - lag(time) OVER w) FROM level
WINDOW w AS (PARTITION BY site ORDER BY time);
SELECT time, lag(time) OVER w, lead(flow) OVER w FROM pump WHERE flow > 19 WINDOW w AS (PARTITION BY site, device ORDER BY time);
-- width: 2
SELECT time, row_number() OVER w, lag(flow) OVER w FROM pump WINDOW w AS (ORDER BY time, site, device);
SELECT time, rank() OVER w, dense_rank() OVER w FROM pump WINDOW w AS (PARTITION BY site ORDER BY flow DESC);
-- width: 0
SELECT site, device, rank() OVER (ORDER BY avg(flow) DESC), sum(count(*)) OVER (PARTITION BY site) FROM pump GROUP BY 1, 2;
-- width: 0
SELECT site, device, 100 * sum(flow) / sum(sum(flow)) OVER () FROM pump GROUP BY 1, 2;
-- width: 2
SELECT time, first_value(outflow) OVER w, last_value(outflow) OVER (w ROWS BETWEEN CURRENT ROW AND UNBOUNDED FOLLOWING)
FROM level WINDOW w AS (PARTITION BY site ORDER BY time);
SELECT time, first_value(time) OVER (PARTITION BY site ORDER BY level DESC, time) FROM level;
-- width: 2
SELECT time, avg(flow) OVER w, min(flow) OVER w, max(flow) OVER w, count(flow) OVER w
FROM pump WINDOW w AS (PARTITION BY site, device ORDER BY time ROWS 5 PRECEDING);
-- width: 2
SELECT time, avg(flow) OVER w, max(pressure) OVER w, count(*) OVER w
FROM pump WINDOW w AS (PARTITION BY site ORDER BY time RANGE BETWEEN INTERVAL '1 minute' PRECEDING AND CURRENT ROW);
SELECT time, sum(outflow) OVER (PARTITION BY site ORDER BY time), stddev(outflow) OVER (PARTITION BY site ORDER BY time ROWS 4 PRECEDING) FROM level;
SELECT time, count(*) OVER (ORDER BY outflow RANGE BETWEEN 1 PRECEDING AND 1 FOLLOWING) FROM level;
SELECT time, count(*) FILTER (WHERE flow > 20) OVER w, bool_or(flow > 24) OVER w
FROM pump WINDOW w AS (PARTITION BY site, device ORDER BY time ROWS BETWEEN 2 PRECEDING AND 2 FOLLOWING);
-- width: 4
SELECT time, flow - avg(flow) OVER (PARTITION BY site, device) FROM pump;
-- width: 4
SELECT site, time_bucket('1m', time), avg(outflow) - lag(avg(outflow)) OVER (PARTITION BY site ORDER BY time_bucket('1m', time))
FROM level GROUP BY 1, 2;
-- width: 2
SELECT site, device, time, flow
FROM (SELECT site, device, time, flow, row_number() OVER (PARTITION BY site, device ORDER BY time DESC) AS n FROM pump) r WHERE n <= 3;
SELECT site, time, outflow
FROM (SELECT site, time, outflow, rank() OVER (PARTITION BY site ORDER BY outflow DESC NULLS LAST) AS n FROM level) r WHERE n <= 3;
-- width: 0
SELECT site, device, count(*)
FROM (SELECT site, device, flow, lag(flow) OVER (PARTITION BY site, device ORDER BY time) AS earlier FROM pump) r
WHERE earlier < 5 AND flow >= 5 GROUP BY 1, 2;
SELECT time, lag(level, 0) OVER w, lag(level, -1) OVER w, lead(level, 100, 7) OVER w,
sum(level) OVER (w ROWS BETWEEN 1 PRECEDING AND 2 PRECEDING), count(*) OVER (w RANGE CURRENT ROW)
FROM level WINDOW w AS (PARTITION BY site ORDER BY time DESC);
SELECT time, (flow - avg(flow) OVER w) / stddev(flow) OVER w FROM pump WINDOW w AS (PARTITION BY site, device);
SELECT time, corr(flow, current) OVER (ORDER BY time ROWS 20 PRECEDING) FROM pump WHERE site = 'valley';

-- No distance moves a NULL, so a row without a value is in its own frame.
SELECT time, min(level) OVER w, avg(level) OVER w, count(*) OVER w, stddev(level) OVER w FROM level WINDOW w AS (PARTITION BY site
ORDER BY CASE WHEN level > 4 THEN time END RANGE BETWEEN INTERVAL '1 minute' PRECEDING AND INTERVAL '20 seconds' PRECEDING);
SELECT time, count(*) OVER (ORDER BY outflow RANGE BETWEEN 1 FOLLOWING AND 2 FOLLOWING) FROM level;
SELECT time, sum(level) OVER (ORDER BY CASE WHEN level > 4 THEN outflow END RANGE BETWEEN 2 PRECEDING AND 1 PRECEDING) FROM level;

-- Copies of a reading are peers.
SELECT time, rank() OVER w, count(*) OVER w FROM (SELECT site, time FROM level UNION ALL SELECT site, time FROM level) twice
WINDOW w AS (PARTITION BY site ORDER BY time);
SELECT time, rank() OVER w, count(*) OVER w FROM level l CROSS JOIN sites WINDOW w AS (PARTITION BY l.site ORDER BY time);

-- The runs of each pump, numbered by the changes before them.
-- width: 2
WITH marked AS (
SELECT site, device, time, state, flow,
CASE WHEN state IS DISTINCT FROM lag(state) OVER (PARTITION BY site, device ORDER BY time) THEN 1 ELSE 0 END AS is_new FROM pump),
numbered AS (SELECT *, sum(is_new) OVER (PARTITION BY site, device ORDER BY time) AS run FROM marked)
SELECT site, device, run, min(state), min(time), max(time) - min(time), avg(flow) FROM numbered GROUP BY 1, 2, 3;

-- The runs of high flow, told apart by the difference of two row numbers.
SELECT site, device, count(*), min(time) FROM (
SELECT site, device, time, flow > 20 AS is_high, row_number() OVER (PARTITION BY site, device ORDER BY time)
- row_number() OVER (PARTITION BY site, device, flow > 20 ORDER BY time) AS run FROM pump) r
WHERE is_high GROUP BY site, device, run;

-- Gap filling.
-- width: 2
SELECT time_bucket_gapfill('10s', time), count(*), avg(outflow), locf(avg(outflow)), interpolate(avg(outflow)), filled() FROM level
WHERE site = 'valley' AND time >= '2026-12-31 23:53' AND time < '2027-01-01 00:07' GROUP BY 1
@@ SELECT t, n, x, locf(x) OVER up, on_line(t, locf(sample(t, x)) OVER up, locf(sample(t, x)) OVER down),
n IS NULL OR (x IS NULL AND locf(x) OVER up IS NOT NULL)
FROM generate_series(TIMESTAMPTZ '2026-12-31 23:53', '2027-01-01 00:06:50', '10s') t
LEFT JOIN (SELECT time_bucket('10s', time) AS t, count(*) AS n, avg(outflow) AS x FROM level WHERE site = 'valley' GROUP BY 1) found USING (t)
WINDOW up AS (ORDER BY t), down AS (ORDER BY t DESC);

SELECT * FROM (<<SELECT site, time_bucket_gapfill('30s', time), locf(max(flow)), interpolate(max(flow)), locf(max(state)) FROM pump
WHERE flow > 16 AND time >= '2026-12-31 23:55' AND time < '2027-01-01 00:05' GROUP BY 1, 2
@@ WITH found AS (
SELECT site, time_bucket('30s', time) AS t, max(flow) AS x, max(state) AS s FROM pump
WHERE flow > 16 AND time >= '2026-12-31 23:55' AND time < '2027-01-01 00:05' GROUP BY 1, 2)
SELECT site, t, locf(x) OVER up AS carried, on_line(t, locf(sample(t, x)) OVER up, locf(sample(t, x)) OVER down), locf(s) OVER up
FROM (SELECT DISTINCT site FROM found) series
CROSS JOIN generate_series(TIMESTAMPTZ '2026-12-31 23:55', '2027-01-01 00:04:30', '30s') t LEFT JOIN found USING (site, t)
WINDOW up AS (PARTITION BY site ORDER BY t), down AS (PARTITION BY site ORDER BY t DESC)>>) filled;

-- Without a window of time, the buckets run from the first that has a row to the last.
SELECT * FROM (<<SELECT time_bucket_gapfill('20s', time), locf(min(outflow)) FROM level WHERE outflow > 17 GROUP BY 1
@@ WITH found AS (SELECT time_bucket('20s', time) AS t, min(outflow) AS x FROM level WHERE outflow > 17 GROUP BY 1)
SELECT t, locf(x) OVER (ORDER BY t)
FROM generate_series((SELECT min(t) FROM found), (SELECT max(t) FROM found), '20s') t LEFT JOIN found USING (t)>>) filled;

-- width: 2
SELECT minute, avg(outflow) FROM generate_series(TIMESTAMPTZ '2026-12-31 23:52Z', TIMESTAMPTZ '2027-01-01 00:08Z', INTERVAL '1 minute') minute
LEFT JOIN level ON time_bucket('1m', time) = minute GROUP BY 1;
