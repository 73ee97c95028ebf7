SELECT vehicle, avg(toll) FROM tolls
WHERE vehicle IN ('0', '1', '2', '3', '4')
GROUP BY vehicle
