"""A first run and a run with nothing new, beside a bare Polars copy of the same files.

Each is a process of its own, timed from start to exit, with the files in the page cache.
"""

import argparse
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

COLDAISLE = [sys.executable, "-m", "coldaisle.pipelines.cli"]
SIMULATE = """
import sys, pathlib
from coldaisle.synthetic import simulate
nodes, days = map(int, sys.argv[2:])
simulate(pathlib.Path(sys.argv[1]), nodes=nodes, days=days, every_min=1, gzip=False)
"""
COPY = """
import sys, polars as pl
pl.scan_csv(sys.argv[1], infer_schema_length=1000).sink_parquet(sys.argv[2])
"""


def measure(command: list[str | Path]) -> tuple[float, float]:
    """Seconds, and peak resident gigabytes."""
    os.sync()
    start = time.perf_counter()
    child = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    child.returncode = os.waitstatus_to_exitcode(status)
    if child.returncode:
        raise SystemExit(f"{command} exited with {child.returncode}")
    return time.perf_counter() - start, usage.ru_maxrss / 2**20


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", default="434")
    parser.add_argument("--days", default="60")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    results: dict[str, list[tuple[float, float]]] = {
        "bare copy": [],
        "first run": [],
        "nothing new": [],
    }
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch)
        site, files = root / "site", root / "raw" / "telemetry"
        measure([sys.executable, "-c", SIMULATE, root, options.nodes, options.days])
        size_gb = sum(file.stat().st_size for file in files.iterdir()) / 1e9
        for _ in range(options.repeats):
            shutil.rmtree(site, ignore_errors=True)
            measure([*COLDAISLE, "init", site, root / "raw", "--timezone", "Europe/Rome"])
            results["bare copy"].append(
                measure([sys.executable, "-c", COPY, files / "*.csv", root / "copy.parquet"])
            )
            for name in ("first run", "nothing new"):
                results[name].append(measure([*COLDAISLE, "run", "--site", site]))

    print(
        f"{options.nodes} nodes x {options.days} days at one minute, {size_gb:.1f} GB of CSV,"
        f" {os.cpu_count()} cores"
    )
    floor = statistics.median(seconds for seconds, _ in results["bare copy"])
    for name, runs in results.items():
        seconds, peak_gb = map(statistics.median, zip(*runs, strict=True))
        print(f"{name:12} {seconds:6.1f} s  {seconds / floor:5.2f} x the copy  {peak_gb:4.1f} GB")


if __name__ == "__main__":
    main()
