"""A benchmark of the pipeline on public data from Texas Tech's HPCC and CINECA's M100 ExaData."""

import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

import polars as pl
from scipy.stats import spearmanr

from coldaisle import Site, open_site
from coldaisle.analysis.quality.clocks import clock_evidence, clock_offsets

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


def print_planted_offsets(site: Site) -> None:
    """Move a site's jobs by each half hour up to 14 hours, and count the verdicts on its days.

    The jobs are moved on all nodes, and then on only every other node. A verdict is right if it is
    within five minutes.
    """
    jobs, steps = site.table("jobs"), site.table("node_steps")
    days = sorted(steps.group_by(pl.col("time").dt.date()), key=lambda group: group[0])
    nodes = steps["node"].unique().sort()
    for share, hosts in (("all", nodes), ("half", nodes[::2])):
        verdicts: Counter[str] = Counter()
        for offset_s in range(-14 * 3600, 14 * 3600 + 1, 1800):
            behind = pl.duration(
                seconds=offset_s * pl.col("nodes").list.first().is_in(hosts.implode())
            )
            moved = jobs.with_columns(pl.col("start_time", "end_time") - behind)
            evidence = (clock_evidence(day, rows.lazy(), moved) for (day,), rows in days)
            for _, found_s, is_clear in clock_offsets(pl.concat(evidence)).rows():
                is_right = abs(found_s - offset_s) <= 300 and (share == "all" or not offset_s)
                verdicts["withheld" if not is_clear else "right" if is_right else "wrong"] += 1
        print(f"   planted offsets on {share} of the nodes: {dict(verdicts)}")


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
            if cluster != "marconi100":
                print_planted_offsets(site)
        for cluster in ("kestrel", "cresco6"):
            print(cluster)
            site = built(Path(name) / cluster, DATA / cluster)
            print_query(site, "FROM model_scores WHERE model LIKE 'history%'")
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
