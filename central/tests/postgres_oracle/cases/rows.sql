-- Listings, subqueries, unions, DISTINCT ON and joins, over the twelve minutes around the new year.

-- width: 2
SELECT time, gateway, site, device, flow, pressure, current, state, total_m3 FROM readings(pump);
-- width: 2
SELECT time, site, level, outflow FROM readings(level) ORDER BY time DESC, site;
SELECT time, flow FROM readings(pump) WHERE flow > 20 AND pressure < 4.1;
SELECT time, site, device FROM readings(pump) WHERE time >= '2026-12-31 23:57:31' AND time < '2027-01-01 00:01:10';
SELECT time, device, flow FROM readings(pump) WHERE flow IS NULL OR state IS NULL;
SELECT time, site, device, flow FROM readings(pump) ORDER BY flow DESC NULLS LAST, time, site, device LIMIT 5;
-- width: 2
SELECT time, site, device, flow FROM readings(pump) ORDER BY time, site, device LIMIT 9 OFFSET 30;
-- width: 0
SELECT count(*), avg(flow) FROM readings(pump);

-- WITH, and subqueries in FROM.
-- width: 0
WITH running AS (SELECT site, flow AS rate FROM pump WHERE device = 'p1') SELECT site, avg(rate) FROM running GROUP BY 1;
-- width: 0
WITH means AS (SELECT site, device, avg(flow) AS mean FROM pump GROUP BY 1, 2), best (top) AS (SELECT max(mean) FROM means)
SELECT site, device FROM means, best WHERE mean = top;
-- width: 2
SELECT site, max(mean), min(mean) FROM (SELECT site, time_bucket('1m', time), avg(flow) AS mean FROM pump GROUP BY 1, 2) m GROUP BY 1;
SELECT count(*), avg(mean) FROM (SELECT device, time_bucket('30s', time), avg(flow) AS mean FROM pump WHERE current > 10 GROUP BY 1, 2) m
WHERE mean > 22.005;
SELECT * FROM (SELECT avg(flow), count(*), max(state) FROM pump WHERE flow BETWEEN 20 AND 20.05) m;
-- Each place covers the bands that overlap its own, on either side.
-- width: 6
SELECT avg(flow), count(*) FROM (SELECT flow FROM pump WHERE flow IS NOT NULL ORDER BY flow DESC LIMIT 10) top;
-- width: 2
SELECT * FROM (SELECT time, flow FROM pump WHERE site = 'valley' ORDER BY time DESC LIMIT 6 OFFSET 2) latest;
SELECT * FROM (SELECT time, site, outflow FROM level WHERE level > 3 ORDER BY outflow, time, site LIMIT 5) lowest WHERE outflow < 30;
SELECT site, n FROM (SELECT site, count(*) AS n FROM pump WHERE flow > 20 GROUP BY 1 ORDER BY n DESC, site LIMIT 1) busiest;

-- Subqueries in expressions.
SELECT time, site, flow FROM readings(pump) WHERE flow > (SELECT avg(flow) FROM pump);
-- width: 2
SELECT site, device, flow FROM pump p WHERE time = (SELECT max(time) FROM pump q WHERE q.site = p.site AND q.device = p.device);
SELECT time, site FROM level l WHERE outflow = (SELECT max(outflow) FROM level m WHERE m.site = l.site);
-- width: 0
SELECT site, (SELECT count(*) FROM pump p WHERE p.site = s.site), (SELECT avg(level) FROM level l WHERE l.site = s.site) FROM sites s;
-- width: 0
SELECT site FROM sites WHERE site NOT IN (SELECT site FROM pump);
SELECT site, site IN (SELECT site FROM pump WHERE flow > 27) FROM sites;
SELECT time, round(outflow) IN (SELECT round(flow) FROM pump WHERE site = 'valley') FROM level;
SELECT time, outflow NOT IN (SELECT flow FROM pump WHERE flow > 15) FROM level;
SELECT town, EXISTS (SELECT 1 FROM pump p WHERE p.site = s.site AND p.flow > s.max_flow) FROM sites s;
SELECT time, site FROM level l WHERE NOT EXISTS (
SELECT 1 FROM pump p WHERE p.site = l.site AND p.state = 'stopped' AND p.time BETWEEN l.time - INTERVAL '15s' AND l.time);
SELECT site, device FROM pump GROUP BY 1, 2 HAVING avg(flow) >= (SELECT avg(flow) FROM pump);
-- width: 2
SELECT time, (SELECT flow FROM pump p WHERE p.site = l.site AND device = 'p1' AND p.time <= l.time ORDER BY p.time DESC LIMIT 1) FROM level l;
SELECT site, max_flow > ALL (SELECT outflow FROM level WHERE outflow IS NOT NULL), max_flow < ANY (SELECT flow FROM pump) FROM sites;

