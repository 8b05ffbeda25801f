"""Tests of the report's pages in a real browser."""

import csv
import re
import shutil
import signal

import polars as pl
import pytest
from playwright.sync_api import expect

from coldaisle import open_site
from coldaisle.core.tables import ATTENTION, CHANGES, FINDINGS
from coldaisle.core.tables.attention import CHANGE_KINDS
from coldaisle.lake.site import SitePaths
from coldaisle.reports.templating import NIGHTLY_PAGES
from coldaisle.synthetic import TIMEZONE, simulate
from tests.reports.hostile import HOSTILE_NODE, MARKUP, build_hostile_site
from tests.support import build, coldaisle, rows_of

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def reports(simulation, site, tmp_path_factory):
    folder = tmp_path_factory.mktemp("markup")
    build_hostile_site(simulation, folder, open_site(site).table("hotspots")["node"])
    return folder / "reports"


@pytest.fixture
def offline_page(page):
    """Yield an offline browser page. Fail on any console message, error or network request."""
    problems = []
    page.on("console", lambda message: problems.append(message.text))
    page.on("pageerror", problems.append)
    page.on(
        "request", lambda request: request.url.startswith("file:") or problems.append(request.url)
    )
    page.context.set_offline(True)
    yield page
    assert problems == []


def count_drawn_charts(page):
    """Check that every chart is drawn and no markup became an image, and count the charts."""
    expect(page.locator("[aria-busy=true]")).to_have_count(0, timeout=30_000)
    count = page.locator(".chart").count()
    expect(page.locator(".chart svg.marks")).to_have_count(count, timeout=30_000)
    for chart in page.locator(".chart").all():
        assert chart.locator(".role-mark path").count() > 0
    assert page.locator("img").count() == 0
    return count


def test_the_report_draws_offline_sorts_and_keeps_markup_as_text(offline_page, reports):
    tickets = len(open_site(reports.parent).table("attention"))
    for page, charts, section in (
        ("index.html", tickets + 1, "#attention"),
        ("energy.html", 5, "#users"),
        ("placement.html", 1, "#placement"),
        ("heat.html", 15, "#hotspots"),
    ):
        offline_page.goto((reports / page).as_uri())
        assert count_drawn_charts(offline_page) == charts
        assert MARKUP[:20] in offline_page.locator(section).text_content()

    slots = offline_page.locator("#hotspots .sortable td:nth-child(3)")
    for descending in (True, False):
        offline_page.get_by_role("button", name="Slot").click()
        shown = list(map(int, slots.all_inner_texts()))
        assert shown == sorted(shown, reverse=descending)

    offline_page.locator("#hotspots .sortable").get_by_role("link", name=MARKUP).click()
    expect(offline_page.locator("h1")).to_contain_text(HOSTILE_NODE)
    assert count_drawn_charts(offline_page) >= 3

    offline_page.goto((reports / "applications.html").as_uri())
    assert count_drawn_charts(offline_page) == 12
    assert MARKUP in offline_page.locator("#surfaces").inner_text()

    offline_page.goto(next(reports.glob("periods/*/index.html")).as_uri())
    assert count_drawn_charts(offline_page) == 20
    assert MARKUP in offline_page.locator("#hotspots").inner_text()


def test_map_cells_lead_to_the_node(offline_page, reports):
    offline_page.goto(next(reports.glob("dated/*/index.html")).as_uri())
    offline_page.locator("#map .mark-rect.role-mark path").first.click(force=True)
    expect(offline_page.locator("article h1")).to_be_visible()


def test_a_lookups_csv_has_every_row_and_escapes_formulas(offline_page, reports):
    job = open_site(reports.parent).sql(
        "SELECT job_id FROM jobs WHERE nodes[1] ^@ '=' AND len(nodes) = 1 ORDER BY elapsed_s DESC"
    )[0, 0]
    offline_page.goto((reports / "job.html").as_uri() + f"?name={job}")
    total = re.search(r"10 of (\d+) rows", offline_page.locator("article").inner_text())[1]
    with offline_page.expect_download() as download:
        offline_page.get_by_text("Save every row as CSV").click()
    assert pl.read_csv(download.value.path())["node"].to_list() == [f"'{HOSTILE_NODE}"] * int(total)


def test_the_first_page_draws_when_mailed_alone_and_follows_the_theme(
    offline_page, reports, tmp_path
):
    offline_page.goto(shutil.copy(reports / "index.html", tmp_path / "mailed.html").as_uri())
    assert count_drawn_charts(offline_page) > 2
    label = offline_page.locator(".role-axis-label text").first
    for theme, ink in (("light", "rgb(28, 35, 48)"), ("dark", "rgb(226, 230, 236)")):
        offline_page.emulate_media(color_scheme=theme)
        expect(label).to_have_css("fill", ink)


