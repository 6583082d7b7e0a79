"""Running the labelling app on this machine."""

import logging
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from threading import Thread

from werkzeug.serving import make_server

from lftl.app.background import Background
from lftl.app.desk import Desk
from lftl.app.routes import web_app
from lftl.app.work_folder import WorkFolder
from lftl.config.recipe_files import RecipeSource, load_recipe
from lftl.config.values import share_in
from lftl.data.descriptions import DescriptionSource
from lftl.data.listing import Places, resolved
from lftl.errors import LftlError, as_path
from lftl.loop.arguments import (
    CheckpointSource,
    check_strategy_was_asked_for,
    described,
    open_checkpoint,
    pool_for,
)
from lftl.loop.outputs import prepared_pool


@contextmanager
def labelling_app(
    cur: CheckpointSource,
    out: str | Path,
    *,
    pool: Places | None = None,
    audit: int = 30,
    target: float | str | None = None,
    port: int = 0,
    keep: Places = (),
    describe: DescriptionSource | None = None,
    recipe: RecipeSource | None = None,
    device: str = "auto",
    **settings: object,
) -> Iterator[str]:
    """Serves the app while the block runs, and gives its address.

    Args:
        out: the folder for answers, checkpoints and results. One that was used before is resumed.
        audit: how many random images to ask first, counting those of an earlier audit.
        target: an accuracy that would be enough, such as 0.9, for the advice on stopping.
        port: on loopback. Default: any free one.
    """
    goal = None if target is None else share_in(target, "The target")
    start = described(open_checkpoint(cur), describe)
    chosen = load_recipe(recipe, settings, start.recipe)
    check_strategy_was_asked_for(chosen, settings)
    images = prepared_pool(start, pool_for(start, pool), chosen, to_adapt=True)
    if not images.places:
        raise LftlError("The app needs its pool as folders, a zip or lists.")
    if missing := [place for place in resolved(keep) if not place.exists()]:
        raise LftlError(f"{missing[0]} does not exist.")
    options = {"keep": keep, "describe": describe, "recipe": recipe, "device": device, **settings}
    folder, secret = WorkFolder(as_path(out, "The output"), start), secrets.token_hex(16)
    # Its line for each request holds the secret.
    logging.getLogger("werkzeug").setLevel(logging.WARNING)
    with folder.opened():
        desk = Desk(folder, images, chosen, audit)
        background = Background(folder, desk, chosen, options, goal)
        app = web_app(folder, desk, background, secret)
        server = make_server("127.0.0.1", port, app, threaded=True)
        Thread(target=server.serve_forever, daemon=True).start()
        try:
            with background.running():
                yield f"http://127.0.0.1:{server.port}/{secret}/"
        finally:
            server.shutdown()
