"""The report as one HTML page, which needs no other file and runs no script."""

from collections.abc import Sequence

from jinja2 import Environment, PackageLoader, StrictUndefined

from evergrow.lab.report import plots, tables
from evergrow.lab.report.sections import Section


def as_page(sections: Sequence[Section]) -> str:
    environment = Environment(
        loader=PackageLoader(__package__, "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template("page.html").render(sections=sections, plots=plots, tables=tables, zip=zip)
