import click

from lftl_cli.terminal import print_table, say


@click.command("cache")
@click.option("--clear", is_flag=True, help="Empty it. Checkpoints and labels are not in it.")
def command(clear: bool) -> None:
    """Show or clear the cache of decoded images and model outputs."""
    from lftl.cache import cache_sizes, clear_cache
    from lftl.store.cache_folder import cache_folder, cache_limit

    if clear:
        say(f"Removed {clear_cache() / 1e6:,.1f} MB from {cache_folder()}.")
        return
    sizes = cache_sizes()
    rows = [*sizes.most_common(), ("total", sizes.total()), ("limit", cache_limit())]
    print_table((str(cache_folder()), "MB"), ((kind, f"{size / 1e6:,.1f}") for kind, size in rows))
