SELECT segment, avg(speed) FROM reports
WHERE xway = '0' AND segment IN ('30', '40', '50', '60', '70')
GROUP BY segment
