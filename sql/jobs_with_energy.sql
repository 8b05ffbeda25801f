-- `jobs`, with the columns of `job_energy`.
SELECT * FROM jobs LEFT JOIN job_energy USING (job_id, attempt)
