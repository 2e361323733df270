"""The factory of every Jinja environment."""

from functools import cache
from pathlib import Path
from typing import Any

import jinja2
from jinja2.sandbox import ImmutableSandboxedEnvironment

from mlstan.utils.resources import get_resource_directory


def create_environment(
    loader: jinja2.BaseLoader, *, autoescape: bool = False
) -> jinja2.Environment:
    """Create an environment in which an undefined variable is an error.

    The environment is sandboxed, because a study file may come from someone else and its
    templates must not be able to run Python code.
    """
    return ImmutableSandboxedEnvironment(
        loader=loader,
        autoescape=autoescape,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )


def create_directory_loader(*directories: Path) -> jinja2.FileSystemLoader:
    """Create a loader that searches `directories` in order, and accepts a byte order mark."""
    return jinja2.FileSystemLoader(directories, encoding="utf-8-sig")


def render_builtin_template(name: str, **context: Any) -> str:
    """Render the bundled template `name`.stan.jinja with `context`."""
    return _get_builtin_environment().get_template(f"{name}.stan.jinja").render(context)


@cache
def _get_builtin_environment() -> jinja2.Environment:
    return create_environment(create_directory_loader(get_resource_directory("stan_templates")))
