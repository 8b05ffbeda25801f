-- Jobs that ran on a current hotspot after it became hot, with the hottest node first.
-- As in jobs: job_id, attempt, user_name, app, state, start_time, end_time
-- As in hotspots: node, excess_c, cause

SELECT job_id, attempt, user_name, app, state, start_time, end_time, node, round(excess_c, 1) AS excess_c, cause
FROM (SELECT *, unnest(nodes) AS node FROM jobs WHERE start_time IS NOT NULL)
JOIN hotspots USING (node)
WHERE end_time IS NULL OR end_time >= since
ORDER BY excess_c DESC, start_time, job_id, node
