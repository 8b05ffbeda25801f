"""A test of `watch` on the simulator's own physics."""

from datetime import UTC, datetime, timedelta

import polars as pl
import pytest

from coldaisle.synthetic import TIMEZONE, simulate
from tests.support import build
from tests.watch.conftest import Watched


@pytest.mark.slow
def test_a_failed_fan_and_a_cooling_failure_raise_alerts_within_three_samples(tmp_path):
    """With this seed, a fan fails at the start of a UTC day. The cooling fails on 8 March."""
    simulate(tmp_path, seed=7, nodes=60, days=7, fault_share=0.3, gzip=False)
    (tmp_path / "raw" / "sweeps.csv").unlink()
    truth = pl.read_csv(tmp_path / "truth" / "nodes.csv", try_parse_dates=True)
    node, day = truth.filter(fault="weak_fan").sort("since")["node", "since"].row(-1)
    files = sorted((tmp_path / "raw" / "telemetry").iterdir())
    later = {file: pl.read_csv(file, infer_schema=False) for file in files if file.stem >= str(day)}
    assert 3 <= len(files) - len(later) <= 5
    for file in later:
        file.unlink()
    build(tmp_path, tmp_path / "raw", timezone=TIMEZONE)
    rows, watched = pl.concat(later.values()), Watched(tmp_path)
    time = (
        pl.col("time").str.to_datetime().dt.replace_time_zone(TIMEZONE).dt.convert_time_zone("UTC")
    )
    failures = [datetime(*day.timetuple()[:3], tzinfo=UTC), datetime(2025, 3, 8, 13, tzinfo=UTC)]
    ends = [failures[0] + timedelta(minutes=15), failures[1], failures[1] + timedelta(minutes=15)]
    kinds = [
        watched.kinds(rows.filter(time.is_between(a, b, "left")))
        for a, b in zip([failures[0], *ends], ends, strict=False)
    ]
    assert ("worsened", node) in kinds[0]
    assert [[kind for kind, *_ in found].count("room") for found in kinds] == [0, 0, 1]
    assert {name for kind, name, *_ in kinds[1] if kind == "worsened"} <= set(
        truth.drop_nulls("fault")["node"]
    )
