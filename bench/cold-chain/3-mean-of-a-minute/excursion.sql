SELECT t.container, content, min(celsius) AS coldest, max(celsius) AS warmest, avg(lat) AS lat, avg(lon) AS lon
FROM temperature t
JOIN limits l ON l.container = t.container
JOIN location p ON p.vehicle = t.vehicle AND p.time <= t.time AND p.time > t.time - INTERVAL '5s'
JOIN depots d ON d.vehicle = t.vehicle AND abs(lat - depot_lat) + abs(lon - depot_lon) > 0.002
GROUP BY t.container, content, lowest, highest
HAVING avg(celsius) < lowest OR avg(celsius) > highest