-- Unions.
-- width: 2
SELECT time, 'in' AS way, flow FROM pump UNION ALL SELECT time, 'out', -outflow FROM level;
SELECT site, sum(rate), count(rate) FROM (SELECT site, flow AS rate FROM pump WHERE flow > 20 UNION ALL SELECT site, outflow FROM level) u GROUP BY 1;
-- width: 0
SELECT site FROM pump UNION SELECT site FROM sites ORDER BY 1 DESC;
SELECT round(flow / 10) FROM pump UNION SELECT round(outflow / 10) FROM level;
(SELECT time, flow FROM pump WHERE site = 'valley' ORDER BY time LIMIT 2) UNION ALL (SELECT time, outflow FROM level ORDER BY 2, 1 LIMIT 2);

-- DISTINCT and DISTINCT ON.
-- width: 2
SELECT DISTINCT ON (site, device) site, device, time, flow, state FROM pump ORDER BY site, device, time DESC;
-- The row covers each band that overlaps the highest one.
-- width: 4
SELECT DISTINCT ON (site) site, flow FROM pump ORDER BY site, flow DESC NULLS LAST;
SELECT DISTINCT ON (site, device) site, device, time, pressure FROM pump WHERE flow > 17 ORDER BY site, device, time;
SELECT DISTINCT ON (state) state, site, time, current FROM pump ORDER BY state, current, time, site, device;
-- width: 2
SELECT DISTINCT ON (site, time_bucket('2m', time)) site, time, outflow FROM level ORDER BY site, time_bucket('2m', time), time DESC;
SELECT DISTINCT ON (floor(flow / 10)) floor(flow / 10), time FROM pump ORDER BY floor(flow / 10), time;
SELECT DISTINCT site, state, flow > 22 FROM pump;

-- Outer joins.
-- width: 0
SELECT s.site, count(p.time), count(*) FROM sites s LEFT JOIN pump p ON p.site = s.site GROUP BY 1;
SELECT s.town, count(p.flow), max(p.flow) FROM sites s LEFT JOIN pump p ON p.site = s.site AND p.flow > s.max_flow GROUP BY 1;
SELECT s.site FROM sites s LEFT JOIN pump p ON p.site = s.site AND p.flow > 26 WHERE p.site IS NULL;
-- width: 2
SELECT l.time, l.level, p.flow FROM level l LEFT JOIN pump p ON p.site = l.site AND p.device = 'p1' AND p.time = l.time;
SELECT l.time, p.time, p.flow FROM level l
LEFT JOIN pump p ON p.site = l.site AND p.time BETWEEN l.time AND l.time + INTERVAL '12s' AND p.flow > l.outflow;
-- width: 2
SELECT a.time, a.flow, b.flow FROM pump a LEFT JOIN pump b ON b.site = a.site AND b.device = 'p2' AND b.time = a.time WHERE a.device = 'p1';
SELECT site, minute, pumped, drawn
FROM (SELECT site, time_bucket('1m', time) AS minute, avg(flow) AS pumped FROM pump WHERE flow > 22 GROUP BY 1, 2) p
FULL JOIN (SELECT site, time_bucket('1m', time) AS minute, avg(outflow) AS drawn FROM level WHERE level > 4 GROUP BY 1, 2) l USING (site, minute);
-- width: 2
SELECT p.site, avg(l.outflow), count(*) FROM pump p
JOIN level l ON l.site = p.site AND l.time BETWEEN p.time - INTERVAL '62s' AND p.time + INTERVAL '2s' GROUP BY 1;

