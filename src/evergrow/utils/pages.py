"""HTML pages, each of which needs no other file and runs no script."""

from typing import Any

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined

from evergrow.errors import counted, some


def rendered(package: str, template: str, **values: Any) -> str:
    """The template lies in `package`, and may extend base.html, which lies here."""
    environment = Environment(
        loader=ChoiceLoader([PackageLoader(package, "."), PackageLoader(__package__, ".")]),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template(template).render(counted=counted, some=some, zip=zip, **values)
