"""The pipeline's answers beside the simulator's truth, on full-size clusters with fresh seeds."""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import polars as pl
from sklearn.cluster import KMeans

from coldaisle import Site, open_site
from coldaisle.synthetic import TIMEZONE, simulate

COLDAISLE = [sys.executable, "-m", "coldaisle.pipelines.cli"]
SCENARIOS = {
    "faults": {"shared_faults": ["rack_top"]},
    "shared": {"shared_faults": ["warm_rack", "chassis_position"], "fault_share": 0},
    "healthy": {"fault_share": 0},
}
EXTENTS = {
    "warm_inlet": "node",
    "rack_top": "rack_top",
    "warm_rack": "rack",
    "one_socket": "one_socket",
    "heat_transfer": "all_sockets",
    "cpu_sensor": "cpu",
    "inlet_sensor": "inlet",
}


def over_a_fixed_threshold(site: Site) -> set[str]:
    """What an alert rule does: an hour with the CPU at 80 °C or more in the last week."""
    return set(site.table("node_risk").filter(pl.col("cpu_over_h") >= 1)["node"])


def cluster_and_intersect(site: Site) -> set[str]:
    """After the CRESCO6 study: in its type's hottest of three clusters on most of the last days."""
    days = site.table("last_week").drop_nulls(["cpu_c", "exhaust_c"])
    hot = []
    for day in days.partition_by("day", "peers"):
        model = KMeans(3, n_init=5, random_state=0).fit(day["cpu_c", "exhaust_c"].to_numpy())
        hot.append(day.filter(model.labels_ == model.cluster_centers_.sum(axis=1).argmax()))
    return set(pl.concat(hot).filter(pl.len().over("node") > days["day"].n_unique() / 2)["node"])


def detection(site: Site, nodes: pl.DataFrame) -> list[dict[str, object]]:
    planted = set(nodes.filter(pl.col("fault").is_not_null(), pl.col("repaired").is_null())["node"])
    methods = {
        "coldaisle": set(site.table("hotspots")["node"]),
        "fixed threshold": over_a_fixed_threshold(site),
        "cluster and intersect": cluster_and_intersect(site),
    }
    return [
        {
            "method": method,
            "found": len(found),
            "precision": len(found & planted) / len(found) if found else None,
            "recall": len(found & planted) / len(planted) if planted else None,
            "busy_flagged": len(found & set(nodes.filter("always_busy")["node"])),
        }
        for method, found in methods.items()
    ]


def diagnosis(site: Site, nodes: pl.DataFrame) -> pl.DataFrame:
    """A row per planted fault. One that was missed counts as wrong. No repair is noted."""
    episodes = site.table("hotspot_episodes").sort("since").unique("node", keep="last")

    def within_a_day(true: str, found: str) -> pl.Expr:
        near = (pl.col(true) - pl.col(found)).dt.total_days().abs() <= 1
        return pl.when(pl.col(true) > nodes["since"].min()).then(near.fill_null(False))

    right = pl.col("cause").eq_missing(pl.col("cause_found"))
    return (
        nodes.drop_nulls("fault")
        .join(episodes, "node", "left", suffix="_found")
        .select(
            "fault",
            cause_right=right,
            extent_right=right
            & pl.col("extent").eq_missing(pl.col("fault").replace_strict(EXTENTS, default=None)),
            onset_right=within_a_day("since", "since_found"),
            repair_right=within_a_day("repaired", "resolved_on"),
        )
    )


def workload(site: Site, jobs: pl.DataFrame) -> dict[str, object]:
    shared = site.table("job_energy").filter(method="apportioned").join(jobs, "job_id")
    users = site.table("user_profiles").join(jobs.unique("user_name"), "user_name")
    return {
        "labels_right": (users["intensity"] == users["intensity_right"]).mean(),
        "shared_energy_error": (shared["energy_j"] / shared["energy_j_right"] - 1).abs().median(),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=range(200, 205))
    parser.add_argument("--scenarios", choices=SCENARIOS, nargs="+", default=SCENARIOS)
    options = parser.parse_args()
    found, diagnosed, worked = [], [], []
    for scenario in options.scenarios:
        for seed in options.seeds:
            with tempfile.TemporaryDirectory() as name:
                folder, run = Path(name), {"scenario": scenario, "seed": seed}
                simulate(folder, seed=seed, gzip=False, **SCENARIOS[scenario])
                for command in (["init", ".", "raw", "--timezone", TIMEZONE], ["run"]):
                    subprocess.run(
                        [*COLDAISLE, *command], cwd=folder, check=True, stdout=subprocess.DEVNULL
                    )
                site, truth = open_site(folder), folder / "truth"
                nodes = pl.read_csv(
                    truth / "nodes.csv",
                    schema_overrides=dict.fromkeys(("since", "repaired"), pl.Date),
                )
                jobs = pl.read_csv(truth / "jobs.csv", schema_overrides={"job_id": pl.String})
                found += [run | row for row in detection(site, nodes)]
                diagnosed.append(
                    diagnosis(site, nodes).with_columns(scenario=pl.lit(scenario), seed=seed)
                )
                worked.append(run | workload(site, jobs))

    right = pl.col("^.*_right$")
    counts = pl.format("{}/{}", right.sum(), right.count()).name.keep()
    with pl.Config(tbl_rows=-1, tbl_cols=-1, tbl_width_chars=140, float_precision=3):
        print(pl.DataFrame(found).sort("scenario", "method", "seed"))
        for by in (["scenario", "seed"], ["fault"], ["scenario"]):
            print(pl.concat(diagnosed).group_by(by).agg(counts).sort(by))
        print(pl.DataFrame(worked))


if __name__ == "__main__":
    main()
