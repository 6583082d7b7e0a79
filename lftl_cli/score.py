import sys
from pathlib import Path

import click

from lftl_cli import options


@click.command("score")
@options.cur
@click.option("--prev", type=options.PATH, help="The model to contrast with. Default: the parent.")
@options.pool
@click.option("--budget", metavar="N|N%", help="The batch's size. Default: the last round's.")
@options.strategy
@options.recipe
@options.guide
@options.assignments
@options.seed
@options.device
def command(
    cur: Path,
    prev: Path | None,
    pool: Path | None,
    budget: str | None,
    strategy: str | None,
    recipe: str | None,
    guide: str | None,
    assignments: tuple[str, ...],
    seed: int | None,
    device: str,
) -> None:
    """Print the images to label next, as CSV.

    --cur and --prev also take .npy files of logits; an image is then a row number.
    """
    from lftl import rounds
    from lftl.data.tables import write_table

    settings = options.settings(assignments, guide=guide, strategy=strategy, seed=seed)
    batch = rounds.score(
        cur, prev=prev, pool=pool, budget=budget, recipe=recipe, device=device, **settings
    )
    rows = zip(batch.images, batch.scores, batch.predicted, strict=True)
    write_table(sys.stdout, ("image", "score", "predicted", "label"), ((*row, "") for row in rows))
