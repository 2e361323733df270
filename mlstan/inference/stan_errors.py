"""Translate Stan's messages about a generated program into the user's files and names."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from mlstan.backend.compiler import compile_program
from mlstan.backend.model import CompiledProgram, StanRejectionError
from mlstan.codegen.templates import RenderedProgram
from mlstan.estimators.improper import ImproperPosteriorError
from mlstan.estimators.laplace import UndefinedDensityError
from mlstan.exceptions import ComputationError, InputError
from mlstan.utils.messages import format_names

_LOCATION_PATTERN = re.compile(r"\(?in 'model\.stan', line (\d+)[^):]*\)?")
_GENERATED_PREFIX_PATTERN = re.compile(r"\b(?:[ud]|model)\d+_(?=[A-Za-z])")


def translate_message(message: str, rendered: RenderedProgram) -> str:
    """Return Stan's `message` about `rendered` with the user's locations and variable names."""
    line_numbers = [int(number) for number in _LOCATION_PATTERN.findall(message)]
    text = " ".join(_LOCATION_PATTERN.sub("", message).replace("Exception: ", "").split())
    if origins := [rendered.origins[line] for line in line_numbers if line in rendered.origins]:
        text += f" ({', called from '.join(map(str, origins))})"
    elif line_numbers:
        text += f" (`{rendered.text.splitlines()[line_numbers[0] - 1].strip()}`)"
    return _GENERATED_PREFIX_PATTERN.sub("", text)


@contextmanager
def translate_stan_errors(
    rendered: RenderedProgram, learners: Sequence[str], format_coordinate: Callable[[int], str]
) -> Iterator[None]:
    """Add `learners`, and the user's line or parameter, to the errors that the block raises.

    `format_coordinate` returns the name of the parameter at an unconstrained index.
    """
    subject = (
        f"{'Learners' if len(learners) > 1 else 'Learner'} {format_names(map(repr, learners))}"
    )
    try:
        yield
    except StanRejectionError as error:
        raise InputError(
            f"{subject}: Stan stopped with: {translate_message(str(error), rendered)}. Correct the"
            " data or the program at that line."
        ) from None
    except ComputationError as error:
        error_type = InputError if isinstance(error, UndefinedDensityError) else ComputationError
        raise error_type(f"{subject}: {translate_message(str(error), rendered)}") from None
    except ImproperPosteriorError as error:
        names = format_names(dict.fromkeys(map(format_coordinate, error.coordinates)))
        raise InputError(
            f"{subject}: the posterior is improper, as it does not fall off along {names}, so the"
            " evidence is not defined. Give that parameter a proper prior."
        ) from None


def compile_rendered(rendered: RenderedProgram, is_customised: bool = False) -> CompiledProgram:
    """Compile `rendered`. `is_customised` says that the user's templates generated it."""
    with translate_stanc_errors(rendered, is_customised):
        return compile_program(rendered.text)


@contextmanager
def translate_stanc_errors(rendered: RenderedProgram, is_customised: bool) -> Iterator[None]:
    """If stanc rejects `rendered`, say whether the templates or the merge is the cause."""
    try:
        yield
    except InputError as error:
        match = re.search(r"line (\d+)", str(error))
        origin = rendered.origins.get(int(match[1])) if match else None
        cause = (
            "The study's templates produce Stan that is not valid"
            if is_customised
            else "mlstan could not merge the learners' programs, though each is valid alone"
        )
        location = f" (near {origin})" if origin else ""
        stanc_output = str(error).partition("\n")[2]
        raise InputError(f"{cause}{location}. stanc said:\n{stanc_output}") from None
