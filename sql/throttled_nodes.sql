-- Each node's hours of thermal throttling and of power capping, and the clock lost while throttled
-- As in node_days: node, cpu_throttled_h, cpu_clock_lost_pct, gpu_throttled_h, gpu_clock_lost_pct, gpu_capped_h
-- first_day: The first day on which it was throttled or capped
-- last_day: The last such day

SELECT
    node,
    min(day) AS first_day,
    max(day) AS last_day,
    sum(cpu_throttled_h) AS cpu_throttled_h,
    weighted_avg(cpu_clock_lost_pct, cpu_throttled_h) AS cpu_clock_lost_pct,
    sum(gpu_throttled_h) AS gpu_throttled_h,
    weighted_avg(gpu_clock_lost_pct, gpu_throttled_h) AS gpu_clock_lost_pct,
    sum(gpu_capped_h) AS gpu_capped_h
FROM node_days
WHERE greatest(cpu_throttled_h, gpu_throttled_h, gpu_capped_h) > 0
GROUP BY node
ORDER BY greatest(sum(cpu_throttled_h), sum(gpu_throttled_h)) DESC NULLS LAST, node
