"""The whole report of the demo and of Quanah: its figures, its words, its print and its gauges."""

import io
import json
import re
import subprocess
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread
from urllib.parse import urlencode
from urllib.request import urlopen

import polars as pl
import pytest
from prometheus_client.parser import text_string_to_metric_families
from pypdf import PdfReader

from coldaisle import open_site
from coldaisle.reports.templating import NIGHTLY_PAGES
from tests.real.servers import wait_until
from tests.real.test_prometheus import URL, prometheus
from tests.reports.test_statements import text_of
from tests.support import coldaisle, init_and_run, public_data

MONTHS = {"demo": "2025-03", "quanah": "2020-04"}


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    coldaisle(
        "demo", folder := tmp_path_factory.mktemp("pages") / "demo", "--nodes=120", "--days=8"
    )
    return folder


@pytest.fixture(scope="module", params=list(MONTHS))
def folder(request, tmp_path_factory):
    """Return a site whose one month also has a report."""
    if request.param == "demo":
        site = request.getfixturevalue("demo")
    else:
        init_and_run(site := tmp_path_factory.mktemp("pages") / "quanah", public_data("quanah"))
    coldaisle("report", "--site", site, "--month", MONTHS[site.name])
    return site


def month_of(folder):
    return folder / "reports" / "periods" / MONTHS[folder.name]


def number(pattern, text):
    return float(re.search(pattern.replace("#", r"([\d,]*\.?\d+)"), text)[1].replace(",", ""))


def gauge(folder, name):
    families = text_string_to_metric_families((folder / "reports" / "coldaisle.prom").read_text())
    return next(family.samples for family in families if family.name == f"coldaisle_{name}")


def assert_alike(column, tables, **tolerance):
    """Check that each name has one value in all the tables, with none counting as 0."""
    first, *others = (dict(rows["name", column].drop_nulls().rows()) for rows in tables)
    assert any(first.values())
    for other in others:
        names = first.keys() | other.keys()
        expected = {name: first.get(name, 0) for name in names}
        assert {name: other.get(name, 0) for name in names} == pytest.approx(expected, **tolerance)


def test_each_figure_of_the_site_is_the_same_wherever_it_stands(folder):
    site, reports = open_site(folder), folder / "reports"
    first, heat, energy = (text_of(folder, f"{name}.html") for name in ("index", "heat", "energy"))
    summary, printed = (reports / "summary.md").read_text(), coldaisle("run", "--site", folder).out
    month = dict(pl.read_csv(month_of(folder) / "month.csv")["figure", "value"].rows())
    lines = dict(
        pl.read_csv(month_of(folder) / "accounts.csv").filter(by="site")["name", "kwh"].rows()
    )
    ledger, waste = site.table("energy_ledger"), site.table("waste_by_user")
    hours, part = re.search(r"([\d,.]+) node-hours at or above the (\w+) limit", first).groups()
    lost = re.search(r"(core|GPU)-hours lost", first)[1]
    places = {
        "tickets": [
            *(
                len(site.table("attention")),
                number("# tickets", first),
                len(gauge(folder, "ticket")),
            ),
            *(number("Tickets: #", summary), number("Tickets +#", printed)),
        ],
        "hotspots": [
            *(len(site.table("hotspots")), number("# hotspots among", first)),
            *(number("# nodes run hotter", heat), number("Hotspots: #", summary)),
            number("Hotspots +#", printed),
        ],
        "time at a limit": [
            site.table("node_risk")[f"{part.lower()}_over_h"].sum(),
            float(hours.replace(",", "")),
            number(rf"{part} [\d to]+ °C \(.*?\) #", heat),
            number(rf"the {part} limit of .*?\): #", summary),
        ],
        "lost hours": [
            site.sql(
                f"SELECT sum({lost}_hours) FROM lost_hours"
                " WHERE day > (SELECT max(as_of) FROM node_status) - 7"
            ).item(),
            *(number(f"# {lost}-hours lost", first), number(f"lost .*?# {lost}-hours", heat)),
            number(f"Lost to .*?# {lost}-hours", summary),
        ],
        "energy": [
            *(ledger["metered_kwh"].sum(), month["nodes_kwh"], lines["All nodes"]),
            *(number("# kWh metered", first), number("the nodes used # kWh", energy)),
            *(number("with readings from .*?: # kWh", summary), number("Energy +#", printed)),
        ],
        "idle energy": [
            *(ledger["idle_kwh"].sum(), lines["Idle"], number("no job held used #", energy)),
            number("idle cores used #", summary),
        ],
        "waste": [
            *(waste["wasted_kwh"].sum(), month["wasted_kwh"], number("jobs wasted # kWh", energy)),
            number("failed jobs: # kWh", summary),
            sum(s.value for s in gauge(folder, "waste_joules") if s.labels["kind"] != "timed_out")
            / 3.6e6,
        ],
        "time-outs": [waste["timed_out_kwh"].sum(), month["timed_out_kwh"]],
        "jobs": [len(site.table("jobs").drop_nulls("start_time")), month["jobs"]],
    }
    if month["pue"]:
        places["PUE"] = [100 * month["pue"], 100 * month["facility_kwh"] / month["it_kwh"]]
        places["PUE"] += [100 * number(r"\(PUE\) was #", energy), 100 * number("PUE: #", summary)]
    for name, values in places.items():
        assert values == pytest.approx([values[0]] * len(values), abs=0.51), name
    gain = site.table("whatif").filter(policy="installed")["summary"].item()
    assert all(gain in text for text in (text_of(folder, "placement.html"), summary, printed))
    for event in site.table("room_events").filter(kind="sudden_rise").to_dicts():
        assert f"reached {event['peak_c']:.1f} °C" in heat
    for page in reports.glob("events/*/index.html"):
        text = text_of(folder, page)
        [length] = re.findall(r"([\d.]+ (?:hours|days?)) is how long the room was warm", text)
        assert f"for {length}:" in text
        assert f"for {length}:" in heat


