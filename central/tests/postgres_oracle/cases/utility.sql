-- What a water utility asks of its pumps and tanks. The tolerance is 1 for flow, outflow and total_m3, 0.5 for current,
-- and 0.1 for pressure and level. An item's band is at most twice as wide as the tolerance.

-- What did each pump report last?
-- width: 2
SELECT DISTINCT ON (p.site, p.device) p.site, p.device, p.time AS seen, p.flow FROM pump p
ORDER BY p.site, p.device, p.time DESC;

-- How often did the pumps start on each day?
-- width: 0
SELECT date_trunc('day', time) AS day, device, count(*) AS starts
FROM (SELECT device, time, state, lag(state) OVER (PARTITION BY site, device ORDER BY time) AS earlier FROM pump) turns
WHERE earlier = 'stopped' AND state = 'running' GROUP BY day, device;

-- How often did they start or stop?
-- width: 0
SELECT device, <<changes(state) FROM pump @@ count(*) FILTER (WHERE is_change) FROM pump_steps>> GROUP BY device;

-- What was the least outflow between two and four at night, in local time?
-- width: 0
SELECT site, <<time_bucket('1 day', time, 'Europe/Berlin') @@ date_trunc('day', time, 'Europe/Berlin')>> AS night, min(outflow)
FROM level WHERE extract(hour FROM time AT TIME ZONE 'Europe/Berlin') BETWEEN 2 AND 3 GROUP BY site, night;

-- How fast do the tanks fill?
-- width: 0.4
SELECT site, time, level - lag(level) OVER (PARTITION BY site ORDER BY time) AS rise FROM level;

-- What was the mean level of the last twelve readings?
-- width: 0.2
SELECT site, time, avg(level) OVER (PARTITION BY site ORDER BY time ROWS 11 PRECEDING) AS smooth FROM level;

-- What was the level every five minutes, through an outage?
-- width: 0.2
SELECT time_bucket_gapfill('5 minutes', time) AS slot, locf(avg(level)) FROM level
WHERE time >= '2026-12-27 09:45' AND time < '2026-12-27 11:15' AND site = 'hilltop' GROUP BY slot
@@ SELECT slot, locf(avg(level)) OVER (ORDER BY slot)
FROM generate_series(TIMESTAMPTZ '2026-12-27 09:45', '2026-12-27 11:10', '5 minutes') slot
LEFT JOIN level ON time_bucket('5 minutes', time) = slot AND site = 'hilltop' GROUP BY slot;

-- What did one pump deliver in buckets that are shorter than the period, by its flow and by its meter?
-- width: 4
SELECT time_bucket('5 minutes', time) AS slot, count(*), avg(flow), sum(flow) / 100,
<<increase(total_m3) FROM pump @@ sum(growth) FROM pump_steps>>
WHERE device = 'p1' AND site = 'hilltop' AND time >= '2026-12-28 12:00' AND time < '2026-12-28 12:30' GROUP BY slot;

-- How does this week's outflow compare with last week's?
-- width: 0
SELECT site, avg(outflow) FILTER (WHERE time < '2026-12-22') AS before, avg(outflow) FILTER (WHERE time >= '2026-12-22') AS since
FROM level WHERE time >= '2026-12-15' GROUP BY site;

-- Does the current follow the flow while a pump runs?
-- width: 0.5
SELECT corr(current, flow) AS fit FROM pump WHERE state = 'running';

-- How full was the tank at each reading of a pump?
-- width: 2
SELECT pump.time, pump.flow, tank.level FROM pump
<<ASOF JOIN level tank MATCH_CONDITION (pump.time >= tank.time) ON tank.site = pump.site
@@ LEFT JOIN LATERAL (SELECT * FROM level WHERE site = pump.site AND time <= pump.time ORDER BY time DESC LIMIT 1) tank ON true>>;

-- And at the last few?
-- width: 2
SELECT pump.time, pump.flow, tank.level FROM pump
<<ASOF JOIN level tank MATCH_CONDITION (pump.time >= tank.time) ON tank.site = pump.site
@@ LEFT JOIN LATERAL (SELECT * FROM level WHERE site = pump.site AND time <= pump.time ORDER BY time DESC LIMIT 1) tank ON true>>
ORDER BY pump.time DESC, pump.site, pump.device LIMIT 5;

-- What is the most that each site pumped in a day?
-- width: 0
WITH daily AS (
SELECT site, date_trunc('day', time), <<increase(total_m3) AS volume FROM pump @@ sum(growth) AS volume FROM pump_steps>> GROUP BY 1, 2)
SELECT site, max(volume) FROM daily GROUP BY site;

-- What was the mean level on each date, and overall as a whole number?
-- width: 0
SELECT time::date AS day, avg(level) AS mean FROM level GROUP BY day;
-- width: 0
SELECT CAST(avg(level) AS int) AS metres FROM level;

-- How does demand vary with the hour, and with the day of the week?
-- width: 0
SELECT extract(hour FROM time) AS hour, avg(outflow) AS demand FROM level GROUP BY hour;
-- width: 0
SELECT date_part('dow', time) AS weekday, avg(outflow) AS demand FROM level GROUP BY weekday;

-- What volume does the flow add up to? Totals decide all but the times for which a reading is held over. For two pumps
-- those are 900 seconds after each of three stretches, and up to 1,600 seconds of missing readings.
-- width: 14000
SELECT site, <<integral(flow) FROM pump
@@ sum(flow * extract(epoch FROM least(next_flow - time, '15 minutes'))) FROM pump_steps>> GROUP BY site;

-- Which of the listed sites have sent nothing?
-- width: 0
SELECT sites.site FROM sites LEFT JOIN pump ON sites.site = pump.site WHERE pump.site IS NULL;

-- What did each pump deliver in each month, and altogether?
-- width: 0
SELECT to_char(time, 'YYYY-MM') AS month, site || '/' || device AS label,
<<increase(total_m3) FROM pump @@ sum(growth) FROM pump_steps>> GROUP BY month, label;
-- width: 0
SELECT site || '/' || device AS label, <<increase(total_m3) FROM pump @@ sum(growth) FROM pump_steps>> GROUP BY label;

-- How many rows came in the last month?
-- width: 0
SELECT count(*) AS recent FROM pump WHERE now() - INTERVAL '1 month' < time;

-- What are the extremes and the mean of the flow, tidied for a report?
-- width: 0
SELECT nullif(min(flow), 0) AS lowest, floor(avg(flow)) AS usual, greatest(0, max(flow)) AS highest FROM pump;

-- How is the flow distributed?
SELECT 5 * round(flow / 5) AS bin, count(*) AS readings FROM pump GROUP BY bin;

-- What did a site's pumps deliver together at each moment?
-- width: 4
SELECT time, sum(flow) FROM pump WHERE site = 'hilltop' AND time >= '2026-12-28 12:00' GROUP BY time ORDER BY time;
