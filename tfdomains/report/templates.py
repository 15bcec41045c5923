"""Renders the Jinja templates of this package, with HTML autoescaping."""

import base64
from pathlib import Path
from typing import Any

import jinja2

from tfdomains import atomic

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__, "."), autoescape=True, trim_blocks=True
)
_TEMPLATES.filters["base64"] = lambda data: base64.b64encode(data).decode()


def write_template(path: Path, template: str, **values: Any) -> None:
    atomic.write_text(path, _TEMPLATES.get_template(template).render(values))
