"""The labelling page, in real Chromium."""

import pytest
from playwright.sync_api import expect

from lftl import rounds
from lftl.annotation.formats.registry import read_replies, write_batch
from lftl.store.checkpoint_file import load_checkpoint

CLASSES = [
    "cat",
    '=</script>"x',
    "Sea_Lion",
    "lion",
    *(f"thing {a}{b}" for a in "abcdefghij" for b in "abcdefghij"),
]
FOODS = [
    "Pâte",
    "Pâté",
    "Pâte brisée",
    "Pâté en croûte",
    "Martin d\u2019Europe",
    "Œdicnème",
    "Weißstorch",
    "Boeing 747",
]


@pytest.fixture(scope="module")
def batch(r1):
    return rounds.score(r1, budget=6, audit=1)


@pytest.fixture
def opened(browser, batch, tmp_path):
    """Gives the page for some classes. It may raise no error, and ask nothing of the network."""
    problems = []

    def page_for(classes=CLASSES, **options):
        write_batch("html", tmp_path / "batch.html", batch, classes, force=True)
        page = browser.new_context(**options).new_page()
        page.on("pageerror", lambda error: problems.append(error))
        page.on(
            "request", lambda r: r.url.startswith(("file:", "data:", "blob:")) or problems.append(r)
        )
        page.goto((tmp_path / "batch.html").as_uri())
        return page

    yield page_for
    for context in browser.contexts:
        context.close()
    assert problems == []


def saved(page):
    with page.expect_download() as download:
        page.click("#save")
    return download.value.path()


def labels_of(page):
    return [reply.label for reply in read_replies(saved(page)) if reply.label]


def test_a_colleague_labels_by_keyboard(opened, batch):
    page = opened()
    assert page.evaluate("document.getElementById('picture').naturalWidth") == 40
    page.keyboard.type("\n")  # nothing is chosen yet, so this is no answer
    page.keyboard.type("2lion\nsea l\n 1")
    expect(page.locator("#count")).to_have_text("5 done")
    page.keyboard.press("Control+z")
    page.reload()
    expect(page.locator("#place")).to_have_text("Picture 5 of 7")
    expect(page.locator("#last")).to_have_text("Cannot tell")
    page.keyboard.press("ArrowRight")
    page.keyboard.press("Delete")
    page.keyboard.type("thing j")
    page.keyboard.press("ArrowDown")
    page.keyboard.press("Enter")

    file = saved(page)
    assert "\"'=</script>" in file.read_text()
    expect(page.locator("#note")).to_contain_text("without an answer for 1 of the pictures")
    expect(page.locator("#overview .gap")).to_have_count(1)
    replies = list(read_replies(file))
    labels = [CLASSES[1], "lion", "Sea_Lion", "(skip)", "", "(other)", "thing jb"]
    assert [r.label for r in replies] == labels
    assert [(r.image, r.ticket) for r in replies] == [(q.image, q.ticket) for q in batch.questions]


def test_typing_finds_the_class_that_is_meant(opened):
    page = opened(FOODS)
    page.keyboard.type("pate\n")  # which is two classes, and so no answer
    page.keyboard.press("Escape")
    page.keyboard.type("Pâté\npâte\npâté e\nd'Europe\noedicneme\nweiss\n747\n")
    assert labels_of(page) == [FOODS[1], FOODS[0], *FOODS[3:]]


def test_a_double_click_answers_once(opened):
    page = opened()
    page.locator("#classes button").first.dblclick()
    page.dblclick("#skip")
    assert labels_of(page) == ["cat", "(skip)"]


def test_two_tabs_lose_nothing(opened):
    older = opened()
    (newer := older.context.new_page()).goto(older.url)
    newer.keyboard.type("13")
    expect(older.locator("#place")).to_have_text("Picture 3 of 7")
    older.keyboard.type("4")
    assert labels_of(older) == ["cat", "Sea_Lion", "lion"]


def test_stray_keys_change_nothing(opened):
    page, downloads = opened(), []
    page.on("download", lambda download: downloads.append(download))
    page.keyboard.type("1li")
    for _ in range(4):
        page.keyboard.press("Control+z")
    expect(page.locator("#count")).to_have_text("1 done")
    page.keyboard.press("Escape")
    page.keyboard.type("111111 3\n")
    assert labels_of(page) == ["cat"] * 7
    page.keyboard.type(" \n")
    assert labels_of(page) == ["cat"] * 7
    assert len(downloads) == 2


def test_the_overview_leads_to_a_correction(opened):
    page = opened()
    page.keyboard.type("111")
    page.click("#all")
    page.locator("#overview button").nth(1).click()
    width = page.locator("#picture").bounding_box()["width"]
    page.click("#frame")
    assert page.locator("#picture").bounding_box()["width"] > 2 * width
    page.keyboard.type("lion\n")
    assert labels_of(page) == ["cat", "lion", "cat"]


@pytest.mark.parametrize(("width", "height"), [(375, 553), (667, 320)])
def test_a_phone_shows_the_picture_and_several_classes(opened, width, height):
    page = opened(viewport={"width": width, "height": height}, has_touch=True, is_mobile=True)
    row, listed = (page.locator(s).first.bounding_box() for s in ("#classes button", "#classes"))
    assert listed["height"] > 4 * row["height"]
    assert page.locator("#picture").bounding_box()["height"] > 150
    assert page.evaluate("document.documentElement.scrollWidth") == width
    page.locator("#classes button").first.tap()
    expect(page.locator("#count")).to_have_text("1 done")
    expect(page.locator("#search")).not_to_be_focused()


def test_without_scripts_the_page_says_so(opened):
    page = opened(java_script_enabled=False)
    assert page.locator("noscript p").is_visible()
    assert not page.locator("#save").is_visible()


def test_labelled_classes_have_an_example(browser, r1, tmp_path):
    rounds.score(r1, budget=2, out=tmp_path / "batch.html", format="html")
    with browser.new_page() as page:
        page.goto((tmp_path / "batch.html").as_uri())
        labelled = set(load_checkpoint(r1).labels.classes)
        expect(page.locator("#classes img")).to_have_count(len(labelled))
