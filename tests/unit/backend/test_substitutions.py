"""The replacement of `neg_binomial_2_log_glm` in Stan text."""

import pytest

from mlstan.backend import stanc
from mlstan.backend.substitutions import substitute_unstable_functions

PROGRAM = """
data { array[2] int y; matrix[2, 3] X; }
parameters { real a; vector[2] shift; vector[3] b; real<lower=0> phi; }
model {
  y ~ neg_binomial_2_log_glm(X[:, {1, 2, 3}], a > 0 || a < -1 ? a : 0, // a comment, (
                             b, phi);
  target += neg_binomial_2_log_glm_lpmf(y[1] | X[1], a, b, phi)
            + neg_binomial_2_log_glm_lupmf(y | X[1], shift, b, shift);
}
"""


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("y ~ neg_binomial_2_log_glm(X,a,b,phi);", "y ~ neg_binomial_2_log((X) * (b) + (a),phi);"),
        (
            "neg_binomial_2_log_glm_lpmf(y|X+Z,f(1,2),b[i,j],phi)",
            "neg_binomial_2_log_lpmf(y|(X+Z) * (b[i,j]) + (f(1,2)),phi)",
        ),
    ],
)
def test_glm_is_replaced_by_its_linear_predictor(text, expected):
    assert substitute_unstable_functions(text) == expected


def test_strings_comments_and_other_functions_are_unchanged():
    text = """print("neg_binomial_2_log_glm("); // neg_binomial_2_log_glm(
    my_neg_binomial_2_log_glm(X, a, b, phi);"""
    assert substitute_unstable_functions(text) == text


def test_substituted_program_is_valid_and_keeps_its_line_count():
    text = substitute_unstable_functions(PROGRAM)
    stanc.check_text(text)
    assert "_glm" not in text
    assert text.count("\n") == PROGRAM.count("\n")
