"""The labelling page, in real Chromium."""

import os
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from lftl import rounds
from lftl.annotation.formats.registry import read_replies, write_batch

CHROMIUM = (
    shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
)
pytestmark = pytest.mark.skipif(not CHROMIUM and not os.environ.get("CI"), reason="needs Chromium")
CLASSES = ["cat", '=</script>"x', "Sea_Lion", "lion", *(f"thing {number}" for number in range(996))]


@pytest.fixture
def page():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM)
        yield browser.new_page()
        browser.close()


def test_a_colleague_labels_by_keyboard(page, r1, tmp_path):
    batch, problems = rounds.score(r1, budget=6, audit=1), []
    write_batch("html", tmp_path / "batch.html", batch, CLASSES, force=False)
    page.on("pageerror", lambda error: problems.append(error))
    page.on(
        "request", lambda r: r.url.startswith(("file:", "data:", "blob:")) or problems.append(r)
    )
    page.goto((tmp_path / "batch.html").as_uri())
    assert page.evaluate("document.getElementById('picture').naturalWidth") == 40

    page.keyboard.type("\n")  # nothing is chosen yet, so this is no answer
    page.keyboard.type("2lion\nsea l\n 1")
    expect(page.locator("#count")).to_have_text("5 done")
    page.keyboard.press("Control+z")
    page.reload()
    expect(page.locator("#place")).to_have_text("Picture 5 of 7")
    expect(page.locator("#count")).to_have_text("4 done")
    page.keyboard.press("ArrowRight")
    page.keyboard.press("Delete")
    page.keyboard.type("thing 99")
    page.keyboard.press("ArrowDown")
    page.keyboard.press("Enter")
    with page.expect_download() as download:
        page.click("#save")
    download.value.save_as(tmp_path / "answers.csv")

    assert "\"'=</script>" in (tmp_path / "answers.csv").read_text()
    replies = list(read_replies(tmp_path / "answers.csv"))
    assert [r.label for r in replies] == [
        CLASSES[1],
        "lion",
        "Sea_Lion",
        "(skip)",
        "",
        "(other)",
        "thing 990",
    ]
    assert [(r.image, r.ticket) for r in replies] == [(q.image, q.ticket) for q in batch.questions]
    assert problems == []
