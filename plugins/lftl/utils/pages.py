"""Self-contained HTML pages, in which users' text stays text."""

from pathlib import Path

import jinja2


def page_text(template: str, **values: object) -> str:
    pages = jinja2.Environment(
        loader=jinja2.PackageLoader("lftl"), autoescape=True, undefined=jinja2.StrictUndefined
    )
    return pages.get_template(template).render(values)


def write_page(template: str, path: Path, **values: object) -> None:
    path.write_text(page_text(template, **values), "utf-8", errors="replace")
