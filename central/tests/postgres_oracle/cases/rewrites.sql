-- Statements whose answers change if a subquery is merged, or a condition is moved, where that is not allowed.

-- A constant or a coalesce on the optional side of a join is still NULL without a partner.
SELECT s.site, x.one, x.rate FROM sites s
LEFT JOIN (SELECT site, 1 AS one, coalesce(outflow, 0) AS rate FROM level WHERE outflow > 22) x ON x.site = s.site;
SELECT s.site, count(x.one), sum(x.one) FROM sites s LEFT JOIN (SELECT site, 1 AS one FROM level) x ON x.site = s.site GROUP BY 1;

-- A condition in ON removes partners, and never rows.
SELECT p.site, count(*), avg(flow), max(z.town) FROM pump p LEFT JOIN (SELECT * FROM sites WHERE max_flow > 20) z USING (site) GROUP BY 1;
SELECT p.site, count(*), count(z.town) FROM pump p LEFT JOIN sites z ON z.site = p.site AND p.flow > z.max_flow GROUP BY 1;
SELECT count(*), avg(flow) FROM pump p LEFT JOIN sites z ON z.site = p.site AND z.town = 'York' WHERE z.town IS NULL;
SELECT count(*), count(z.site) FROM pump p LEFT JOIN sites z ON z.site <> p.site AND p.device = 'p1';
SELECT l.time, p.time FROM level l FULL JOIN pump p ON p.site = l.site AND p.time = l.time AND l.site = 'valley'
WHERE coalesce(l.time, p.time) > '2027-01-01 00:05';
SELECT l.time, p.time FROM level l RIGHT JOIN pump p ON p.site = l.site AND p.time = l.time AND p.time > '2027-01-01' WHERE p.device = 'p2';

-- A window, DISTINCT ON, LIMIT and a group see the rows that a later condition removes.
SELECT * FROM (SELECT site, time, row_number() OVER (PARTITION BY site ORDER BY time) FROM level) a WHERE time >= '2027-01-01';
SELECT * FROM (SELECT site, time, sum(level) OVER (PARTITION BY site), rank() OVER (ORDER BY time, site) FROM level) a WHERE site = 'valley';
SELECT count(*) FROM (SELECT DISTINCT ON (site) site, device FROM pump ORDER BY site, time DESC, device) a WHERE device = 'p2';
SELECT count(*) FROM (SELECT DISTINCT ON (site) site, time FROM level ORDER BY site, time DESC) a WHERE time < '2027-01-01';
SELECT * FROM (SELECT site, time FROM level ORDER BY time, site LIMIT 10) a WHERE site = 'valley';
SELECT * FROM (SELECT site, time_bucket('2m', time) AS bucket, count(*) FROM level GROUP BY 1, 2) a
WHERE bucket > '2026-12-31 23:57' AND bucket <= '2027-01-01 00:02';
SELECT count(*) FROM (SELECT max(time) AS latest FROM level) a WHERE latest < '2027-01-01';
SELECT count(*) FROM (SELECT count(*), 'x' AS label FROM level) a WHERE label = 'y';
SELECT * FROM (SELECT site, time FROM level UNION ALL SELECT town, now() FROM sites) a WHERE time > '2027-01-01 00:05' AND site <> 'valley';

-- An aggregate without groups has a row, and nothing is in an empty list.
SELECT count(*) FROM level l WHERE EXISTS (SELECT max(flow) FROM pump WHERE flow > 100 AND site = l.site);
SELECT count(*) FROM level l WHERE EXISTS (SELECT 1 FROM pump WHERE flow > 24 AND site = l.site OFFSET 5);
SELECT count(*) FROM level WHERE outflow NOT IN (SELECT flow FROM pump WHERE flow > 100);

-- Equal intervals need not be equal values.
SELECT time, (SELECT count(*) FROM level m WHERE m.outflow > l.outflow) FROM level l;
SELECT time, (SELECT count(*) FROM level m WHERE m.site = l.site AND m.time <= l.time) FROM level l;
SELECT a.time, b.time FROM (SELECT * FROM level LIMIT 999) a JOIN (SELECT * FROM level LIMIT 999) b ON a.level = b.level;

-- Gap filling takes its range from its arguments, or else from the conditions of its own query.
SELECT count(*) FROM (
<<SELECT time_bucket_gapfill('1m', time, '2026-12-31 23:50', '2027-01-01 00:10'), count(*) FROM level WHERE time >= '2027-01-01' GROUP BY 1
@@ SELECT generate_series(1, 20)>>) buckets;
SELECT count(*) FROM (
<<SELECT time_bucket_gapfill('1m', time), count(*) FROM (SELECT * FROM level WHERE time >= '2027-01-01') a
WHERE time >= '2026-12-31 23:50' AND time < '2027-01-01 00:10' GROUP BY 1
@@ SELECT generate_series(1, 20)>>) buckets;
SELECT * FROM (SELECT <<time_bucket_gapfill @@ time_bucket>>('3m', later), count(*)
FROM (SELECT time + INTERVAL '1h' AS later FROM level) a GROUP BY 1) buckets;
