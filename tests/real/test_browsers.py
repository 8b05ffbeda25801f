"""Tests of the search box and the lookup pages, from disk, in Firefox and in Chromium."""

import re
import shutil

import pytest
from selenium import webdriver
from selenium.webdriver.common.by import By
from selenium.webdriver.common.keys import Keys
from selenium.webdriver.support.wait import WebDriverWait

from coldaisle.synthetic import simulate
from tests.reports.hostile import HOSTILE_NODE, MARKUP, build_hostile_site
from tests.support import coldaisle


@pytest.fixture(scope="module")
def hostile(tmp_path_factory):
    """Return a site's folder, and the site."""
    folder = tmp_path_factory.mktemp("hostile")
    simulate(folder / "simulation", seed=7, nodes=30, days=3, waste_share=0.04)
    (folder / "simulation" / "raw" / "sweeps.csv").write_text("")
    return folder, build_hostile_site(folder / "simulation", folder, ["sky001", "sky002"])


@pytest.fixture(params=["firefox", "chromium"])
def browser(request):
    """Yield a browser. Fail on any message or error in its console."""
    if request.param == "firefox":
        options, start = webdriver.FirefoxOptions(), webdriver.Firefox
        options.binary_location = shutil.which("firefox-esr")
        service = webdriver.FirefoxService(shutil.which("geckodriver"))
    else:
        options, start = webdriver.ChromeOptions(), webdriver.Chrome
        options.binary_location = shutil.which("chromium")
        options.add_argument("--no-sandbox")
        service = webdriver.ChromeService(shutil.which("chromedriver"))
    options.add_argument("--headless")
    options.enable_bidi = True
    problems = []
    with start(options=options, service=service) as driver:
        driver.set_window_size(1200, 900)
        driver.script.add_console_message_handler(lambda entry: problems.append(entry.text))
        driver.script.add_javascript_error_handler(lambda entry: problems.append(entry.text))
        yield driver
    assert problems == []


def arrive(browser, heading):
    """Wait for the lookup page whose heading starts so, and return its text with single spaces."""
    text = WebDriverWait(browser, 30).until(
        lambda _: browser.execute_script(
            "const main = document.querySelector('main[aria-busy=false]');"
            "return main?.querySelector('h1').textContent.startsWith(arguments[0])"
            " && main.innerText",
            heading,
        )
    )
    assert not browser.find_elements(By.TAG_NAME, "img")
    return " ".join(text.split())


def search(browser, name, heading):
    browser.find_element(By.NAME, "name").send_keys(name, Keys.ENTER)
    return arrive(browser, heading)


def follow(browser, name, heading):
    browser.find_element(By.LINK_TEXT, name).click()
    return arrive(browser, heading)


def figure(text, label):
    return float(re.search(rf"{label} ([\d,.]*\d)", text)[1].replace(",", ""))


def test_a_search_and_its_links_give_the_numbers_of_a_query(browser, hostile):
    folder, site = hostile
    job, node, kwh, peak_c = site.sql(
        """SELECT job_id, nodes[1], energy_j / 3.6e6, max(cpu_c)
        FROM jobs_with_energy AS j JOIN (SELECT node, time, cpu_c FROM node_steps)
        ON node IN nodes AND time >= start_time AND time < end_time
        WHERE user_name LIKE '<%' GROUP BY ALL ORDER BY 3 DESC"""
    ).row(0)
    browser.get((folder / "reports" / "energy.html").as_uri())
    text = search(browser, job, f"Job {job}")
    assert figure(text, "Energy Energy") == pytest.approx(kwh, rel=0.005)
    assert figure(text, "Energy's cost") == pytest.approx(kwh / 4, abs=0.005)
    assert figure(text, "Peaks CPU:") == peak_c
    assert len(browser.find_elements(By.CSS_SELECTOR, ".chart svg")) >= 2

    text = follow(browser, MARKUP, MARKUP)
    jobs, kwh = site.sql("SELECT jobs, energy_kwh FROM user_profiles WHERE user_name ^@ '<'").row(0)
    assert figure(text, "Jobs") == jobs
    assert figure(text, "Energy") == pytest.approx(kwh, rel=0.005)
    assert search(browser, job, f"Job {job}")
    assert "Recent jobs" in follow(browser, node, node)
    assert search(browser, MARKUP, MARKUP) == text

    text = search(browser, HOSTILE_NODE, HOSTILE_NODE)
    peak_c, hours = site.sql("SELECT cpu_max_c, cpu_over_h FROM node_risk WHERE node ^@ '='").row(0)
    assert f"CPU 60 the site's setting {peak_c:.1f} {hours:.1f}" in text

    assert "Did you mean" in search(browser, "sky0022", "Search for")
    assert MARKUP in follow(browser, "sky002", "sky002")
    assert "no node, rack, job or user" in search(browser, "<b>nothing", "Search for <b>nothing")


def test_a_page_has_every_word_and_number_that_show_prints(browser, hostile):
    folder, site = hostile
    [job] = site.sql("SELECT min(job_id) FROM job_waste").row(0)
    for kind, name in (("job", job), ("user", "user002"), ("node", "sky002")):
        browser.get((folder / "reports" / f"{kind}.html").as_uri() + f"?name={name}")
        page = arrive(browser, "")
        printed = coldaisle("show", kind, name, "--site", folder).out.splitlines()
        for line in printed[2:]:
            words = " ".join(line.split())
            # A heading's basis, an empty table and a table's footer are arranged differently.
            if line.startswith(" ") and not re.search(r"These are|:$|: None", words):
                assert words in page
