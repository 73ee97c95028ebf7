SELECT segment, avg(cars) FROM segments
WHERE xway = '0' AND segment IN ('30', '40', '50', '60', '70')
GROUP BY segment
