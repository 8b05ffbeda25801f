-- Each day's idle energy (of unallocated cores) and unattributed energy (that no job explains).
-- As in energy_ledger: metered_kwh, idle_kwh, unattributed_kwh, coverage
-- day: UTC day
-- idle_pct: Idle energy as a percentage of the metered energy

SELECT
    day,
    metered_kwh,
    idle_kwh,
    round(100 * idle_kwh / nullif(metered_kwh, 0), 1) AS idle_pct,
    unattributed_kwh,
    coverage
FROM energy_ledger
ORDER BY day
