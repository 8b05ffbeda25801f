"""A benchmark of the pipeline on public data from Texas Tech's HPCC and CINECA's M100 ExaData."""

import subprocess
import sys
import tempfile
from pathlib import Path

from scipy.stats import spearmanr

from coldaisle import Site, open_site

COLDAISLE = [sys.executable, "-m", "coldaisle.pipelines.cli"]
DATA = Path(__file__).parents[2] / "shared" / "data"
# Jobs that a user submitted at the same time count as one submission, so that a large job array
# does not dominate the means.
FORECAST_SCORES_SQL = """
SELECT count(*) AS submissions, avg(COLUMNS(*)) FROM (
    SELECT
        avg(abs(ln(f.edp_js / e.edp_js))) AS log_error,
        avg(abs(ln(baseline_edp_js / e.edp_js))) AS running_median_log_error,
        avg((e.edp_js BETWEEN edp_low_js AND edp_high_js)::int) AS within_interval,
        avg((f.intensity = p.intensity)::int) AS label_right,
        avg((baseline_intensity = p.intensity)::int) AS last_label_right
    FROM jobs
    JOIN job_forecasts f USING (job_id, attempt)
    JOIN job_energy e USING (job_id, attempt)
    JOIN job_profiles p USING (job_id, attempt)
    WHERE submit_time >= '2020-04-26' AND e.edp_js > 0 AND baseline_edp_js IS NOT NULL
    GROUP BY user_name, submit_time
)"""


def built(folder: Path, *paths: Path, timezone: str = "UTC") -> Site:
    """Create a site in `folder` from the sources in `paths`, run it, and return it.

    Without paths, the site must already exist, and is only run again.
    """
    commands = [["run", "--site", folder]]
    if paths:
        commands.insert(0, ["init", folder, *paths, "--timezone", timezone])
    for command in commands:
        subprocess.run([*COLDAISLE, *command], check=True, capture_output=True)
    return open_site(folder)


def built_nocona(folder: Path) -> Site:
    """Create and run a site for Nocona, with the offset of its sensors' clock corrected."""
    built(folder, DATA / "nocona")
    toml = folder / "coldaisle.toml"
    toml.write_text(toml.read_text().replace("# clock_offset_s = 0", "clock_offset_s = 18000"))
    return built(folder)


def print_query(site: Site, sql: str) -> None:
    """Print each row of a query's result, with floats rounded to three decimals."""
    for row in site.sql(sql).to_dicts():
        print("  ", {name: round(v, 3) if isinstance(v, float) else v for name, v in row.items()})


def print_heat_ranking(quanah: Site, scratch: Path) -> None:
    """Print how well scores from Quanah's first days rank its nodes' later heat under load."""
    first_days = scratch / "early.parquet"
    quanah.sql("SELECT * EXCLUDE day FROM telemetry WHERE day <= '2020-04-25'").write_parquet(
        first_days
    )
    early = built(scratch / "early", first_days, DATA / "quanah" / "nodes.csv").table(
        "node_thermal"
    )
    measured = quanah.sql("""SELECT node, avg(cpu_c) FILTER (day <= '2020-04-25') AS plain_mean,
        avg(cpu_c) FILTER (day > '2020-04-25' AND power_w >= 280) AS later
        FROM telemetry GROUP BY node""")
    both = early.join(measured, "node").drop_nulls(["load_heat_c", "later"])
    for score in ("load_heat_c", "plain_mean"):
        print(f"   Spearman of {score}: {spearmanr(both[score], both['later']).statistic:.3f}")


def main() -> None:
    """Run the pipeline on each public cluster, and print its scores."""
    with tempfile.TemporaryDirectory() as name:
        sites = {}
        for cluster in ("quanah", "nocona", "marconi100"):
            print(cluster)
            sites[cluster] = site = built(Path(name) / cluster, DATA / cluster)
            print_query(site, "SELECT sum(metered_kwh) AS kwh FROM energy_ledger")
            print_query(
                site, "SELECT cause, count(*) AS hotspots FROM hotspots GROUP BY ALL ORDER BY ALL"
            )
            print_query(site, "FROM model_scores WHERE model LIKE 'heat%'")
            print_query(site, "SELECT kind, value FROM findings WHERE kind = 'clock_offset'")
        print("quanah, from 26 April")
        print_query(sites["quanah"], FORECAST_SCORES_SQL)
        print_heat_ranking(sites["quanah"], Path(name))
        halves = sites["marconi100"].sql("""SELECT avg(inlet_excess_c) FILTER (day < '2021-07-01'),
            avg(inlet_excess_c) FILTER (day >= '2021-07-01') FROM node_days GROUP BY node""")
        print(
            f"marconi100, Spearman of inlet excess: {spearmanr(*halves.drop_nulls()).statistic:.3f}"
        )


if __name__ == "__main__":
    main()
