-- Energy charged to each user's jobs. `coverage` is the share of their node time with known energy.
-- As in jobs: user_name
-- jobs: Number of jobs
-- core_hours: Core-hours of all the jobs, with running jobs so far
-- energy_kwh: Energy of the jobs, with estimates for gaps that are under half of a job's run
-- As in user_profiles: coverage
-- metered_kwh: The part of that energy that was measured
-- gpu_hours: GPU-hours of all the jobs, with running jobs so far

WITH sums AS (
    SELECT
        user_name,
        count(*) AS jobs,
        sum(elapsed_s * cpus) / 3600 AS core_hours,
        sum(coalesce(energy_j, metered_j)) / 3.6e6 AS energy_kwh,
        sum(metered_j) / 3.6e6 AS metered_kwh,
        sum(elapsed_s * gpus) / 3600 AS gpu_hours
    FROM jobs_with_energy
    GROUP BY user_name
)
-- The profiles count running jobs too. Only the jobs without a name have no profile.
SELECT
    user_name,
    sums.jobs,
    round(coalesce(profiles.core_hours, sums.core_hours)) AS core_hours,
    sums.energy_kwh,
    round(profiles.coverage, 3) AS coverage,
    sums.metered_kwh,
    round(coalesce(profiles.gpu_hours, sums.gpu_hours)) AS gpu_hours
FROM sums
LEFT JOIN user_profiles AS profiles USING (user_name)
ORDER BY sums.energy_kwh DESC, user_name
