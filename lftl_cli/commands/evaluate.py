from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from lftl_cli import options
from lftl_cli.terminal import percent, print_json, print_table


@click.command("evaluate")
@options.cur
@options.module
@click.option(
    "--data",
    type=options.PATH,
    help="Class folders or a list. Default: the audit, or else the pool.",
)
@options.as_json
@options.with_settings()
@options.device
def command(
    cur: Path, data: Path | None, as_json: bool, settings: dict[str, Any], device: str
) -> None:
    """Measure accuracy on labelled images."""
    from lftl import rounds
    from lftl.evaluation.audit import Audit

    result = rounds.evaluate(cur, data, device=device, **settings)
    if as_json:
        print_json(asdict(result))
        return
    overall = {
        f"all {result.n} images": result.accuracy,
        "unqueried images": result.accuracy_unqueried,
        "mean over classes": result.mean_class_accuracy,
    }
    print_table(("", "accuracy"), [(name, percent(share)) for name, share in overall.items()])
    columns = (result.recall, result.precision, result.f1)
    by_class = [(name, *(percent(column[name]) for column in columns)) for name in result.per_class]
    click.echo()
    print_table(("class", "recall", "precision", "F1"), by_class)
    if result.rejection:
        click.echo(result.rejection)
    if isinstance(result, Audit):
        click.echo(result)
