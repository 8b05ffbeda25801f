-- The top 20 nodes by CPU excess over their peers at equal load (or else inlet excess), with last week's temperatures. A node with one hot socket may be missing.
-- As in nodes: node, rack, slot, node_type
-- As in node_thermal: load_heat_c, inlet_excess_c
-- As in node_status: status
-- mean_cpu_c: Mean CPU temperature in the last week
-- max_cpu_c: Highest CPU temperature in the last week
-- mean_inlet_c: Mean inlet temperature in the last week
-- mean_power_w: Mean power in the last week
-- is_hotspot: Whether the node is in `hotspots`

SELECT
    node,
    rack,
    slot,
    node_type,
    round(load_heat_c, 1) AS load_heat_c,
    round(inlet_excess_c, 1) AS inlet_excess_c,
    round(mean_cpu_c, 1) AS mean_cpu_c,
    round(max_cpu_c, 1) AS max_cpu_c,
    round(mean_inlet_c, 1) AS mean_inlet_c,
    round(mean_power_w) AS mean_power_w,
    node IN (SELECT node FROM hotspots) AS is_hotspot,
    status
FROM (
    SELECT
        node,
        weighted_avg(cpu_c, hours) AS mean_cpu_c,
        max(cpu_max_c) AS max_cpu_c,
        weighted_avg(inlet_c, hours) AS mean_inlet_c,
        weighted_avg(power_w, hours) AS mean_power_w
    FROM last_week
    GROUP BY node
)
JOIN node_thermal USING (node)
JOIN nodes USING (node)
LEFT JOIN node_status USING (node)
ORDER BY coalesce(node_thermal.load_heat_c, node_thermal.inlet_excess_c) DESC, mean_cpu_c DESC, node
LIMIT 20
