-- Every row of `jobs`, joined with its columns from `job_energy`.
-- As in job_energy: *
-- As in jobs: *

SELECT * FROM jobs LEFT JOIN job_energy USING (job_id, attempt)
