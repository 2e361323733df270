"""Render one user program on its own."""

from mlstan.codegen.statements import mark_lines
from mlstan.codegen.templates import RenderedProgram, Templates
from mlstan.stan.printer import DEFAULT_PRINTER
from mlstan.stan.syntax import Program


def render_single(program: Program) -> RenderedProgram:
    """Render `program` with its includes resolved, and record the source location of each line."""
    function_lines = (
        line for function in program.functions for line in DEFAULT_PRINTER.format_function(function)
    )
    blocks = {"functions": mark_lines(function_lines)}
    for title, body in program.blocks.items():
        blocks[title] = mark_lines(DEFAULT_PRINTER.format_body(body))
    return Templates().render("single", {"blocks": blocks})
