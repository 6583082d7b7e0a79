"""`lftl label`, through its addresses and in real Chromium."""

import json
import time
from contextlib import contextmanager
from urllib.error import HTTPError
from urllib.request import ProxyHandler, Request, build_opener

import pytest
import torch
from helpers import CLASSES, labels_of, ok, running_app
from playwright.sync_api import expect

from lftl import LftlError, rounds
from lftl.annotation.answers import Answer
from lftl.annotation.formats.registry import read_replies
from lftl.app.server import labelling_app
from lftl.data.pool import open_pool
from lftl.loop.session import Session
from lftl.store.checkpoint import SKIPPED
from lftl.store.checkpoint_file import load_checkpoint

PATIENCE = 300  # seconds, for a slow machine


class Client:
    def __init__(self, address, pool):
        self.address, images = address, open_pool(pool)
        self.names = dict(zip(images.digests.tolist(), images.ids, strict=True))

    def get(self, path, body=None, **headers):
        content = body if body is None else json.dumps(body).encode()
        request = Request(
            self.address + path, content, {"Content-Type": "application/json", **headers}
        )
        with build_opener(ProxyHandler({})).open(request) as response:
            return response.read()

    def ask(self, path, **body):
        return json.loads(self.get(path, body if path != "state" else None))

    def status(self, *arguments, **headers):
        with pytest.raises(HTTPError) as error:
            self.get(*arguments, **headers)
        return error.value.code

    def next(self, held=()):
        image = self.ask("next", held=held)["image"]
        return image and image["ticket"]

    def truth(self, ticket):
        return self.names[int(ticket[1:], 16)].split("/")[0]

    def label(self, count):
        """Right answers, and their tickets."""
        tickets = []
        for _ in range(count):
            tickets.append(ticket := self.next())
            self.ask("answer", ticket=ticket, answer=CLASSES.index(self.truth(ticket)))
        return tickets

    def wait_for(self, key):
        deadline = time.monotonic() + PATIENCE
        while not (state := self.ask("state"))[key]:
            assert time.monotonic() < deadline
            assert not state["problem"]
            time.sleep(0.1)
        return state


@pytest.fixture
def app(r0, pool, tmp_path):
    @contextmanager
    def running(cur=r0, pool=pool, **options):
        with labelling_app(cur, tmp_path / "work", pool=pool, **{"audit": 4} | options) as address:
            yield Client(address, pool)

    return running


def saved(tmp_path):
    return {str(r.ticket): r.label for r in read_replies(tmp_path / "work/answers.csv")}


def test_a_sitting_ends_with_a_better_model_and_ordinary_checkpoints(app, r0, pool, tmp_path):
    with app(pool_passes=16, target="99%") as client:
        tickets = client.label(14)
        state = client.wait_for("audit")
        assert "right of 4" in state["audit"]
        assert state["advice"].startswith("Go on") and state["advice"].endswith("target of 99%.")
        tickets += client.label(3)
        client.ask("finish")
        state = client.wait_for("results")
        assert b"right on" in client.get("results/report_r2.html")
    assert "".join(ticket[0] for ticket in tickets) == "a" * 4 + "q" * 13
    assert (state["results"][0], sum(state["counts"])) == ("model_r2.pt", 17)
    assert len(torch.load(tmp_path / "work/model_r2.pt")["fc.bias"]) == 3
    last = tmp_path / "work/ckpt_r2"
    assert rounds.evaluate(last, pool).accuracy > rounds.evaluate(r0, pool).accuracy
    status = json.loads(ok("status", last, "--json"))
    assert (status["labels"], status["audited"]) == (13, 4)
    again = rounds.adapt(last, tmp_path / "work/answers.csv", depth="head")
    assert labels_of(again) == labels_of(load_checkpoint(last))


def test_a_session_picks_what_score_picks_and_heeds_new_answers(r0, pool):
    checkpoint = load_checkpoint(r0)
    session = Session(checkpoint, open_pool(pool), checkpoint.recipe, "cpu")
    first = session.picks([], 4)
    assert [q.image for q in first] == rounds.score(r0, pool=pool, budget=4).images
    answers = [Answer(q.image, *q.ticket, CLASSES.index(q.image.split("/")[0])) for q in first]
    assert {q.image for q in session.picks(answers, 100)} == {*open_pool(pool).ids} - {
        q.image for q in first
    }


def test_after_a_kill_the_same_command_has_every_answer(r0, pool, tmp_path):
    arguments = ("--cur", r0, "--pool", pool, "--out", tmp_path / "work", "--audit", "4")
    with running_app(*arguments) as address:
        client = Client(address, pool)
        tickets = client.label(3)
        client.ask("classes", name="ring")
        client.ask("answer", ticket=tickets[0], answer=3)
    with running_app(*arguments) as address:
        client = Client(address, pool)
        assert client.ask("state")["counts"][3] == 1
        tickets += client.label(2)
    assert "".join(ticket[0] for ticket in tickets) == "aaaaq"
    assert saved(tmp_path) == {t: client.truth(t) for t in tickets} | {tickets[0]: "ring"}


