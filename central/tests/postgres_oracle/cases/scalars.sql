-- Scalar functions and casts, over the twelve minutes around the new year.

SELECT time, flow + current, flow - 2 * current, flow * pressure, flow / pressure, -flow, abs(flow - 20), sign(flow - 20) FROM readings(pump);
SELECT time, outflow % 3, mod(-outflow, 7), div(outflow, 3), outflow ^ 2, power(level, 3), pow(2, level), level * pi() FROM readings(level);
SELECT time, round(outflow), round(-outflow, 1), round(outflow, -1), trunc(outflow - 20), trunc(level, 1), floor(-outflow), ceil(outflow),
ceiling(level), width_bucket(outflow, 15, 25, 4), width_bucket(outflow, 25, 15, 4) FROM readings(level);
SELECT time, sqrt(outflow), exp(level), ln(level), log(outflow), log10(level), log(2, outflow), power(outflow, 0.5) FROM readings(level);
SELECT * FROM (SELECT time, current / nullif(flow, 0), nullif(round(flow), 20), nullif(state, 'running') FROM pump) r;
SELECT time, greatest(flow, current * 2, 18), least(flow, pressure), coalesce(pressure, flow, -1), greatest(state, site) FROM readings(pump);
SELECT * FROM (SELECT time, CASE WHEN flow > 22 THEN flow WHEN flow > 17 THEN -current END, CASE state WHEN 'running' THEN 1 ELSE 0 END FROM pump) r;
SELECT * FROM (SELECT time, flow > 20, flow BETWEEN 18 AND 22, flow IS DISTINCT FROM 0, round(flow) IN (19, 20, 21), (flow > 20) IS NOT TRUE,
flow > 20 OR pressure > 4, flow > 20 AND pressure > 4, round(flow) = ANY (ARRAY[0, 20]), flow > ALL (ARRAY[18, 21]) FROM pump) r;
SELECT time, outflow::int, outflow::bigint, outflow::numeric(5, 1), CAST(level AS smallint), outflow::float8, (outflow - 20)::int::boolean,
outflow::int / 3, (outflow > 20)::int FROM readings(level);

-- width: 0
SELECT extract(epoch FROM time), extract(year FROM time), extract(isoyear FROM time), extract(quarter FROM time), extract(month FROM time),
extract(week FROM time), extract(day FROM time), extract(doy FROM time), extract(dow FROM time), extract(isodow FROM time),
extract(hour FROM time), date_part('minute', time), extract(second FROM time), extract(milliseconds FROM time),
extract(microseconds FROM time) FROM readings(level);
-- width: 0
SELECT time AT TIME ZONE 'Europe/Berlin', timezone('America/St_Johns', time), time::date, date(time), time::timestamp,
(time AT TIME ZONE 'Asia/Kolkata')::date, time::timestamp AT TIME ZONE 'Europe/Berlin', extract(epoch FROM time::time) FROM readings(level);
-- width: 0
SELECT time + INTERVAL '2 months', time - INTERVAL '1 year 1 month', time + INTERVAL '-1 day 02:00:00', time - INTERVAL 'P1DT2H', now() - time,
time::date + 7, time::date - '2026-12-01'::date, time + make_interval(days => 3), extract(hour FROM now() - time) FROM readings(level);
-- width: 0
SELECT date_trunc('minute', time), date_trunc('week', time), date_trunc('year', time), date_trunc('day', time, 'Asia/Tokyo'),
date_trunc('hour', time AT TIME ZONE 'Asia/Kolkata'), date_bin('70 seconds', time, TIMESTAMPTZ '2026-12-31 23:00:07Z'),
to_timestamp(floor(extract(epoch FROM time) / 90) * 90) FROM readings(level);
-- width: 0
SELECT to_char(time, 'YYYY-MM-DD HH24:MI'), to_char(time, 'FMDay, FMDD Mon YY HH12 AM'), to_char(time, 'IYYY-"W"IW-ID Q DDD D W WW'),
to_char(time AT TIME ZONE 'Europe/Berlin', 'Month Dy HH24'), to_date(to_char(time, 'DD.MM.YYYY'), 'DD.MM.YYYY'),
to_timestamp(to_char(time, 'YYYY MM DD HH24 MI'), 'YYYY MM DD HH24 MI'), time::date::text FROM readings(level);
SELECT time + outflow * INTERVAL '1 second', to_timestamp(outflow * 100) FROM readings(level);

