"""Formatters for the names in error messages."""

from collections.abc import Iterable
from difflib import get_close_matches


def format_suggestion(unknown_name: str, valid_names: Iterable[str]) -> str:
    """Return a sentence with the closest match to `unknown_name`, or else all `valid_names`."""
    names = list(valid_names)
    if not names:
        return "There are none."
    names_by_casefold = {name.casefold(): name for name in names}
    if matches := get_close_matches(unknown_name.casefold(), names_by_casefold, n=1):
        return f"Did you mean '{names_by_casefold[matches[0]]}'?"
    return f"Choose from: {format_names(names)}."


def format_names(names: Iterable[str], max_count: int = 12) -> str:
    """Join the first `max_count` of `names` with commas, and give the number of the others."""
    names = list(names)
    text = ", ".join(names[:max_count])
    if len(names) > max_count:
        text += f" and {len(names) - max_count} more"
    return text