def test_each_users_figures_are_the_same_wherever_they_stand(folder):
    site, reports = open_site(folder), folder / "reports"

    def by_name(rows):
        return rows.rename({"user_name": "name", "energy_kwh": "kwh"}, strict=False)

    accounts = pl.read_csv(month_of(folder) / "accounts.csv").filter(by="user")
    totals = [by_name(site.table(name)) for name in ("energy_by_user", "user_profiles")]
    for column in ("jobs", "coverage"):
        assert_alike(column, totals, abs=0.001)
    # Jobs that began before the report's days are cut at its start.
    early = site.sql(
        "SELECT user_name AS name FROM jobs"
        " WHERE start_time::date < (SELECT min(day) FROM node_days)"
    )
    spans = [accounts, pl.read_csv(reports / "users.csv")]
    for column in ("core_hours", "kwh"):
        assert_alike(column, totals, abs=0.51)
        assert_alike(
            column, [rows.join(early, "name", "anti") for rows in totals + spans], abs=0.51
        )
    wasted = [by_name(site.table("waste_by_user")), pl.read_csv(reports / "waste-by-user.csv")]
    assert_alike("wasted_kwh", [*wasted, accounts], abs=0.51)
    notes = by_name(site.table("waste_notes")).filter(pl.col("text").str.contains("largest cases"))
    assert_alike("wasted_kwh", [notes, wasted[0].join(notes, "name", "semi")], abs=0.01)
    for row in totals[0].sort("core_hours").tail(3).to_dicts():
        shown = coldaisle("show", "user", row["name"], "--site", folder).out
        assert number("Core-hours +#", shown) == pytest.approx(row["core_hours"], abs=0.51)
        assert number("Energy +#", shown) == pytest.approx(row["kwh"], rel=0.005)


def test_the_accounts_add_up_to_the_month(folder):
    accounts = pl.read_csv(month_of(folder) / "accounts.csv", infer_schema_length=None)
    for column in (name for name in ("kwh", "cost", "co2_kg") if accounts[name].count()):
        site = dict(accounts.filter(by="site")["name", column].rows())
        assert site["Jobs"] + site["Idle"] + site["Unattributed"] == pytest.approx(
            site["All nodes"]
        )
        assert site["Jobs"] + site["Not metered"] == pytest.approx(site["Charged to jobs"])
        sums = accounts.filter(pl.col("by") != "site").group_by("by").agg(pl.sum(column))
        assert sums[column].to_list() == pytest.approx([site["Charged to jobs"]] * 3)


