-- The jobs whose nodes were throttled by heat or capped by power, and the clock lost over each run
-- As in jobs: job_id, attempt, user_name, app
-- As in job_throttling: observed_h, cpu_throttled_h, cpu_clock_lost_pct, gpu_throttled_h, gpu_clock_lost_pct, gpu_capped_h

SELECT
    job_id,
    attempt,
    user_name,
    app,
    sum(observed_h) AS observed_h,
    sum(cpu_throttled_h) AS cpu_throttled_h,
    weighted_avg(cpu_clock_lost_pct, observed_h) AS cpu_clock_lost_pct,
    sum(gpu_throttled_h) AS gpu_throttled_h,
    weighted_avg(gpu_clock_lost_pct, observed_h) AS gpu_clock_lost_pct,
    sum(gpu_capped_h) AS gpu_capped_h
FROM job_throttling
JOIN jobs USING (job_id, attempt)
GROUP BY ALL
HAVING greatest(sum(cpu_throttled_h), sum(gpu_throttled_h), sum(gpu_capped_h)) > 0
ORDER BY greatest(sum(cpu_throttled_h), sum(gpu_throttled_h)) DESC NULLS LAST, job_id, attempt
