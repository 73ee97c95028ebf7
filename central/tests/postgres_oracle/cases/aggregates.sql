-- Aggregates, FILTER and histograms, over the twelve minutes around the new year. The period is three minutes.

-- width: 0
SELECT site, device, time_bucket('2m', time), <<changes(state) FROM pump @@ count(*) FILTER (WHERE is_change) FROM pump_steps>>
GROUP BY 1, 2, 3;
SELECT <<changes(state) FROM pump @@ count(*) FILTER (WHERE is_change) FROM pump_steps>>
WHERE time >= '2026-12-31 23:58:31' AND current > 10;
SELECT site, <<changes(level) FROM level
@@ count(*) FILTER (WHERE level <> earlier) FROM (SELECT *, lag(level) OVER (PARTITION BY site ORDER BY time) AS earlier FROM level) l>>
GROUP BY 1;

-- width: 30
SELECT site, device, <<integral(flow, '1m') FROM pump
@@ sum(flow * extract(epoch FROM least(next_flow - time, '3m'))) / 60 FROM pump_steps>> GROUP BY 1, 2;
SELECT site, <<integral(flow * 2 + 1, '1s', '15s') FROM pump
@@ sum((flow * 2 + 1) * extract(epoch FROM least(next_flow - time, '15s'))) FROM pump_steps>> GROUP BY 1;
SELECT integral(flow) FROM pump WHERE time >= '2026-12-31 23:56:05' AND time < '2027-01-01 00:02:31'
@@ SELECT sum(flow * greatest(0, extract(epoch FROM
least(next_flow, time + '3m', '2027-01-01 00:02:31') - greatest(time, '2026-12-31 23:56:05')))) FROM pump_steps;
SELECT site, max(volume) FROM (SELECT site, time_bucket('1m', time),
<<increase(total_m3) AS volume FROM pump @@ sum(growth) AS volume FROM pump_steps>> GROUP BY 1, 2) minutes GROUP BY 1;

-- width: 0.2
SELECT site, corr(flow, current) FROM pump GROUP BY 1;
SELECT site, regr_slope(current, flow), regr_r2(current, flow) FROM pump GROUP BY 1;
SELECT device, corr(flow, pressure), covar_pop(flow, pressure), covar_samp(flow, current), regr_intercept(current, flow)
FROM pump WHERE flow > 18 GROUP BY 1;
SELECT corr(flow, earlier) FROM (SELECT flow, lag(flow) OVER (PARTITION BY site, device ORDER BY time) AS earlier FROM pump) r;
SELECT site, percentile_cont(0.9) WITHIN GROUP (ORDER BY step), percentile_disc(0.5) WITHIN GROUP (ORDER BY step), variance(step)
FROM (SELECT site, outflow - lag(outflow) OVER (PARTITION BY site ORDER BY time) AS step FROM level) r GROUP BY 1;
SELECT site, bool_or(flow > 26), bool_and(current < 14), count(DISTINCT state), count(DISTINCT round(flow)) FROM pump GROUP BY 1;

-- width: 0
SELECT site, avg(flow) FILTER (WHERE time >= '2027-01-01'), max(flow) FILTER (WHERE time < '2026-12-31 23:57'),
count(*) FILTER (WHERE state = 'running'), sum(current) FILTER (WHERE device = 'p2') FROM pump GROUP BY 1;
SELECT time_bucket('1m', time), count(*) FILTER (WHERE flow > 20), avg(pressure) FILTER (WHERE flow > 20),
sum(CASE WHEN current > 10 THEN flow ELSE 0 END), min(time) FILTER (WHERE flow > 22) FROM pump GROUP BY 1;
SELECT device, avg(flow) FILTER (WHERE time >= '2026-12-31 23:58:20' AND pressure > 3.9) FROM pump WHERE current > 9 GROUP BY 1;
SELECT * FROM (SELECT site, device, max(flow) FILTER (WHERE flow < 20 AND flow > 1) FROM pump GROUP BY 1, 2) r;

SELECT round(flow / 5) * 5, count(*), avg(current), min(flow) FROM pump GROUP BY 1;
SELECT site, floor(outflow), count(*) FROM level GROUP BY 1, 2;
SELECT width_bucket(flow, 10, 30, 8), count(*), sum(flow) FROM pump WHERE pressure > 3.8 GROUP BY 1 ORDER BY 1;
SELECT flow::int, ceil(pressure * 2), count(*) FROM pump GROUP BY 1, 2 HAVING count(*) > 2;
SELECT CASE WHEN flow < 5 THEN 'idle' WHEN flow < 22 THEN 'low' ELSE 'high' END, count(*), max(time) FROM pump GROUP BY 1;
SELECT bin, n * 1.0 / sum(n) OVER (), sum(n) OVER (ORDER BY bin) FROM (SELECT trunc(flow / 4) AS bin, count(*) AS n FROM pump GROUP BY 1) h;
SELECT round(step), count(*) FROM (SELECT outflow - lag(outflow) OVER (PARTITION BY site ORDER BY time) AS step FROM level) r GROUP BY 1;

SELECT site, percentile_cont(0.1) WITHIN GROUP (ORDER BY flow DESC), percentile_disc(0.25) WITHIN GROUP (ORDER BY flow DESC),
percentile_disc(0.5) WITHIN GROUP (ORDER BY time DESC) FROM pump GROUP BY 1;
-- width: 0
SELECT site, string_agg(DISTINCT device, ', ' ORDER BY device), string_agg(DISTINCT state, '/' ORDER BY state DESC) FROM pump GROUP BY 1;
SELECT string_agg(DISTINCT site || device, ',' ORDER BY site || device) FROM pump WHERE flow > 24;
SELECT site, string_agg(device, '' ORDER BY device) FROM pump WHERE time < '2026-12-31 23:57' GROUP BY 1;

-- Joined texts, percentiles from the top, and an integral over some minutes of each hour.
SELECT site, string_agg(DISTINCT device, ', ' ORDER BY device DESC),
string_agg(DISTINCT state, '+' ORDER BY state) FILTER (WHERE current < 10) FROM pump GROUP BY 1;
SELECT string_agg(label, ',' ORDER BY label)
FROM (SELECT site || device AS label FROM pump GROUP BY 1 HAVING count(*) FILTER (WHERE flow > 20) > 15) busy;
SELECT site, percentile_disc(0.3) WITHIN GROUP (ORDER BY flow DESC), percentile_cont(0.1) WITHIN GROUP (ORDER BY flow DESC)
FROM pump GROUP BY 1;
SELECT integral(flow) FROM pump WHERE extract(minute FROM time) IN (55, 2)
@@ SELECT sum(flow * greatest(0, extract(epoch FROM least(next_flow, time + '3m', start + '1m') - greatest(time, start))))
FROM pump_steps, (VALUES (TIMESTAMPTZ '2026-12-31 23:55'), ('2027-01-01 00:02')) minutes (start);
