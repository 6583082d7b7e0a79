import tempfile
from pathlib import Path
from typing import Any

import click

from lftl_cli import options
from lftl_cli.results import follow, print_rounds
from lftl_cli.terminal import say


@click.command("demo")
@click.option("--out", type=options.PATH, help="A folder to keep the images and checkpoints in.")
@options.with_settings(seed=options.seed)
@options.device
def command(out: Path | None, settings: dict[str, Any], device: str) -> None:
    """Adapt a reader of printed digits to handwriting. Needs no data or download."""
    from lftl.data.digits import write_handwritten_digits, write_printed_digits
    from lftl.rounds import train_source
    from lftl.simulation import simulate
    from lftl.store.atomic import atomic_path

    with tempfile.TemporaryDirectory() as scratch:
        folder = out or Path(scratch)
        source, printed, handwritten = (folder / n for n in ("ckpt_r0", "printed", "handwritten"))
        for images, write in (
            (printed, write_printed_digits),
            (handwritten, write_handwritten_digits),
        ):
            if not images.exists():
                with atomic_path(images, durable=False) as partial:
                    write(partial)
        if not source.exists():
            say("Training a source model on printed digits.")
            train_source(printed, source, recipe="demo", device=device, **settings)
        say("Adapting it to handwritten digits.")
        print_rounds(follow(simulate(source, handwritten, folder, device=device, **settings)))
