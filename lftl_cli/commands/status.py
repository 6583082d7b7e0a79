import shlex
from dataclasses import asdict
from pathlib import Path

import click

from lftl.errors import some_of
from lftl_cli import options
from lftl_cli.terminal import print_json, print_table


@click.command("status")
@click.argument("checkpoint", type=options.PATH)
@options.target
@options.as_json
def command(checkpoint: Path, target: str | None, as_json: bool) -> None:
    """Show a checkpoint's rounds and labels, whether to stop, and the next command."""
    from lftl.status import status_of

    status, cur = status_of(checkpoint, target=target), shlex.quote(str(checkpoint))
    if status.pool is None:
        following = f"lftl score --cur {cur} --pool FOLDER --budget 50 --format html"
    elif not status.advice.stop:
        following = f"lftl score --cur {cur} --format html --out round{status.round + 1}.html"
    else:
        following = f"lftl export --cur {cur} --out adapted.pt"
    if as_json:
        print_json(asdict(status) | {"next": following})
        return
    click.echo(f"Round {status.round} of {status.backbone}.")
    if status.pool is not None:
        click.echo(f"Pool: {status.pool}, {status.images} images, {status.unlabelled} not asked.")
        click.echo(
            f"Answers: {status.labels} labels, {status.audited} audit, {status.other} other, "
            f"{status.skipped} skipped.\n"
        )
        print_table(
            ("round", "labels", "predictions changed", "trained", "seconds"),
            ((e.round, e.labels, e.changed, e.trained, f"{e.seconds:.0f}") for e in status.history),
        )
        if trust := status.history[-1].trust if status.history else None:
            weights = ", ".join(f"{opinion} {weight:.2f}" for opinion, weight in trust.items())
            click.echo(f"\nThe teacher's trust: {weights}.")
        click.echo()
        print_table(("class", "labels"), status.labels_by_class.items())
        click.echo()
    if status.unseen_classes:
        click.echo(f"Classes with no label yet: {some_of(status.unseen_classes, 30)}.")
    for line in status.findings:
        click.echo(line)
    if status.audit:
        click.echo(status.audit)
    if status.pool is not None:
        click.echo(status.advice)
    click.echo(f"Next: {following}")