def test_no_page_or_command_shows_an_internal_name_or_a_time_in_another_zone(folder):
    month = month_of(folder)
    pages = [*NIGHTLY_PAGES, "applications.html", month / "index.html", month / "details.html"]
    for page in pages:
        source = (folder / "reports" / page).read_text()
        source = re.sub(r"(?s)<(script|style|code)\b.*?</\1>|<[^>]*>", " ", source)
        names = set(re.findall(r"\b(?:first_fit|installed|cpu_memory|\w+_(?:kwh|hours))\b", source))
        assert names == set(), page
        assert folder.name == "quanah" or not re.search(r"\d UTC", source), page
    replay = coldaisle("whatif", "--site", folder, "--policies=installed")
    assert not re.search(r"first_fit|installed", replay.out + replay.err)


def pdf_of(page, path):
    page.goto(path.as_uri())
    page.wait_for_function(
        "[...document.querySelectorAll('.chart')].every(c => c.querySelector('svg'))"
    )
    return [sheet.extract_text() for sheet in PdfReader(io.BytesIO(page.pdf(format="A4"))).pages]


def test_the_print_has_every_ticket_and_node_and_a_month_takes_two_sheets(folder, page):
    def squeezed(text):
        return re.sub(r"\s", "", text).replace("ﬂ", "fl").replace("ﬀ", "ff").replace("ﬁ", "fi")

    tickets = open_site(folder).table("attention")
    assert folder.name == "quanah" or len(tickets) > 10
    printed = squeezed("".join(pdf_of(page, folder / "reports" / "index.html")))
    wanted = [*tickets["title"], *tickets["id"], *tickets["nodes"].explode().drop_nulls()]
    assert [text for text in wanted if squeezed(text) not in printed] == []
    assert page.locator("details[open]").count() == 0
    assert page.locator(".ticket .chart").count() == len(tickets)
    sheets = pdf_of(page, month_of(folder) / "index.html")
    assert len(sheets) <= 2
    assert squeezed(sheets[0]).index("partialmonth") < squeezed(sheets[0]).index("monthinbrief")
    if folder.name == "quanah":
        sheets = map(squeezed, pdf_of(page, folder / "reports" / "heat.html"))
        assert sum("Likelycause" in sheet for sheet in sheets) >= 2


def test_a_users_page_stands_alone_and_names_nobody_else(folder, page, tmp_path):
    users = open_site(folder).table("energy_by_user")
    name, *others = users["user_name"].drop_nulls()
    path = tmp_path / f"{name}.html"
    for _ in range(2):
        coldaisle("report", "--site", folder, "--user", name, "--out", tmp_path)
    assert [other for other in others if other in path.read_text()] == []
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(path.as_uri())
    page.wait_for_selector("main[aria-busy=false] .chart svg")
    text = " ".join(page.locator("main").inner_text().split())
    assert number("Energy #", text) == pytest.approx(users["energy_kwh"][0], rel=0.005)
    assert (requests, page.locator("a").count()) == ([path.as_uri()], 0)


def test_the_dashboard_and_the_rules_work_on_a_real_prometheus(demo, tmp_path):
    class Files(SimpleHTTPRequestHandler):
        extensions_map = {".prom": "text/plain; version=0.0.4"}  # noqa: RUF012

    def ask(query):
        with urlopen(f"{URL}/api/v1/query?{urlencode({'query': query})}") as reply:
            return json.load(reply)["data"]["result"]

    rules = demo / "reports" / "alert-rules.yml"
    subprocess.run(["promtool", "check", "rules", rules], check=True, capture_output=True)
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Files, directory=demo / "reports")) as files:
        Thread(target=files.serve_forever, daemon=True).start()
        job = {"job_name": "site", "metrics_path": "/coldaisle.prom"}
        job["static_configs"] = [{"targets": [f"127.0.0.1:{files.server_port}"]}]
        config = {"scrape_configs": [job], "rule_files": [str(rules)]}
        config["global"] = {"scrape_interval": "1s", "evaluation_interval": "1s"}
        with prometheus(tmp_path, config=config):
            wait_until(lambda: ask('ALERTS{alertname="ColdaisleUrgentTicket"}'), "an alert")
            panels = json.loads((demo / "reports" / "grafana-dashboard.json").read_text())["panels"]
            for target in (target for panel in panels for target in panel["targets"]):
                assert ask(target["expr"].replace("$cluster", "Demo cluster")), target
            failed = {
                "{node}:gpu{gpu}".format_map(series["metric"])
                for series in ask('coldaisle_gpu_status{status="fault"}')
            }
            assert len(ask("coldaisle_node_status")) == len(open_site(demo).table("node_status"))
        files.shutdown()
    tickets = open_site(demo).table("attention").filter(kind="fault")
    assert failed == {part for part in tickets["components"].explode() if ":gpu" in part}
