SELECT school, room, round(avg(co2)) AS ppm
FROM classrooms JOIN schools USING (gateway)
GROUP BY school, room
HAVING avg(co2) > 1000
