-- Energy and money that each user's jobs wasted. Time-outs count only in `timed_out_kwh`.
-- As in jobs: user_name
-- jobs: Number of jobs with waste
-- wasted_kwh: Energy of idle cores, idle GPUs and failed jobs
-- wasted_cost: Cost of that energy
-- idle_cpus_kwh: Energy of cores that were held but idle
-- idle_gpus_kwh: Energy of GPUs that were held but idle
-- failed_kwh: Energy of failed jobs
-- timed_out_kwh: Energy of jobs that reached their time limit, which is lost only without checkpoints
-- core_hours: Core-hours that were wasted
-- gpu_hours: GPU-hours that were wasted
-- total_cost: Cost of the wasted energy and hours

SELECT
    user_name,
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
GROUP BY user_name
ORDER BY total_cost DESC NULLS LAST, wasted_kwh DESC, user_name
