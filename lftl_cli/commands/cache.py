from collections import Counter

import click

from lftl_cli.terminal import print_table, say


@click.command("cache")
@click.option("--clear", is_flag=True, help="Empty it. Checkpoints and labels are not in it.")
def command(clear: bool) -> None:
    """Show or clear the cache of decoded images and model outputs."""
    from lftl.store.cache_folder import (
        cache_folder,
        cache_limit,
        cached_files,
        kind_of,
        remove_file,
    )

    sizes: Counter[str] = Counter()
    for path, size in cached_files().items():
        sizes[kind_of(path)] += size
        if clear:
            remove_file(path)
    if clear:
        say(f"Removed {sizes.total() / 1e6:,.1f} MB from {cache_folder()}.")
        return
    rows = [*sizes.most_common(), ("total", sizes.total()), ("limit", cache_limit())]
    print_table((str(cache_folder()), "MB"), ((kind, f"{size / 1e6:,.1f}") for kind, size in rows))
