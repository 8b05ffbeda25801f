"""The pipeline's answers beside the simulator's truth, on full-size clusters with fresh seeds."""

import subprocess
import sys
import tempfile
from pathlib import Path

import polars as pl

from coldaisle import open_site
from coldaisle.synthetic import TIMEZONE, simulate

COLDAISLE = [sys.executable, "-m", "coldaisle.pipelines.cli"]
SEEDS = range(100, 105)


def score(folder: Path, seed: int, fault_share: float) -> dict[str, object]:
    simulate(folder, seed=seed, fault_share=fault_share, gzip=False)
    for command in (["init", ".", "raw", "--timezone", TIMEZONE], ["run"]):
        subprocess.run([*COLDAISLE, *command], cwd=folder, check=True, capture_output=True)
    site = open_site(folder)
    nodes = pl.read_csv(folder / "truth" / "nodes.csv")
    jobs = pl.read_csv(folder / "truth" / "jobs.csv", schema_overrides={"job_id": pl.String})
    found, planted = set(site.table("hotspots")["node"]), set(nodes.drop_nulls("fault")["node"])
    shared = site.table("job_energy").filter(method="apportioned").join(jobs, "job_id")
    users = site.table("user_profiles").join(jobs.unique("user_name"), "user_name")
    return {
        "seed": seed,
        "planted": len(planted),
        "found": len(found),
        "precision": len(found & planted) / len(found) if found else None,
        "recall": len(found & planted) / len(planted) if planted else None,
        "busy_flagged": len(found & set(nodes.filter("always_busy")["node"])),
        "labels_right": (users["intensity"] == users["intensity_right"]).mean(),
        "shared_energy_error": (shared["energy_j"] / shared["energy_j_right"] - 1).abs().median(),
    }


def main() -> None:
    rows = []
    for fault_share in (0.08, 0.0):
        for seed in SEEDS:
            with tempfile.TemporaryDirectory() as folder:
                rows.append(score(Path(folder), seed, fault_share))
    with pl.Config(tbl_rows=-1, tbl_cols=-1, tbl_width_chars=140, float_precision=3):
        print(pl.DataFrame(rows))


if __name__ == "__main__":
    main()
