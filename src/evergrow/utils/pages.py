"""Rendering of self-contained HTML pages, which load no other file and run no script."""

from typing import Any

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined

from evergrow.errors import counted, first_few


def render_page(package: str, template: str, **values: Any) -> str:
    """Render a Jinja template from `package`. The template may extend `base.html`, which is next to this module."""
    environment = Environment(
        loader=ChoiceLoader([PackageLoader(package, "."), PackageLoader(__package__, ".")]),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(counted=counted, first_few=first_few, zip=zip)
    return environment.get_template(template).render(**values)
