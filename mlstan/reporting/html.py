"""Render the HTML templates, in which all text is escaped."""

from functools import cache
from typing import Any

import jinja2

from mlstan.reporting.text import Overview
from mlstan.utils.templating import create_environment


def render_overview(overview: Overview) -> str:
    """Return `overview` as the HTML of a notebook cell."""
    return render_html("cell", overview=overview)


def render_html(name: str, **context: Any) -> str:
    """Render the template pages/`name`.html.jinja with `context`."""
    return _get_environment().get_template(f"{name}.html.jinja").render(context)


@cache
def _get_environment() -> jinja2.Environment:
    return create_environment(jinja2.PackageLoader("mlstan.reporting", "pages"), autoescape=True)
