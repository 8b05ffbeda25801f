-- Energy and money that each account's jobs wasted. Time-outs count only in `timed_out_kwh`.
-- As in jobs: account
-- As in waste_by_user: jobs, wasted_kwh, wasted_cost, idle_cpus_kwh, idle_gpus_kwh, failed_kwh, timed_out_kwh, core_hours, gpu_hours, total_cost

SELECT
    account,
    count(DISTINCT (job_id, attempt)) FILTER (kind != 'timed_out') AS jobs,
    sum(wasted_kwh) FILTER (kind != 'timed_out') AS wasted_kwh,
    sum(wasted_cost) FILTER (kind != 'timed_out') AS wasted_cost,
    sum(wasted_kwh) FILTER (kind = 'idle_cpus') AS idle_cpus_kwh,
    sum(wasted_kwh) FILTER (kind = 'idle_gpus') AS idle_gpus_kwh,
    sum(wasted_kwh) FILTER (kind = 'failed') AS failed_kwh,
    sum(wasted_kwh) FILTER (kind = 'timed_out') AS timed_out_kwh,
    sum(core_hours) FILTER (kind != 'timed_out') AS core_hours,
    sum(gpu_hours) FILTER (kind != 'timed_out') AS gpu_hours,
    sum(total_cost) FILTER (kind != 'timed_out') AS total_cost
FROM job_waste
JOIN jobs USING (job_id, attempt)
GROUP BY account
ORDER BY total_cost DESC NULLS LAST, wasted_kwh DESC, account