def test_a_slow_gpu_has_a_page_and_its_jobs_say_what_it_cost_them(request, tmp_path):
    simulate(tmp_path, seed=1, nodes=4, gpu_nodes=12, days=2, health_faults=["cold_plate"])
    site = build(tmp_path / "site", tmp_path / "raw", timezone=TIMEZONE, report=True)
    # Dagster cannot run beside Playwright's event loop, so the browser starts only now.
    offline_page = request.getfixturevalue("offline_page")
    [(node, part)] = pl.read_csv(tmp_path / "truth/health_faults.csv")["node", "component"].rows()
    number, pages = part.removeprefix("gpu"), (tmp_path / "site" / "reports").as_uri()
    offline_page.goto(f"{pages}/gpu.html?name={node}:{number}")
    assert count_drawn_charts(offline_page) >= 2
    uuid = site.table("components").filter(node=node, component=part)["uuid"].item()
    expect(offline_page.locator("body")).to_contain_text(uuid)
    worst = site.table("job_losses").drop_nulls("job_id").sort("gpu_hours")["job_id"][-1]
    offline_page.goto(f"{pages}/job.html?name={worst}")
    expect(offline_page.locator("body")).to_contain_text(f"GPU {number} of {node}")


# A4 paper is 718 pixels wide between Chromium's default margins.
@pytest.mark.parametrize(("medium", "width"), [("screen", 360), ("print", 718)])
def test_nothing_is_clipped_on_a_phone_or_on_a4(offline_page, site, medium, width):
    offline_page.set_viewport_size({"width": width, "height": 800})
    offline_page.emulate_media(media=medium)
    node = open_site(site).table("hotspots")["node"][0]
    for page in (*NIGHTLY_PAGES, f"node.html?name={node}", "user.html?name=user002"):
        offline_page.goto(f"{(site / 'reports').as_uri()}/{page}")
        count_drawn_charts(offline_page)
        too_wide = offline_page.evaluate(
            "[...document.querySelectorAll('html, .scroll')]"
            ".filter(box => box.scrollWidth > box.clientWidth + 1).map(box => box.innerText)"
        )
        assert too_wide == [], page


def test_the_plots_of_the_control_and_tradeoff_commands_are_drawn(
    offline_page, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    (tmp_path / "etc.csv").write_text(f"task,{MARKUP},b\nx,10,20\ny,30,25\nz,5,9\n")
    (tmp_path / "apc.csv").write_text(f"task,{MARKUP},b\nx,100,20\ny,100,30\nz,90,25\n")
    matrices = ("--etc=etc.csv", "--apc=apc.csv")
    for epsilon in (0.1, 0.3):
        coldaisle("control", "power", "--epsilon", epsilon, "--simulate", "gros")
    for command, charts in (
        (("control", "plot"), 5),
        (("pareto", *matrices, "--effort=0.1", "--plot"), 7),
        (("utility", *matrices, "--heuristics=min_min", "--budgets=0.4,1", "--plot"), 2),
    ):
        coldaisle(*command, page := tmp_path / f"{command[0]}.html")
        offline_page.goto(page.as_uri())
        assert count_drawn_charts(offline_page) == charts


def test_a_long_list_starts_on_the_first_screen_and_opens_in_full(offline_page, site, tmp_path):
    copy = shutil.copytree(site, tmp_path / "copy", symlinks=True)
    lake, day = SitePaths.open(copy).lake, open_site(site).table("node_status")["as_of"][0]
    names = [f"n{n}" for n in range(400)]
    ticket = lake.read(ATTENTION).row(0, named=True) | {"nodes": names, "awaits_evidence": True}
    changes = (
        {"day": day, "node": name, "change": change, "detail": f"{MARKUP} by {n % 9} °C."}
        for n, name in enumerate(names)
        for change in CHANGE_KINDS
    )
    errors = (
        {"kind": "lost_rows", "severity": "error", "subject": name, "message": "Lost."}
        for name in names
    )
    for table, rows in (
        (ATTENTION, (ticket | {"rank": rank} for rank in range(1, 26))),
        (CHANGES, changes),
        (FINDINGS, errors),
    ):
        lake.write(table, rows_of(table, *rows), "long")
    coldaisle("report", "--site", copy)

    offline_page.set_viewport_size({"width": 1280, "height": 800})
    offline_page.goto((copy / "reports" / "index.html").as_uri())
    tickets = offline_page.locator(".ticket:visible")
    assert offline_page.locator("#errors").bounding_box()["y"] < tickets.first.bounding_box()["y"]
    assert tickets.first.bounding_box()["y"] < 750
    assert offline_page.locator("#changes li").count() == len(CHANGE_KINDS)
    assert "awaits evidence" in tickets.first.inner_text()
    assert re.findall(r"\bn\d+", tickets.first.inner_text()) == names[:4]
    tickets.first.get_by_text("and 396 more").click()
    assert re.findall(r"\bn\d+", tickets.first.inner_text()) == names
    assert tickets.count() == 10
    offline_page.get_by_text("15 more tickets").click()
    assert tickets.count() == 25
    assert offline_page.locator("img").count() == 0
    summary = (copy / "reports" / "summary.md").read_text()
    assert all(f"And {rest}" in summary for rest in ("15 more tickets", "390 more errors"))


def test_the_csv_escapes_formulas_and_the_summary_escapes_markup(reports):
    with (reports / "hotspots.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert f"'{HOSTILE_NODE}" in [row["node"] for row in rows]
    assert all(row["rack"].startswith("'=") for row in rows)
    assert r"\</script\>\<img" in (reports / "summary.md").read_text()
