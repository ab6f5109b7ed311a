"""HTML pages, each of which needs no other file and runs no script."""

from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from evergrow.errors import counted, some


def rendered(template: str, **values: Any) -> str:
    environment = Environment(
        loader=PackageLoader(__package__, "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template(template).render(counted=counted, some=some, zip=zip, **values)
