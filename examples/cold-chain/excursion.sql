SELECT t.container, content, min(celsius) AS coldest, max(celsius) AS warmest, avg(lat) AS lat, avg(lon) AS lon
FROM temperature t
JOIN limits l ON l.container = t.container
JOIN location p ON p.vehicle = t.vehicle AND p.time <= t.time AND p.time > t.time - INTERVAL '5s'
WHERE celsius < lowest OR celsius > highest
GROUP BY t.container, content
