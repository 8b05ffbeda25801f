"""A site whose names need escaping, for the tests that open pages in browsers."""

import re
import shutil

import polars as pl

from coldaisle import open_site
from coldaisle.synthetic import TIMEZONE
from tests.support import coldaisle, edit_settings, update

MARKUP = "</script><img src=x onerror=alert(1)>"
HOSTILE_NODE = f"=../#?&{MARKUP}"


def build_hostile_site(simulation, folder, hot_nodes):
    """Build a site from a simulation, with a nightly and an incident report.

    A user name, job names, an application and a note hold HTML markup. The first of `hot_nodes` is
    renamed, and its name and all rack names look like spreadsheet formulas.
    """
    raw = shutil.copytree(simulation / "raw", folder / "raw")
    for name, word in (("sacct.psv", r"user001|\w+_\d+(?=\n)"), ("sweeps.csv", "gromacs")):
        (raw / name).write_text(re.sub(word, MARKUP, (raw / name).read_text()))
    nodes = pl.read_csv(raw / "nodes.csv")
    nodes.with_columns(rack="=" + pl.col("rack")).write_csv(raw / "nodes.csv")
    coldaisle("init", folder, raw, "--timezone", TIMEZONE)
    edit_settings(folder, "# aliases = {}", f'aliases = {{ "{hot_nodes[0]}" = "{HOSTILE_NODE}" }}')
    edit_settings(folder, "# cpu_c = 80.0", "cpu_c = 60")
    edit_settings(folder, '# price_per_kwh = ""', "price_per_kwh = 0.25")
    repair = ("note", "repair", hot_nodes[1], "--at", "2025-03-04", "--text", MARKUP)
    coldaisle(*repair, "--site", folder)
    update(folder, report=True)
    coldaisle("report", "--site", folder, "--from", "2025-03-03", "--to", "2025-03-04")
    return open_site(folder)