-- As-of joins.
-- width: 2
SELECT p.time, p.flow, l.time, l.level, l.outflow FROM pump p
<<ASOF JOIN level l MATCH_CONDITION (p.time >= l.time) ON p.site = l.site
@@ LEFT JOIN LATERAL (SELECT * FROM level WHERE site = p.site AND time <= p.time ORDER BY time DESC LIMIT 1) l ON true>>;
-- width: 2
SELECT p.time, l.time - p.time, l.outflow FROM pump p
<<ASOF JOIN level l MATCH_CONDITION (p.time < l.time) USING (site)
@@ LEFT JOIN LATERAL (SELECT * FROM level WHERE site = p.site AND time > p.time ORDER BY time LIMIT 1) l ON true>>
WHERE p.time >= '2027-01-01 00:02';
-- width: 4
SELECT p.site, avg(p.flow - l.outflow), count(l.level) FROM pump p
<<ASOF JOIN level l MATCH_CONDITION (p.time >= l.time) ON p.site = l.site
@@ LEFT JOIN LATERAL (SELECT * FROM level WHERE site = p.site AND time <= p.time ORDER BY time DESC LIMIT 1) l ON true>>
GROUP BY 1;
SELECT l.time, p.time, p.flow FROM level l
<<ASOF JOIN pump p MATCH_CONDITION (l.time > p.time) ON p.site = l.site AND p.device = 'p1' AND p.flow > 19
@@ LEFT JOIN LATERAL (
SELECT * FROM pump WHERE site = l.site AND device = 'p1' AND flow > 19 AND time < l.time ORDER BY time DESC LIMIT 1) p ON true>>;
-- width: 2
SELECT a.time, b.time, b.flow FROM pump a
<<ASOF JOIN pump b MATCH_CONDITION (a.time > b.time) USING (site, device)
@@ LEFT JOIN LATERAL (
SELECT * FROM pump WHERE site = a.site AND device = a.device AND time < a.time ORDER BY time DESC LIMIT 1) b ON true>>;
-- width: 2
SELECT s.site, l.time, l.outflow FROM sites s
LEFT JOIN LATERAL (SELECT time, outflow FROM level WHERE site = s.site ORDER BY time DESC LIMIT 3) l ON true;

-- Joins by buckets, tests of several columns, ANY and ALL, and aliases that other dialects reserve.
SELECT count(*), avg(p.flow - l.outflow) FROM pump p
JOIN level l ON p.site = l.site AND time_bucket('1m', p.time) = time_bucket('1m', l.time);
SELECT time, flow FROM readings(pump) WHERE (site, device, time) IN (SELECT site, device, max(time) FROM pump GROUP BY 1, 2);
SELECT time, (state, round(flow)) NOT IN (SELECT state, round(flow) FROM pump
WHERE site = 'valley' AND time < '2026-12-31 23:56') FROM pump;
SELECT time, outflow >= ALL (SELECT flow FROM pump WHERE site = l.site AND flow < 20), outflow < ANY (SELECT flow FROM pump
WHERE site = 'valley'), outflow <> ALL (SELECT flow FROM pump WHERE flow > 100) FROM level l;
WITH means AS MATERIALIZED (SELECT site AS start, avg(flow) value, max(flow) top FROM pump sample GROUP BY 1) SELECT * FROM means;