-- width: 0
SELECT to_char(time, 'YYYY-MM'), extract(dow FROM time), count(*), avg(flow) FROM pump GROUP BY 1, 2;
-- width: 0
SELECT floor(extract(epoch FROM time) / 180) * 180 AS "time", avg(flow), max(pressure) FROM pump GROUP BY 1 ORDER BY 1;
SELECT extract(minute FROM time)::int / 4, count(*), sum(flow) FROM pump GROUP BY 1;
SELECT extract(minute FROM time) % 2, floor(extract(second FROM time) / 20), count(*), min(flow) FROM pump GROUP BY 1, 2;
-- width: 0
SELECT (time AT TIME ZONE 'Europe/Berlin')::date, min(flow), count(*) FROM pump
WHERE extract(hour FROM time AT TIME ZONE 'Europe/Berlin') BETWEEN 1 AND 3 GROUP BY 1;
SELECT count(*), avg(flow) FROM pump WHERE time::time >= '23:57:30' OR time::time < '00:01:05';
-- width: 0
SELECT count(*), avg(flow) FROM pump WHERE time::date = '2026-12-31' AND time > now() - INTERVAL '1 month';

-- width: 0
SELECT DISTINCT site || '/' || device, concat(site, state, 1), concat_ws('-', site, state, device), state || '!', upper(site), lower('P' || device),
substring(site FROM 2 FOR 3), substr(site, 4), left(site, -2), right(site, 3), split_part(gateway, '-', 2), trim(BOTH 'hp' FROM site),
btrim(site, 'vy'), ltrim(site, 'h'), rtrim(site, 'y'), replace(site, 'l', 'L'), length(state), char_length(site), position('l' IN site),
strpos(state, 'p'), starts_with(state, 'run'), state LIKE '%ing', site ILIKE 'H_LL%' FROM pump;
SELECT time, round(outflow)::text, site || ': ' || floor(outflow), to_char(level, 'FM990.0'), to_char(outflow - 20, '90'),
length(round(outflow - 10)::text), (outflow > 20)::text FROM readings(level);
SELECT site, to_char(avg(flow), 'FM990.0'), round(avg(flow) / max(flow), 2), sqrt(sum(flow * flow) / count(flow)) FROM pump GROUP BY 1;

-- width: 0
SELECT site, device, lpad(device, 5, '0'), rpad(site, 6), site ~* '^H', count(*), avg(flow) FROM pump WHERE device ~ '^p(1|2)$' GROUP BY 1, 2;
SELECT state !~ 'ing$', count(*) FROM pump WHERE upper(site) !~* 'y$' GROUP BY 1;
SELECT site, to_char(max(time) - min(time), 'HH24:MI:SS'), to_char(max(flow) * INTERVAL '2 hours', 'HH24:MI') FROM pump GROUP BY 1;
-- width: 0
SELECT make_date(extract(year FROM time)::int, extract(month FROM time)::int, 1), count(*), avg(flow) FROM pump GROUP BY 1;
SELECT site, greatest(TIMESTAMP '2026-12-31 12:00', max(time)) AT TIME ZONE 'Asia/Tokyo' FROM pump
WHERE time >= make_timestamp(2026, 12, 31, 23, 58, 0) GROUP BY 1;

-- Padding, regular expressions, and times that are printed, built or of mixed types.
SELECT DISTINCT lpad(device, 4, '0'), rpad(site, 5), site ~ '^(hill|quarry)', state ~* 'RUN+ing$', gateway !~ '\mgw\M',
device !~* 'P\d{2}' FROM pump;
SELECT to_char(max(time) - min(time), 'HH24:MI:SS'), to_char(now() - min(time), 'DD HH24:MI') FROM level;
SELECT make_date(2026, 12, round(outflow / 2)::int), make_timestamp(2027, 1, 1, extract(hour FROM time)::int, 30, 1.5)
FROM readings(level);
SELECT greatest(time::date, time AT TIME ZONE 'America/New_York'), coalesce(time::date, time),
CASE WHEN level > 4 THEN time::date ELSE time END FROM readings(level);
