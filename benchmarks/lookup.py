"""Time the lookups on a site with 10,000 nodes and 500,000 jobs.

The site has a week of readings at five-minute steps, and 28 days of jobs, both made from a formula.
The script times `show` as a whole command, and each page in Chromium until its charts are drawn.
It then adds a day, and counts the data files that the next run writes. Pass a folder to keep the
site there.
"""

import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

import polars as pl
from playwright.sync_api import sync_playwright

NODES = 10_000
JOBS_PER_DAY = 17_860
JOB_DAYS, READING_DAYS = 28, 7
START = datetime(2025, 3, 1, tzinfo=UTC)
COMMAND = [sys.executable, "-m", "coldaisle.pipelines.cli"]
# The job is the last to end, and ran on 128 nodes for 20 hours.
LOOKUPS = {"node": "n05000", "job": str(10**6 + (JOB_DAYS - 1) * JOBS_PER_DAY), "user": "user0"}


def write_day(raw: Path, day: int) -> None:
    """Write one day's jobs, and its readings if it is one of the last days."""
    n, midnight = pl.col("n"), START + timedelta(days=day)
    first = (7 * n + day) % (NODES - 128)
    start = midnight + pl.duration(minutes=n % 240 + 720 * (n % 2))
    pl.select(n=pl.int_range(JOBS_PER_DAY)).select(
        job_id=10**6 + day * JOBS_PER_DAY + n,
        user=pl.format("user{}", (n.hash(1) % 1000) ** 2 // 1000),
        app=pl.format("app{}", n % 7),
        state=pl.lit("COMPLETED"),
        cpus=48 * pl.when(n == 0).then(128).otherwise(1),
        nodes=pl.format(
            "n[{}-{}]",
            *((first + more).cast(pl.String).str.zfill(5) for more in (0, 127 * (n == 0))),
        ),
        start=start,
        end=start
        + pl.duration(minutes=pl.when(n == 0).then(1200).otherwise(10 + n.hash(day) % 460)),
    ).write_csv(raw / f"jobs-{day}.csv")
    if day < JOB_DAYS - READING_DAYS:
        return
    step = pl.col("step")
    watts = 100 + (n * 7 + step // 12 * 131 + day * 17) % 300 + (n + step).hash(day) % 9
    steps = pl.select(step=pl.int_range(288)).join(pl.select(n=pl.int_range(NODES)), how="cross")
    steps.select(
        time=midnight + pl.duration(minutes=5 * step),
        node="n" + n.cast(pl.String).str.zfill(5),
        power_w=watts,
        inlet_c=20 + n % 3 + step // 100,
        cpu_c=(25 + watts / 7 + n % 3 + 12 * (n % 97 == 0)).round(),
    ).write_parquet(raw / f"readings-{day}.parquet")


def seconds(*arguments: object) -> float:
    """Run a command of coldaisle, and return how long it took."""
    began = time.perf_counter()
    subprocess.run([*COMMAND, *map(str, arguments)], check=True, capture_output=True)
    return time.perf_counter() - began


def time_pages(reports: Path) -> None:
    """Print how long each lookup takes, from the search box and from a link."""
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        for kind, name in LOOKUPS.items():
            for first_page in (kind, "search"):
                times = []
                for _ in range(3):
                    began = time.perf_counter()
                    page.goto(
                        f"{reports.as_uri()}/{first_page}.html?name={name}", wait_until="commit"
                    )
                    page.wait_for_selector("main[aria-busy=false] article")
                    times.append(time.perf_counter() - began)
                print(f"{kind} from {first_page}.html: {statistics.median(times):.2f} s")


def main(site: Path) -> None:
    """Build the site unless it exists, and print the figures."""
    raw, data = site / "raw", site / "reports" / "data"
    if not raw.exists():
        raw.mkdir(parents=True)
        for day in range(JOB_DAYS):
            write_day(raw, day)
        seconds("init", site, raw, "--timezone", "UTC")
        # The replay has no part in a lookup, and would take most of the run.
        settings = site / "coldaisle.toml"
        settings.write_text(settings.read_text().replace("[whatif]\n", "[whatif]\ndays = 0\n"))
    seconds("run", "--site", site)
    for kind, name in LOOKUPS.items():
        times = [seconds("show", kind, name, "--site", site) for _ in range(5)]
        print(f"show {kind}: {statistics.median(times):.2f} s")
    time_pages(site / "reports")
    before = {file: file.stat().st_mtime_ns for file in data.rglob("*.js")}
    write_day(raw, len(list(raw.glob("jobs-*"))))
    print(f"one more night: {seconds('run', '--site', site):.0f} s")
    files = {file: file.stat() for file in data.rglob("*.js")}
    written = [stat for file, stat in files.items() if stat.st_mtime_ns != before.get(file)]
    sizes = (sum(stat.st_size for stat in stats) / 1e6 for stats in (written, files.values()))
    print(
        "It wrote {} of {} data files: {:.0f} of {:.0f} MB".format(len(written), len(files), *sizes)
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(sys.argv[1] if sys.argv[1:] else folder).resolve())
