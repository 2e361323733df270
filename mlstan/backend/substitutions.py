"""Replace a Stan function that loses precision with an equivalent one, before compiling.

Rounding error dominates `neg_binomial_2_log_glm` for a shape above about 1e14, where its value can
be far above the true maximum. A heavy-tailed prior, such as the default of brms, lets a chain reach
that region and stay there. `neg_binomial_2_log` is accurate for any shape.
"""

import re

_GLM_NAME = "neg_binomial_2_log_glm"
# Strings and comments are matched first, so that their contents are skipped.
_TOKEN_PATTERN = re.compile(
    rf"""
      "[^"\n]*" | //[^\n]* | /\*.*?\*/ | \|\|
    | (?P<call>\b{_GLM_NAME}(?P<suffix>_lu?pmf)?(?P<space>\s*)\()
    | (?P<open>[(\[{{]) | (?P<close>[)\]}}]) | (?P<separator>[,|])
    """,
    re.VERBOSE | re.DOTALL,
)


def substitute_unstable_functions(text: str) -> str:
    """Return the valid Stan program `text` with the substitutions made, on the same lines."""
    if _GLM_NAME not in text:
        return text
    calls = [match for match in _TOKEN_PATTERN.finditer(text) if match["call"]]
    for call in reversed(calls):
        arguments, end = _split_arguments(text, call.end())
        *variate, matrix, intercept, coefficients, shape = arguments
        parameters = f"({matrix}) * ({coefficients}) + ({intercept}),{shape}"
        name = f"neg_binomial_2_log{call['suffix'] or ''}{call['space']}"
        text = f"{text[: call.start()]}{name}({'|'.join([*variate, parameters])}){text[end:]}"
    return text


def _split_arguments(text: str, start: int) -> tuple[list[str], int]:
    """Return the arguments that begin at `start`, and the index after their closing parenthesis."""
    arguments, depth = [], 1
    for token in _TOKEN_PATTERN.finditer(text, start):
        depth += bool(token["open"]) - bool(token["close"])
        if depth == 0 or (depth == 1 and token["separator"]):
            arguments.append(text[start : token.start()])
            start = token.end()
        if depth == 0:
            break
    return arguments, start
