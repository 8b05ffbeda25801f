"""A benchmark of the advice on GPU clocks, of its trials, of `speed_factor` and of the forecasts.

The sweeps are Wang and Chu's (ICPADS 2018) and Texas Tech's. Name `advice`, `trials`,
`speeds` or `forecasts` to run only those parts.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import polars as pl
from clusters import DATA, built, print_query
from scipy.optimize import least_squares
from scipy.stats import spearmanr

from coldaisle.analysis.clocks.predictor import PRIOR, Predictor, Prior, Profile, time_ratio
from coldaisle.analysis.clocks.trials import clock_trials

sys.path.append(str(Path(__file__).parents[1]))
from tests.gpu_jobs import relative_sweeps, trial_jobs

BOUND = 0.05
FITTED_ON = ("v100", "gtx980-high")


def fit_prior(sweeps):
    """Fit the constants to the runs at 55% of the highest clock or more."""
    runs = sweeps.filter(pl.col("share").is_between(0.55, 0.99))
    share, time, energy, memory = runs["share", "time", "energy", "memory"].to_numpy().T

    def misses(values):
        return np.log(time_ratio(Prior(*values, 1), Profile(1, memory), share, 0) / time)

    found = least_squares(misses, [3, 6, 1], loss="soft_l1", f_scale=0.02)
    exponent = np.median(np.log(energy / time) / np.log(share))
    return Prior(*np.round([*found.x, exponent], 2).tolist())


def advice(sweeps):
    """Advise each application from its highest clock, with a prior that has seen neither."""
    print("fitted:", fit_prior(pl.concat(sweeps[name] for name in FITTED_ON)), "in use:", PRIOR)
    for name, runs in sweeps.items():
        others, rows = pl.concat(sweeps[other] for other in FITTED_ON if other != name), []
        for (app,), own in runs.group_by("app"):
            predictor = Predictor.of(prior=fit_prior(others.filter(pl.col("app") != app)))
            profile, shares = Profile(own["use"][0], own["memory"][0]), own["share"].to_numpy()
            best = predictor.best(profile, shares, BOUND)
            chosen, fixed = own[-1 if best is None else best], own[int(abs(shares - 0.88).argmin())]
            times = np.quantile(predictor.ratios(profile, shares)[0], [0.05, 0.95], axis=1)
            real = own["time"].to_numpy()
            is_within = (times[0] - 0.005 <= real) & (real <= times[1] + 0.005)
            rows.append(
                (
                    *(*chosen["energy", "time"].row(0), *fixed["energy", "time"].row(0)),
                    own.filter(pl.col("time") <= 1 + BOUND)["energy"].min(),
                    np.mean(is_within[(shares >= 0.65) & (shares < 0.99)]),
                )
            )
        energy, time, fixed_energy, fixed_time, least, covered = np.mean(rows, axis=0)
        print(
            f"{name}: energy {energy:.3f} against the best {least:.3f}, which is"
            f" {(1 - energy) / (1 - least):.0%} of its saving; slowdown {time - 1:.1%},"
            f" {sum(row[1] > 1 + BOUND for row in rows)} of {len(rows)} over the bound; a fixed"
            f" clock gives {fixed_energy:.3f} at {fixed_time - 1:.1%}; {covered:.0%} within 90%"
        )


def trials(sweeps):
    """Try every lower clock of every kernel, with a look after each 20 of 400 noisy jobs."""
    runs = pl.concat(sweeps[name] for name in FITTED_ON).filter(
        pl.col("share").is_between(0.6, 0.99)
    )
    same = runs.head(100).with_columns(time=1.0, energy=1.0)
    runs = pl.concat([runs, same]).with_columns(app=pl.int_range(pl.len()).cast(pl.String))
    time, edp = pl.col("time"), pl.col("time") * pl.col("energy")
    truth = pl.when(time > 1 + 2 * BOUND).then(pl.lit("over 10% slower"))
    truth = (
        truth.when(edp == 1).then(pl.lit("changes nothing")).when(edp > 1).then(pl.lit("no gain"))
    )
    truth = truth.when(time > 1 + BOUND).then(pl.lit("5 to 10% slower")).otherwise(pl.lit("good"))
    for noise in (0.05, 0.3):
        rng = np.random.default_rng(1)
        jobs = pl.concat(
            trial_jobs(rng, 400, *ratios, noise=noise, name=app)
            for app, *ratios in runs["app", "time", "energy"].rows()
        )
        looks = pl.concat(
            clock_trials(jobs.filter(pl.col("job_id").cast(int) < n), BOUND).with_columns(n=n)
            for n in range(20, 401, 20)
        )
        ends = pl.col("n").filter(~pl.col("verdict").is_in(["running", "measured"])).min()
        is_measured = (pl.col("verdict") == "measured") & (pl.col("n") < ends).fill_null(True)
        found = looks.group_by("app").agg(ends, measured=is_measured.any()).join(runs, "app")
        print(f"run times vary by {noise:.0%}:")
        for row in (
            found.group_by(truth=truth)
            .agg(pl.len(), pl.sum("measured"), withdrawn=pl.count("n"), after_jobs=pl.median("n"))
            .sort("truth")
            .to_dicts()
        ):
            print("  ", row)


def speeds(folder):
    """Rank Longhorn's nodes by `speed_factor` before 25 June, and by their later run times."""
    (raw := folder / "longhorn").mkdir()
    readings = pl.read_csv(DATA / "longhorn" / "telemetry.csv.gz")
    readings.filter(pl.col("time") < "2020-06-25").write_csv(raw / "telemetry.csv")
    site = built(folder / "site", raw, DATA / "longhorn" / "nodes.csv")
    runs = pl.read_csv(DATA / "labels" / "longhorn-runs.csv.gz").filter(
        pl.col("time") >= "2020-06-25"
    )
    later = runs.group_by("node", "gpu").agg(pl.median("run_ms")).group_by("node").max()
    both = site.table("node_thermal").join(later, "node").drop_nulls("speed_factor")
    speed, heat = (
        abs(spearmanr(*both[name, "run_ms"].drop_nulls()).statistic)
        for name in ("speed_factor", "gpu_heat_c")
    )
    print(f"{len(both)} of {len(later)} nodes: {speed:.2f}, and {heat:.2f} by their GPUs' heat")


def forecasts(folder):
    """Print the error, the coverage and the median width of the forecasts of run time."""
    for name in ("quanah", "kestrel", "cresco6"):
        print(name)
        print_query(
            built(folder / name, DATA / name),
            """SELECT avg(error) AS error, avg(within) AS within, median(width) AS width FROM (
                SELECT avg(abs(ln(time_s / elapsed_s))) AS error,
                    avg(ln(time_high_s / time_low_s)) AS width,
                    avg((elapsed_s BETWEEN time_low_s AND time_high_s)::int) AS within
                FROM jobs JOIN job_forecasts USING (job_id, attempt)
                WHERE elapsed_s > 0 AND end_time IS NOT NULL
                GROUP BY user_name, app,
                    time_bucket('10 minutes', coalesce(submit_time, start_time)))""",
        )


def main(parts):
    sweeps = {
        path.stem: relative_sweeps(path) for path in sorted((DATA / "gpu-clocks").glob("*.csv"))
    }
    with tempfile.TemporaryDirectory() as scratch:
        for part in (advice, trials, speeds, forecasts):
            if not parts or part.__name__ in parts:
                part(sweeps if part in (advice, trials) else Path(scratch))


if __name__ == "__main__":
    main(sys.argv[1:])
