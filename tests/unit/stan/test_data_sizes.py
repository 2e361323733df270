"""Sizes and bounds that the packed program does not check again, so validation must."""

import pytest

from mlstan.stan.data import coerce_data
from mlstan.stan.parser import parse_program


def list_errors(declarations, data):
    program = parse_program(f"data {{ {declarations} }}", "test")
    return coerce_data(program.data, data, nan_allowed=False)[1]


@pytest.mark.parametrize(
    ("declarations", "n"),
    [
        ("tuple(int, int) n; vector[n.1] y;", [2, 0]),
        ("tuple(int, int) n; array[(n).2 - n.1 + 1] real y;", {"1": 4, "2": 5}),
        ("tuple(real, tuple(int, int)) n; row_vector[n.2.1] y;", [0.5, [2, 3]]),
        ("tuple(array[2] int, int) n; vector[n.1[2]] y;", [[3, 2], 3]),
    ],
)
def test_size_from_tuple_member_is_validated(declarations, n):
    assert list_errors(declarations, {"n": n, "y": [1, 2]}) == []
    [error] = list_errors(declarations, {"n": n, "y": [1, 2, 50]})
    assert "'y' is of size 3, but must be of size 2" in error


def test_size_of_tuple_array_from_tuple_member_is_validated():
    declarations = "tuple(int, int) n; array[n.1] tuple(real, real) y;"
    [error] = list_errors(declarations, {"n": [1, 2], "y": [[1, 2], [3, 4]]})
    assert "'y' must be a list of n.1 elements" in error


def test_variable_may_be_omitted_if_tuple_member_makes_it_empty():
    assert list_errors("tuple(int, int) n; vector[n.2] y;", {"n": [2, 0]}) == []


def test_negative_size_is_rejected():
    [error] = list_errors("int N; vector[N] y;", {"N": -1, "y": [1, 2]})
    assert "'y' has a negative size, as N is -1" in error


@pytest.mark.parametrize(
    ("declarations", "bound"),
    [
        ("tuple(real, real) b; array[2] vector<upper=b.2>[2] y;", [9, 3]),
        ("vector[2] b; array[2] vector<upper=b>[2] y;", [9, 3]),
    ],
)
def test_bound_from_tuple_member_or_vector_is_validated(declarations, bound):
    [error] = list_errors(declarations, {"b": bound, "y": [[1, 2], [3, 4]]})
    assert "y[2,2] is 4, which is above its upper bound" in error