def test_an_added_class_reaches_the_model(app, tmp_path):
    with app(depth="head") as client:
        client.label(6)
        client.ask("classes", name="ring")
        assert client.status("classes", {"name": "Ring"}) == 422
        client.ask("answer", ticket=client.next(), answer=3)
        client.ask("finish")
        client.wait_for("results")
    assert (
        json.loads(ok("status", tmp_path / "work/ckpt_r1", "--json"))["labels_by_class"]["ring"]
        == 1
    )


def test_two_people_get_different_pictures_and_a_skip_replaces_nothing(app, own_pool, tmp_path):
    for file in sorted(own_pool.glob("*/*"))[3:]:
        file.unlink()
    (own_pool / "bar/cut.png").write_bytes(next(own_pool.glob("*/*")).read_bytes()[:90])
    with app(pool=own_pool, audit=0) as client:
        mine, yours, last = (client.next() for _ in range(3))
        assert len({mine, yours, last}) == 3
        assert client.next([mine, last]) == yours  # which may have gone to a closed tab
        assert client.next([mine, yours, last]) is None
        client.ask("answer", ticket=yours, answer=2)
        assert client.ask("answer", ticket=yours, answer=SKIPPED) == {"answer": 2}
        client.ask("answer", ticket=mine, answer=1)
        assert client.ask("answer", ticket=mine, answer=None) == {"answer": None}
    assert saved(tmp_path) == {yours: "disc"}


def test_only_its_own_page_gets_anything(app):
    with app() as client:
        ticket = client.next()
        assert client.get(f"pictures/{ticket}").startswith(b"\xff\xd8")
        assert client.status("state", Host="other.invalid") == 403
        assert client.status("finish", {}, Origin="http://other.invalid") == 403
        for path in ("pictures/q0000000000000000", "results/sitting.json", "results/..%2Fx"):
            assert client.status(path) == 404
        assert client.status("answer", {"ticket": ticket, "answer": 3}) == 422
        assert client.status("answer", {"ticket": ticket, "answer": "bar"}) == 400
        client.address = client.address[:-5] + "/"
        assert client.status("") == client.status(f"pictures/{ticket}") == 404


def test_a_folder_that_is_not_this_sittings_is_refused(app, r1, tmp_path):
    with app(), pytest.raises(LftlError, match="Another lftl label"), app():
        pass
    with pytest.raises(LftlError, match="another checkpoint"), app(r1):
        pass
    (tmp_path / "work/sitting.json").rename(tmp_path / "work/answers.csv")
    with pytest.raises(LftlError, match="holds other files"), app():
        pass


@pytest.mark.parametrize("size", [(1100, 700), (375, 553)])
def test_a_person_labels_corrects_and_finishes(app, browser, tmp_path, size):
    viewport, problems = dict(zip(("width", "height"), size, strict=True)), []
    with app(depth="head") as client, browser.new_page(viewport=viewport) as page:
        page.on("pageerror", lambda error: problems.append(error))
        page.goto(client.address)
        for number, keys in enumerate(["1", "disc\n", " ", "2"], 1):
            expect(page.locator("#place")).to_have_text(f"Picture {number}")
            page.keyboard.type(keys)
        page.keyboard.press("Control+z")
        page.keyboard.type("<b>ring")
        page.get_by_text("Add the class").click()
        page.get_by_role("button", name="<b>ring", exact=True).click()
        page.wait_for_function("!answers.unsent.length")
        page.reload()
        expect(page.locator("#place")).to_have_text("Picture 5")
        expect(page.locator("#classes img")).to_have_count(3)
        page.click("#save")
        expect(page.get_by_role("link", name="model_r1.pt")).to_be_visible(timeout=1000 * PATIENCE)
        assert page.evaluate("document.documentElement.scrollWidth") == size[0]
    assert list(saved(tmp_path).values()) == ["bar", "disc", "(skip)", "<b>ring"]
    assert problems == []


def test_an_answer_that_cannot_be_sent_is_announced_and_sent_later(app, browser, tmp_path):
    with app() as client, browser.new_page() as page:
        page.goto(client.address)
        expect(page.locator("#place")).to_have_text("Picture 1")
        page.route("**/answer", lambda route: route.abort())
        page.keyboard.type("3")
        expect(page.locator("#note")).to_contain_text("not yet saved: 1")
        page.unroute("**/answer")
        expect(page.locator("#note")).not_to_contain_text("not yet saved")
    assert list(saved(tmp_path).values()) == ["disc"]
