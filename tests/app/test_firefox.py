"""The app, the labelling page and the report in Firefox, which Playwright cannot drive."""

import os
import shutil

import pytest
from selenium import webdriver
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.support.wait import WebDriverWait

from lftl import rounds
from lftl.annotation.formats.registry import read_replies, write_batch
from lftl.app.server import labelling_app
from lftl.report import write_report

PATIENCE = 300  # seconds, for a slow machine
FOODS = ["Pâte", "Pâté", "Martin d\u2019Europe", "Weißstorch", "Boeing 747"]


@pytest.fixture(scope="module")
def downloads(tmp_path_factory):
    return tmp_path_factory.mktemp("downloads")


@pytest.fixture(scope="module")
def firefox(downloads):
    binary, driver = (
        shutil.which("firefox-esr") or shutil.which("firefox"),
        shutil.which("geckodriver"),
    )
    if not (binary and driver):
        assert not os.environ.get("CI"), "needs Firefox and geckodriver"
        pytest.skip("needs Firefox and geckodriver")
    options = webdriver.FirefoxOptions()
    options.binary_location, options.enable_bidi = binary, True
    options.add_argument("-headless")
    options.set_preference("browser.download.folderList", 2)
    options.set_preference("browser.download.dir", str(downloads))
    with webdriver.Firefox(options, webdriver.FirefoxService(driver)) as browser:
        yield browser


class Tab:
    def __init__(self, browser):
        self.browser = browser

    def find(self, selector):
        return self.browser.find_element("css selector", selector)

    def type(self, *keys):
        ActionChains(self.browser).send_keys(*keys).perform()

    def until(self, condition):
        return WebDriverWait(self.browser, PATIENCE, 0.05).until(lambda _: condition())

    def shows(self, selector, text):
        self.until(lambda: text in self.find(selector).text)

    def fits(self):
        script = (
            "const page = document.documentElement; return page.scrollWidth <= page.clientWidth"
        )
        return self.browser.execute_script(script)


@pytest.fixture(params=[(1280, 800), (375, 553)], ids=["desktop", "phone"])
def tab(firefox, request):
    """No script in it may raise an error."""
    firefox.switch_to.new_window("tab")
    size, errors = dict(zip(("width", "height"), request.param, strict=True)), []
    firefox.browsing_context.set_viewport(context=firefox.current_window_handle, viewport=size)
    handler = firefox.script.add_javascript_error_handler(errors.append)
    yield Tab(firefox)
    firefox.script.remove_javascript_error_handler(handler)
    firefox.close()
    firefox.switch_to.window(firefox.window_handles[0])
    assert errors == []


def test_the_page(tab, r1, downloads, tmp_path):
    for earlier in downloads.iterdir():
        earlier.unlink()
    write_batch("html", page := tmp_path / "batch.html", rounds.score(r1, budget=6), FOODS, False)
    tab.browser.get(page.as_uri())
    assert tab.fits()
    assert tab.find("#picture").rect["height"] > 150
    ActionChains(tab.browser).double_click(tab.find("#classes button")).perform()
    tab.type("Pâté", Keys.ENTER, "d'Europe", Keys.ENTER, "weiss", Keys.ENTER)
    tab.browser.refresh()
    tab.shows("#place", "Picture 5 of 6")
    tab.type("747", Keys.ENTER, " ")
    tab.find("#save").click()
    tab.browser.execute_script("localStorage.clear()")  # the next test has the same batch

    def saved():
        files = list(downloads.iterdir())
        return len(files) == 1 and files[0].suffix == ".csv" and files[0].stat().st_size and files

    assert [reply.label for reply in read_replies(*tab.until(saved))] == [*FOODS, "(skip)"]


def test_the_app(tab, r0, pool, tmp_path):
    with labelling_app(r0, tmp_path, pool=pool, audit=1, depth="head") as address:
        tab.browser.get(address)
        for number, keys in enumerate([["1"], ["disc", Keys.ENTER], [" "]], 1):
            tab.shows("#place", f"Picture {number}")
            tab.type(*keys)
        tab.find("#save").click()
        tab.shows("#panel", "model_r1.pt")
        assert tab.fits()
    assert [r.label for r in read_replies(tmp_path / "answers.csv")] == ["bar", "disc", "(skip)"]


def test_the_report(tab, r2, pool, tmp_path):
    write_report(r2, tmp_path / "report.html", pool)
    tab.browser.get((tmp_path / "report.html").as_uri())
    assert "is right on" in tab.find("#verdict").text
    assert tab.fits()
    assert min(tab.browser.execute_script("return [...document.images].map(i => i.naturalWidth)"))
