-- Energy charged to each application's jobs. `coverage` is the share of their node time with known energy.
-- As in jobs: app
-- As in energy_by_user: jobs, core_hours, energy_kwh, coverage, metered_kwh, gpu_hours

WITH sums AS (
    SELECT
        app,
        count(*) AS jobs,
        sum(elapsed_s * cpus) / 3600 AS core_hours,
        sum(coalesce(energy_j, metered_j)) / 3.6e6 AS energy_kwh,
        sum(metered_j) / 3.6e6 AS metered_kwh,
        sum(elapsed_s * gpus) / 3600 AS gpu_hours
    FROM jobs_with_energy
    GROUP BY app
)
-- The profiles count running jobs too. Only the jobs without a name have no profile.
SELECT
    app,
    sums.jobs,
    round(coalesce(profiles.core_hours, sums.core_hours)) AS core_hours,
    sums.energy_kwh,
    round(profiles.coverage, 3) AS coverage,
    sums.metered_kwh,
    round(coalesce(profiles.gpu_hours, sums.gpu_hours)) AS gpu_hours
FROM sums
LEFT JOIN app_profiles AS profiles USING (app)
ORDER BY sums.energy_kwh DESC, app
