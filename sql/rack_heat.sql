-- For each rack, the mean excess of its nodes over their peers, and the number of hotspots.
-- As in nodes: room, rack
-- nodes: Number of nodes with readings in the look-back
-- hotspots: Number of hotspots
-- load_heat_c: Mean of the nodes' CPU excesses at equal load
-- inlet_excess_c: Mean of the nodes' inlet excesses

SELECT
    room,
    rack,
    count(*) AS nodes,
    count(hotspots.node) AS hotspots,
    round(avg(load_heat_c), 1) AS load_heat_c,
    round(avg(inlet_excess_c), 1) AS inlet_excess_c
FROM nodes
JOIN node_thermal USING (node)
LEFT JOIN hotspots USING (node)
GROUP BY room, rack
ORDER BY coalesce(avg(load_heat_c), avg(inlet_excess_c)) DESC, room, rack
