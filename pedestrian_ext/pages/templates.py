"""Fills a page's template. Every value is escaped, and everything that the page needs is inside it."""

import base64
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from pedestrian_ext import __version__


def render(template: Path, **context: Any) -> str:
    """The template may extend ``base.html``, with the blocks ``title``, ``style`` and ``body``."""
    environment = Environment(
        loader=FileSystemLoader([template.parent, Path(__file__).parent]),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template(template.name).render(version=__version__, **context)


def data_uri(content: bytes, media_type: str) -> str:
    """A file as the ``src`` of an image."""
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"
