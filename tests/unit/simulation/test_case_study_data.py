"""The data that the case studies load."""

from case_studies.breast_cancer.run import load_biopsies


def test_load_biopsies_returns_complete_rows():
    x, y = load_biopsies()
    assert (x.shape, y.sum(), x.max()) == ((683, 10), 239, 10)
