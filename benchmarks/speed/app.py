"""How long a person waits in `lftl label`, on 10,000 small pictures with an empty cache."""

import json
import subprocess
import sys
import time
from functools import partial
from statistics import median
from urllib.request import ProxyHandler, Request, build_opener

from benchmarks.markdown import table
from benchmarks.speed.bench import apart, lftl

IMAGES, CLASSES, SIDE, ANSWERS = 10_000, 10, 32, 100


def waits(bench):
    figures = bench.kept("app", partial(_measure, bench))
    table("`lftl label`", ["", "seconds"], [[k, f"{v:.3f}"] for k, v in figures.items()])


def _measure(bench):
    pool, r0 = bench.made("pictures", IMAGES, SIDE, SIDE, CLASSES), bench.fresh("r0")
    model = ("--weights", bench.made("weights", CLASSES), "--backbone", "resnet18")
    lftl("import", *model, "--crop", str(SIDE), "--guide", "none", "--out", r0)
    bench.empty_cache()
    command = [sys.executable, "-m", "lftl_cli", "label", "--no-browser", "--set", "depth=backbone"]
    command += ["--cur", r0, "--pool", pool, "--out", bench.fresh("work")]
    started = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            ask = partial(_ask, process.stdout.readline().strip())
            ticket = _next_picture(ask)
            first, seconds = time.perf_counter() - started, []
            for number in range(ANSWERS):
                started = time.perf_counter()
                ask("answer", {"ticket": ticket, "answer": number % CLASSES})
                ticket = _next_picture(ask)
                seconds.append(time.perf_counter() - started)
                time.sleep(1)
        finally:
            process.kill()
    return {
        "from the start to the first picture": first,
        "saving an answer and fetching a picture, median": median(seconds),
        f"the same, slowest of {ANSWERS}": max(seconds),
        "renewing the picks": apart("app:renewal", r0, pool),
    }


def _ask(address, path, body=None):
    content, headers = body and json.dumps(body).encode(), {"Content-Type": "application/json"}
    with build_opener(ProxyHandler({})).open(Request(address + path, content, headers)) as reply:
        return reply.read()


def _next_picture(ask):
    image = json.loads(ask("next", {"held": []}))["image"]
    ask(image["picture"])
    return image["ticket"]


def renewal(r0, pool):
    """The median over ten renewals, with five more labels each."""
    from lftl.annotation.answers import Answer
    from lftl.data.pool import open_pool
    from lftl.loop.session import Session
    from lftl.store.checkpoint_file import load_checkpoint

    checkpoint, answers, seconds = load_checkpoint(r0), [], []
    session = Session(checkpoint, open_pool(pool), checkpoint.recipe, "auto")
    for _ in range(10):
        started, picks = time.perf_counter(), session.picks(answers, 5)
        seconds.append(time.perf_counter() - started)
        answers += [Answer(q.image, *q.ticket, q.ticket.digest % CLASSES) for q in picks]
    return median(seconds)
