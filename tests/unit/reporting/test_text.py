import pytest

from mlstan.reporting.text import (
    Overview,
    Table,
    format_interval,
    format_overview,
    format_p_value,
    format_table,
)


def test_format_table_aligns_wide_and_combining_characters():
    rows = [["東京", "+1.50"], ["e\N{COMBINING ACUTE ACCENT}", "-12.00"], ["a\n b", ""]]
    assert format_table(["name", "gain"], rows, "<>").splitlines() == [
        "name    gain",
        "東京   +1.50",
        "e\N{COMBINING ACUTE ACCENT}     -12.00",
        "a b",
    ]


def test_format_table_does_not_parse_cells():
    assert format_table(["1.0", "x"], [["007", "True"], ["1e3", "nan"]], "><").splitlines() == [
        "1.0  x",
        "007  True",
        "1e3  nan",
    ]


def test_format_overview_omits_empty_tables_and_counts_omitted_warnings():
    overview = Overview("Headline.", [Table(["a"], [], "<")], [], ["One.", "Two.", "Three."])
    assert format_overview(overview, max_warnings=1).split("\n\n") == [
        "Headline.",
        "Warning: One.",
        "There are 2 more warnings, in .warnings and with --json.",
    ]


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ((0.5, 0.25, 0.75), ("0.500", "0.250 to 0.750")),
        ((1234.6, 1000, 1500), ("1235", "1000 to 1500")),
        ((2e-9, 1e-9, 3e-9), ("2e-09", "1e-09 to 3e-09")),
        ((1, 1, 1), ("1.000", "1.000 to 1.000")),
    ],
)
def test_format_interval_shows_three_digits_of_width(values, expected):
    assert format_interval(*values) == expected


def test_format_p_value_never_rounds_to_zero():
    assert list(map(format_p_value, [0.5, 0.012, 3e-7, 0.0])) == [
        "0.50",
        "0.012",
        "3e-07",
        "<1e-99",
    ]
