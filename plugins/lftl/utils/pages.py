"""Self-contained HTML pages, in which users' text stays text."""

from pathlib import Path

import jinja2


def write_page(template: str, path: Path, **values: object) -> None:
    pages = jinja2.Environment(
        loader=jinja2.PackageLoader("lftl"), autoescape=True, undefined=jinja2.StrictUndefined
    )
    path.write_text(pages.get_template(template).render(values), "utf-8", errors="replace")
