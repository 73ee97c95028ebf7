SELECT school AS "School", round(avg(co2)) AS "CO₂ (ppm)", round(avg(score)) AS "Quiz (%)"
FROM classrooms JOIN schools USING (gateway)
WHERE time >= date_trunc('minute', now()) - INTERVAL '1h'
GROUP BY school
