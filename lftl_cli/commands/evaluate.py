from dataclasses import asdict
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
@click.option(
    "--wanted-precision", metavar="SHARE", help="Also find the confidence that gives it, as in 95%."
)
@options.as_json
@options.with_settings()
@options.device
def command(as_json: bool, settings: dict[str, Any], **arguments: Any) -> None:
    """Measure accuracy on labelled images."""
    from lftl import rounds
    from lftl.evaluation.audit import Audit

    result = rounds.evaluate(**arguments, **settings)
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
    for finding in filter(None, (result.rejection, result.acceptance)):
        click.echo(finding)
    if isinstance(result, Audit):
        click.echo(result)
