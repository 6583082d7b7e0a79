"""The app's addresses, all of which lie under a secret one."""

from collections import Counter
from typing import Any
from urllib.parse import urlsplit

from flask import Flask, Response, abort, request, send_from_directory

from lftl.annotation.answers import Answer
from lftl.annotation.questions import Ticket
from lftl.app.background import Background
from lftl.app.desk import Desk
from lftl.app.work_folder import WorkFolder
from lftl.errors import LftlError
from lftl.utils.pages import page_text

_LOOPBACK, _MOST_BYTES = ("127.0.0.1", "localhost"), 100_000
_HEADERS = {"Referrer-Policy": "same-origin", "X-Frame-Options": "DENY"}


def web_app(folder: WorkFolder, desk: Desk, background: Background, secret: str) -> Flask:
    app, base = Flask(__name__, static_folder=None), f"/{secret}/"
    app.config["MAX_CONTENT_LENGTH"] = _MOST_BYTES
    app.before_request(_refuse_strangers)
    app.after_request(_with_headers)
    for kind in (LftlError, OSError):
        app.register_error_handler(kind, lambda error: ({"error": str(error)}, 422))

    @app.get(base)
    def page() -> str:
        answers = list(desk.answers.values())
        batch = {"classes": desk.classes, "examples": {}, "images": [*map(_image, answers)]}
        return page_text("label.html", batch=batch, is_app=True)

    @app.get(f"{base}pictures/<ticket>")
    def picture(ticket: str) -> Response:
        content = desk.picture(_ticket(ticket).digest) or abort(404)
        return Response(content, mimetype="image/jpeg", headers={"Cache-Control": "max-age=86400"})

    @app.post(f"{base}next")
    def next_picture() -> dict[str, Any]:
        shown = desk.next({_ticket(text).digest for text in _field("held", list)})
        return {"image": shown and _image(shown) | {"answer": None}}

    @app.post(f"{base}answer")
    def answer() -> dict[str, Any]:
        ticket, label = _ticket(_field("ticket", str)), _field("answer", int, type(None))
        return {"answer": desk.answer(ticket, label)}

    @app.post(f"{base}classes")
    def add_class() -> dict[str, Any]:
        desk.add_class(_field("name", str))
        return state()

    @app.post(f"{base}finish")
    def finish() -> dict[str, Any]:
        background.finish()
        return state()

    @app.get(f"{base}state")
    def state() -> dict[str, Any]:
        answers = desk.answers
        counts = Counter(answer.label for answer in answers.values())
        suspects = [(answers[d], other) for d, other in background.suspects.items() if d in answers]
        return {
            "classes": desk.classes,
            "counts": [counts[index] for index in range(len(desk.classes))],
            "suspects": [_image(a) | {"alternative": b} for a, b in suspects if a.label != b],
            "advice": str(background.advice or ""),
            "stop": bool(background.advice and background.advice.stop),
            "folder": str(folder.path),
            **{
                key: getattr(background, key) for key in ("activity", "problem", "audit", "results")
            },
        }

    @app.get(f"{base}results/<name>")
    def result(name: str) -> Response:
        if name not in background.results:
            abort(404)
        return send_from_directory(folder.path.absolute(), name)

    return app


def _refuse_strangers() -> None:
    """Another site could reach loopback through the person's browser."""
    origin = request.headers.get("Origin", f"http://{request.host}")
    if urlsplit(request.host_url).hostname not in _LOOPBACK or origin != f"http://{request.host}":
        abort(403)


def _with_headers(response: Response) -> Response:
    response.headers.update(_HEADERS)
    response.headers.setdefault("Cache-Control", "no-store")
    return response


def _field(name: str, *kinds: type) -> Any:
    body = request.get_json()
    if not isinstance(body, dict) or name not in body or type(body[name]) not in kinds:
        abort(400)
    return body[name]


def _ticket(text: object) -> Ticket:
    return Ticket.within(str(text)) or abort(404)


def _image(answer: Answer) -> dict[str, Any]:
    ticket = str(Ticket(answer.digest, answer.audit))
    return {"ticket": ticket, "picture": f"pictures/{ticket}", "answer": answer.label}
