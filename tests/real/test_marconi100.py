"""A test on all 22 months of CINECA's Marconi100 (M100 ExaData). It is too slow for `make test`."""

import polars as pl
from scipy.stats import spearmanr

from tests.support import init_and_run, public_data


def test_marconi100_inlets_repeat_and_are_warmest_at_the_top(tmp_path):
    site = init_and_run(tmp_path, public_data("marconi100"))
    halves = site.sql("""
        SELECT avg(inlet_excess_c) FILTER (day < '2021-07-01') AS before,
               avg(inlet_excess_c) FILTER (day >= '2021-07-01') AS after
        FROM node_days GROUP BY node""").drop_nulls()
    assert spearmanr(halves["before"], halves["after"]).statistic >= 0.88
    # Two nodes have warm inlets only because they are off. The others are at the tops of racks.
    statuses = dict(site.table("node_status").group_by("status").agg(pl.col("node").sort()).rows())
    assert statuses["off"] == ["r0n3", "r29n17"]
    assert {"r42n19", "r43n19"} <= set(statuses["hotspot"])
    assert site.table("attention").filter(kind="fleet")["nodes"].list.len().to_list() == [19]
    # In the warm summer of 2020, the nodes far above the room's median were hotspots.
    summer = site.sql("""
        WITH over AS (
            SELECT node, day, inlet_c - median(inlet_c) OVER (PARTITION BY day) AS c FROM node_days
            WHERE day BETWEEN '2020-07-04' AND '2020-07-31')
        SELECT avg((c >= 6)::int) >= 0.8 AND arg_max(c, day) >= 6 AS due, avg(c) >= 3 AS warm,
            node IN (SELECT node FROM hotspot_episodes WHERE seen_on <= '2020-07-31'
                     AND coalesce(resolution_seen_on > '2020-07-31', true)) AS hot
        FROM over GROUP BY node""")
    assert summer.filter("due")["hot"].mean() >= 0.9
    assert summer.filter("hot")["warm"].mean() >= 0.9
    zones = site.table("thermal_zones")["zone"]
    assert zones.count() >= 0.4 * len(zones)
    assert "rack_top" in site.table("hotspot_episodes")["extent"]
    assert len(site.table("room_events")) < 10
    assert "The top three slots" in (tmp_path / "reports" / "heat.html").read_text()
